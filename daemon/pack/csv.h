/* CSV and TSV. Types are inferred from the first rows; if a later cell changes one, the table is read again.
 * One thread. */
#pragma once

#include "pack/input_file.h"

extern const struct input_format csv_format;
