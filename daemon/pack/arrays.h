/* NumPy's .npy and MNIST's IDX files, side by side: record i holds row i of each. A row of one number is stored as
 * that number, and any other as its raw bytes. One thread. */
#pragma once

#include "pack/input_file.h"

/* Its `read` is given the first input, and reads all the others beside it. */
extern const struct input_format arrays_format;

bool arrays_recognise(struct bytes start);

/* The path in NAME=PATH, or `input` itself if it is no such pair. */
const char *arrays_path_of(const char *input);

/* Opens and reads all the inputs. */
int arrays_pack(struct packer *packer, tfrd_error *error);
