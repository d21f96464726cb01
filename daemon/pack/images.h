/* A folder of images, with a folder for each class. Classes are numbered in the order of their names' bytes, as
 * torchvision and Keras do, or as a file lists them. Each image is stored as it is. One thread. */
#pragma once

#include "pack/input_file.h"

bool images_recognise(const char *folder);
int images_pack(struct packer *packer, tfrd_error *error);
