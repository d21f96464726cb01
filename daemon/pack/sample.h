/* A sketch of a table's first rows under one delimiter: how many cells each has, and what sort of thing each holds.
 * All zeros is an empty sample. One thread. */
#pragma once

#include "pack/cells.h"
#include "pack/spelling.h"

#define SAMPLE_MAX_ROWS 200

enum cell_sort {
    SORT_MISSING,
    SORT_INTEGER,
    SORT_FLOAT,
    SORT_VALUE,  /* text that is data by its look: a date, an amount, a boolean or a list */
    SORT_MARKER, /* text that may stand for a missing number: ? or - */
    SORT_WORD,
};

struct cell_sketch {
    enum cell_sort sort;
    enum spelling spelling; /* of text */
    uint32_t hash;          /* of its text */
};

struct row_sketch {
    struct place place;
    size_t count, filled;
    uint64_t hash;       /* of all its cells */
    bool counts_up;      /* 0, 1, 2, ... or 1, 2, 3, ..., as a header of pandas does */
    bool steps_evenly;   /* after its first cell, as years or pandas' numbers do beside a column of names */
    bool has_usual_name; /* one that columns often have, such as "label" */
    bool has_given_name; /* one by which a --field or a --type chooses a column */
    struct cell_sketch *cells;
};

struct sample {
    struct row_sketch rows[SAMPLE_MAX_ROWS];
    size_t count;
    size_t usual_width, usual_rows; /* the most common number of cells, and how many rows have it */
};

/* Reads from the start, with the delimiter that `cells` has. After a failure it holds the rows before that. */
int sample_take(struct sample *sample, struct cells *cells, tfrd_error *error);
void sample_clear(struct sample *sample);

static inline bool sort_is_number(enum cell_sort sort)
{
    return sort == SORT_INTEGER || sort == SORT_FLOAT;
}

static inline bool sort_is_text(enum cell_sort sort)
{
    return sort >= SORT_VALUE;
}

bool row_sketch_has(const struct row_sketch *row, bool is_wanted(enum cell_sort sort));
