/* Works out from a table's first rows how it is laid out: its delimiter, any title above it, and its header.
 * Where the rows allow two readings it fails, and names the option that settles it. */
#pragma once

#include "pack/cells.h"

struct layout {
    size_t columns;
    uint64_t header_line; /* or 0 */
};

/* Sets the delimiter and the skipped lines of `cells`, which are sampling. `has_names` says that columns are wanted by
 * name, so that a first row of numbers cannot simply be taken for data. TFRD_END if there is no row. */
int layout_find(struct layout *layout, struct cells *cells, bool has_names, tfrd_error *error);
