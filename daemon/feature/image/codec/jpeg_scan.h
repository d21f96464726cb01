/* Decodes the Huffman codes of a baseline JPEG in libjpeg's stead. That is most of a JPEG's time, and all that follows
 * stays the library's, so the pixels are the same.
 *
 * It takes only a flawless scan. At the first flaw the caller starts again without it, so that damage is met as the
 * library meets it. Safe on any thread. */
#pragma once

#include <stdio.h>

#include <jpeglib.h>

#include "feature/column.h"

struct jpeg_scan;

/* After jpeg_start_decompress. Gives NULL for a file of another kind, or one too small to repay the tables. It lies in
 * scratch. */
int jpeg_scan_new(struct jpeg_scan **scan, struct jpeg_decompress_struct *codec, struct row_context *row);

/* Decodes the blocks of the next MCU, which hold zeros; or passes over it if `blocks` is NULL. Fails at a flaw. */
bool jpeg_scan_next(struct jpeg_scan *scan, JBLOCKROW *blocks);
