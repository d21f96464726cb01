/* Turns other formats into TFRecord shards, as a stream: finds the inputs, tells their format, has that format's module
 * read them, and commits the output. One thread. */
#pragma once

#include "pack/packer.h"

int pack_run(struct packer *packer, tfrd_error *error);
