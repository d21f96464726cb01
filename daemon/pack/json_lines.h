/* JSON Lines, also as Python writes it: an object a line, a feature a key. One thread. */
#pragma once

#include "pack/input_file.h"

extern const struct input_format json_lines_format;
