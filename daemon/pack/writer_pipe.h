/* What tfrd.Writer pipes in: messages, each a u64 whose top byte is its kind and whose rest is the size of its body.
 * All numbers are little-endian. 2^64 - 1 ends the input: without it nothing is committed. One thread.
 *
 *   0 row:      features.
 *   1 record:   a payload, which is written as it is.
 *   2 columns:  u64 count of rows; then columns.
 *
 *   head:       u32 size of the name; u32 kind (0 none, 1 bytes, 2 float32, 3 int64); u32 count; the name.
 *   feature:    a head; then `count` numbers, or for each of `count` strings a u32 size and its bytes.
 *   column:     a head whose count is the values in each row; then four runs, each a u64 size and its bytes:
 *               a byte for each row, 0 where the key is absent; or nothing
 *               i64 offsets of the rows among the values, which replace the head's count; or nothing
 *               i64 offsets of the strings among their bytes; nothing for numbers
 *               the numbers, or the strings' bytes */
#pragma once

#include "pack/input_file.h"

extern const struct input_format writer_pipe_format;
