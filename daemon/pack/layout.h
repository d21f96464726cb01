/* Works out from a table's first rows how it is laid out: its delimiter, any title above it, and its header.
 *
 * Where the rows speak against the usual reading it fails, and where they only fail to speak for it, it says what it
 * assumed. Both name the option that settles it. One thread. */
#pragma once

#include "pack/cells.h"

struct layout_request {
    bool needs_names; /* columns are wanted by name, so a first row of numbers cannot simply be taken for data */
    bool tells;       /* what it assumed; once is enough for a table */
};

/* Sets the delimiter and the skipped lines of `cells`, which are sampling. TFRD_END if there is no row. */
int layout_find(struct cells *cells, struct layout_request request, bool *has_header, tfrd_error *error);
