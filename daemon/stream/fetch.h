/* One request for records by their @index, and the steps of it that may run on a worker. It belongs to its fetcher, or
 * to that one's job while it runs. A step that fails sets `code` and `error`. */
#pragma once

#include "dataset/dataset.h"
#include "feature/fill.h"

#define ROW_BITS 24 /* of a key, below the @index */
#define ROUND_BLOCKS 1024

/* What it points to must last until the fetcher is done. */
struct fetch_request {
    const struct dataset *dataset;
    const struct plan *plan;
    uint32_t part;
    uint32_t repeat; /* of a record when it first comes in the request */
    uint64_t seed, epoch;
    struct bytes indices; /* 64-bit, at least one; read at once */
    uint64_t most_bytes;  /* of the batch */
    uint64_t patience_ms; /* for which it waits for other loaders to close */
};

/* What one request holds. */
struct fetch {
    struct fetch_request request;
    struct charge charge;
    uint64_t owed_bytes;    /* to be charged before its next step */
    uint64_t prepaid_bytes; /* of the charge, for frames that are not yet copied */
    struct plan *plan;      /* for its number of rows */
    size_t count;
    uint64_t *key_room;
    uint64_t *keys;        /* each an @index and a row, ascending */
    struct fill_row *rows; /* whose frames lie in their blocks, until the fill */
    size_t *frames_at;     /* where each row's is copied to */
    struct buffer frames;

    /* The round in hand */
    size_t first, end;
    struct block_set *blocks;
    size_t block_count;
    uint64_t block_starts[ROUND_BLOCKS]; /* the @index of each one's first record */
    size_t at;                           /* the key that is being copied */

    uint8_t *slot;
    uint64_t slot_bytes, working_bytes;
    struct extent *extents;
    struct fill_result result;
    int code;
    tfrd_error error;
};

static inline uint64_t key_index(uint64_t key)
{
    return key >> ROW_BITS;
}

static inline size_t key_row(uint64_t key)
{
    return key % (1 << ROW_BITS);
}

/* Sorts the keys, and starts each row as a damaged record. */
void fetch_sort(struct fetch *fetch);

/* Copies the frames of the round in hand out of its blocks. */
void fetch_copy_round(struct fetch *fetch);

/* Fills a slot of `slot_bytes` from the copies, in at most `working_bytes` of scratch. */
void fetch_fill(struct fetch *fetch, struct fill_workspace *workspace, const atomic_bool *cancel);
