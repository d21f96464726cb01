/* Which features a table's columns become, and what has been seen in them. It lasts over all the inputs, and over a
 * second reading of them. One thread. */
#pragma once

#include "pack/cells.h"
#include "pack/column_type.h"
#include "pack/spelling.h"

/* Up to this many different words among numbers are taken for marks of missing values. */
#define TABLE_FEW_WORDS 2

/* What the cells of a feature looked like. Each cell is counted once, however often it is read. */
struct cell_census {
    struct sighting spellings[SPELLING_COUNT];
    struct sighting padded, too_long; /* numbers like 007 or 01.5, and those past int64 */
    struct sighting missing;          /* cells that spell it, such as NA */
    struct sighting trimmed;          /* cells that were the first of their row to lose spaces */
    struct sighting newest_form;      /* the first number of the form that was seen last */
    uint64_t word_hashes[TABLE_FEW_WORDS];
    size_t different_words; /* stops at one more than those */
};

/* One feature: one column, or a range of them. */
struct table_feature {
    struct field field;
    size_t first, count;
    bool may_be_absent; /* a missing cell leaves its key out */
    bool holds_lists;   /* as given, or as a cell has shown */
    struct column_type type;
    struct cell_census census;
};

/* What the rows looked like, counted in the same way. */
struct row_census {
    struct sighting empty, footer, after_lone_return;
    struct sighting quoted, needed_quotes, stray_quotes, backslash_quotes, bare_quotes, merged;
};

struct table {
    char **names; /* of the columns */
    size_t column_count;
    struct table_feature *features;
    size_t feature_count;
    bool is_spaced;      /* its header has spaces round its names, so they are no part of the cells either */
    bool has_semicolons; /* as its delimiter, which spreadsheets use where the decimal mark is a comma */
    struct row_census census;
};

/* From the header that `cells` holds, or its first row if there is none. The caller frees it, also on failure. */
int table_new(struct table **table, const struct cells *cells, bool has_header, tfrd_error *error);
void table_free(void *table);

/* Whether the row that `cells` holds is the table's header. */
bool table_is_header(const struct table *table, const struct cells *cells);

/* As given, or as inferred so far. */
tfrd_dtype table_feature_dtype(const struct table_feature *feature);

/* Whether every column is chosen by its number, so that a header is not needed. */
bool fields_are_numbered(const struct pack_settings *settings);
