/* The rows of a table, cut into cells. One thread.
 *
 * A cell that starts with a quote ends at the next quote that is not doubled and stands before a delimiter or the end
 * of a line. Many tables, above all TSV, quote nothing and hold quotes as plain text. So each row also says how its
 * quotes stood, for the caller to tell whether this reading can be trusted. */
#pragma once

#include "pack/lines.h"

#define CELLS_MAX_DELIMITER 8

struct quote_use {
    bool is_quoted;       /* some cell */
    bool is_needed;       /* a quote is doubled, or a quoted cell of one line holds the delimiter */
    bool has_stray;       /* a single quote in the middle of a quoted cell */
    bool has_backslash;   /* before such a quote */
    bool has_bare;        /* a quote in a cell that does not start with one */
    size_t more_lines;    /* that a quoted cell ran on over */
    size_t first_width;   /* the cells of the first line, were quotes plain text; only if there are more lines */
    size_t lines_as_wide; /* among the further ones */
    bool is_indented;     /* one of those starts with a tab, as code does */
};

struct cells {
    struct lines lines;
    const struct table_settings *settings;
    char delimiter[CELLS_MAX_DELIMITER + 1]; /* if it is a space, a run of them is one */
    size_t delimiter_size;
    uint64_t skipped_lines; /* at the start, whatever they hold */

    /* The row last given. Spaces round a cell are gone, unless they were inside its quotes or are to be kept. */
    struct bytes *items;
    size_t count;
    struct place place;   /* where it starts */
    bool is_blank;        /* its line holds at most spaces */
    size_t first_trimmed; /* the first cell with no quotes that lost spaces, or SIZE_MAX */
    struct quote_use quotes;

    struct buffer list, unquoted;
    bool has_failed;
};

/* The caller deinitialises it, also on failure. */
int cells_init(struct cells *cells, struct input_file *file, tfrd_error *error);
void cells_deinit(struct cells *cells);

void cells_set_delimiter(struct cells *cells, const char *delimiter);

/* These give the next row, or the next that has anything in it; or TFRD_END. */
int cells_next(struct cells *cells, tfrd_error *error);
int cells_next_filled(struct cells *cells, tfrd_error *error);

bool cells_are_empty(const struct cells *cells);

/* Adds empty cells up to `count`. Fails only for want of memory. */
bool cells_pad(struct cells *cells, size_t count);

/* An empty cell, or NA in one of its spellings; or else what `--na` lists. */
bool cell_is_missing(struct bytes cell, const struct table_settings *settings);
