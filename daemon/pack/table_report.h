/* What only a whole table shows: refuses numbers that allow two readings, and says what was rounded, kept as text, left
 * out or assumed, each with the option that changes it. One thread. */
#pragma once

#include "pack/table.h"

int table_report(const struct table *table, struct packer *packer, tfrd_error *error);
