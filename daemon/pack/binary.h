/* Records of one length, between a header and a footer. A field is a range of a record's bytes. One thread. */
#pragma once

#include "pack/input_file.h"

extern const struct input_format binary_format;
