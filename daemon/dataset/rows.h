/* The rows of one source under its choice of records and its packing: what the order deals.
 *
 * The order sees only units, each with a number of rows and of bytes. A unit is one block, and its rows are that
 * block's chosen records in file order, each as often as it was chosen. When packing, a unit is a run of such blocks,
 * and each of its rows is some pieces of their records. A block with nothing chosen is in no unit. With no choice and
 * no packing, unit i is block i and row j is its record j.
 *
 * A finished table is immutable, and any thread may read it. Its references belong to the loop. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/list.h"
#include "dataset/spool.h"

/* How a block's chosen records are written down. */
enum chosen_form {
    CHOSEN_RUN,     /* consecutive records, from `first` */
    CHOSEN_NARROW,  /* a uint16_t for each row */
    CHOSEN_WIDE,    /* a uint32_t for each row */
    CHOSEN_REPEATS, /* a struct row_record for each row */
};

struct chosen_block {
    uint32_t block; /* its number in the dataset */
    uint32_t count; /* of chosen records, with repeats; at least 1 */
    uint32_t first;
    uint32_t before;          /* the chosen records of its unit's earlier blocks */
    uint64_t form : 2;        /* an enum chosen_form */
    uint64_t details_at : 62; /* in the table's `details` */
};

struct row_record {
    uint32_t record; /* within its block */
    uint32_t repeat; /* how often it has come before in the unit */
};

enum packing { PACKING_NONE, PACKING_SPLIT, PACKING_WHOLE };

struct rows {
    struct list link; /* among those that later opens can share */
    uint64_t key[2];  /* of the request that it answers */
    size_t references;
    struct charge charge;

    /* Running totals over the units: `unit_count` + 1 of each. Every unit has a row, and fewer than 2^32. */
    size_t unit_count;
    uint64_t *unit_rows, *unit_bytes;
    uint64_t nominal_bytes; /* the size at which blocks were cut */

    uint64_t count;       /* of rows in all */
    uint64_t skipped;     /* records that are damaged, or that on_error="skip" has left out */
    uint64_t fingerprint; /* of the data, the choice and the packing; the dataset's own if there is neither */

    struct chosen_block *blocks; /* ascending */
    size_t block_count;
    struct spool details;
    struct spool sizes; /* a float for each row, if there are buckets */
    char *warning;      /* of the records that were left out, or NULL */

    enum packing packing;
    uint64_t row_length;      /* under PACKING_SPLIT */
    uint32_t *unit_blocks;    /* when packing: each unit's first place in `blocks`, and then the end */
    uint64_t *unit_pieces_at; /* when packing: each unit's place in `pieces`, and then the end */

    /* The chosen records of a unit, end to end, are its items. For each unit this holds 32-bit numbers. Under
     * PACKING_SPLIT: where each item ends in the unit's run of values. Under PACKING_WHOLE: where each row starts in
     * a list of items, the end, and then that list. */
    struct spool pieces;
};

/* An empty table with room for `most_blocks`, and one reference; NULL for want of memory. The caller has made room for
 * its cost in `budget`. Large details go to a file in `folder`, which may be NULL. */
struct rows *rows_new(size_t most_blocks, enum packing packing, struct budget *budget, const char *folder);
uint64_t rows_cost(size_t most_blocks, enum packing packing);
struct rows *rows_ref(struct rows *rows);
void rows_unref(struct rows *rows); /* takes NULL too */

/* Describes the choice that has record i of a block times[i] times, and appends what its form needs to `details`. The
 * same choice always gives the same bytes. `block->count` may come out as 0. Fails only for want of memory. */
bool chosen_block_encode(struct chosen_block *block, const uint32_t *times, uint32_t records, struct buffer *details);

/* A table is built by adding its blocks in order, and ending a unit after one of them, or when packing after several.
 */
int rows_add_block(struct rows *rows, struct chosen_block block, struct bytes details, tfrd_error *error);
void rows_end_unit(struct rows *rows, uint64_t row_count, uint64_t bytes);
int rows_finish(struct rows *rows, tfrd_error *error);

/* The blocks that any row of a unit may need: `*count` of them, which is 1 unless the table packs. */
static inline const struct chosen_block *rows_blocks(const struct rows *rows, size_t unit, size_t *count)
{
    if (rows->packing == PACKING_NONE) {
        *count = 1;
        return &rows->blocks[unit];
    }
    *count = rows->unit_blocks[unit + 1] - rows->unit_blocks[unit];
    return &rows->blocks[rows->unit_blocks[unit]];
}

/* The record behind one of a block's `count` rows. */
static inline struct row_record rows_record(const struct rows *rows, const struct chosen_block *block, uint32_t row)
{
    if (block->form == CHOSEN_RUN)
        return (struct row_record){block->first + row, 0};
    const uint8_t *details = rows->details.data + block->details_at;
    if (block->form == CHOSEN_NARROW)
        return (struct row_record){((const uint16_t *)details)[row], 0};
    if (block->form == CHOSEN_WIDE)
        return (struct row_record){((const uint32_t *)details)[row], 0};
    return ((const struct row_record *)details)[row];
}

/* Starts to fetch what rows_record will read. */
static ALWAYS_INLINE void rows_prefetch(const struct rows *rows, const struct chosen_block *block, uint32_t row)
{
    static const uint8_t widths[] = {[CHOSEN_NARROW] = sizeof(uint16_t),
                                     [CHOSEN_WIDE] = sizeof(uint32_t),
                                     [CHOSEN_REPEATS] = sizeof(struct row_record)};
    if (block->form != CHOSEN_RUN)
        __builtin_prefetch(rows->details.data + block->details_at + (size_t)row * widths[block->form]);
}

/* What `bucket_by` gave for a row. Only for a table that has `sizes`. */
static inline float rows_size(const struct rows *rows, size_t unit, uint32_t row)
{
    return ((const float *)rows->sizes.data)[rows->unit_rows[unit] + row];
}

/* One record's share of a packed row. */
struct row_piece {
    uint32_t block; /* its place among the unit's blocks */
    struct row_record record;
    uint32_t start, count; /* the values that the row takes, under PACKING_SPLIT */
    uint32_t length;       /* of the whole record, under PACKING_SPLIT */
};

/* Gives a packed row's pieces in order, one for each call of rows_next_piece until it returns false. */
struct piece_cursor {
    const struct rows *rows;
    size_t unit;
    uint64_t at, end;
    uint32_t item;
};
struct piece_cursor rows_pieces(const struct rows *rows, size_t unit, uint32_t row);
bool rows_next_piece(struct piece_cursor *cursor, struct row_piece *piece);
