/* Which features a table's columns become. It lasts over all the inputs, and over a second reading of them. */
#pragma once

#include "pack/column_type.h"
#include "pack/layout.h"

/* One feature: one column, or a range of them. */
struct table_feature {
    struct field field; /* whose dtype is -1 if it is inferred */
    size_t first, count;
    struct column_type type;
    int64_t lead;        /* of cells that are numbers, over those that are text */
    uint64_t doubt_line; /* of the first text, or else where the latest form of number was first seen */
    char doubt_cell[40];
};

struct table {
    char **names; /* of the columns */
    size_t column_count;
    struct table_feature *features;
    size_t feature_count;
    struct notation notation;
};

/* From the header that `cells` holds, or its first row if there is none. The caller frees it, also on failure. */
int table_new(struct table **table, const struct cells *cells, bool has_header, tfrd_error *error);
void table_free(void *table);

/* Whether the row that `cells` holds is the table's header. */
bool table_is_header(const struct table *table, const struct cells *cells);

/* Whether every column is chosen by its number, so that a header is not needed. */
bool fields_are_numbered(const struct pack_settings *settings);
