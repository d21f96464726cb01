/* Turns the cells of one row into features, and learns from them. One thread. */
#pragma once

#include "pack/table.h"

struct table_row {
    struct packer *packer;
    struct table *table;
    const struct cells *cells; /* one for each column */
    bool is_sample;            /* it is only learnt from, and will come again */
    bool is_counted;           /* in the census */
    tfrd_error *error;
};

/* Adds the features to the packer's row, unless it is part of the sample. */
int table_row_add(const struct table_row *row);
