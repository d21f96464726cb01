/* The rows of a table, cut into cells. A line with no quote is simply split; libcsv reads the others. */
#pragma once

#include <csv.h>

#include "pack/lines.h"

struct cells {
    struct lines lines;
    char delimiter;
    uint64_t skipped_lines; /* at the start, whatever they hold */

    /* The row last given. Spaces round a cell are gone, unless they were inside its quotes. */
    struct bytes *items;
    size_t count;
    uint64_t line; /* on which it starts */

    struct csv_parser parser;
    struct buffer list, unquoted;
    bool is_row_over, has_failed;
};

/* The caller deinitialises it, also on failure. */
int cells_init(struct cells *cells, struct inlet *inlet, tfrd_error *error);
void cells_deinit(struct cells *cells);

/* Gives the next row that has anything in it, or TFRD_END. */
int cells_next(struct cells *cells, tfrd_error *error);

/* An empty cell, or NA in one of its spellings; or else what `--na` lists. */
bool cell_is_missing(struct bytes cell, const char *spellings);
