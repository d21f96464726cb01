/* Makes blocks of a shard readable by record. Blocks for as long as the storage does; safe on any thread. */
#pragma once

#include "shard/index.h"

/* What a thread works in while it loads blocks that are copied. */
#define BLOCK_LOAD_MEMORY (512 * KiB)

struct block_record {
    uint32_t offset; /* of the frame, from the block's first byte */
    uint32_t crc;    /* the payload's, as stored */
};

struct block_request {
    struct index_request shard;
    const struct index *index;
    size_t block;

    /* Exactly one of these is set. A compressed shard needs `copy`. */
    const uint8_t *mapping; /* from file_map: the block is paged in where it lies */
    uint8_t *copy;          /* out: the block's `bytes`, with FRAME_SLACK readable after them */

    struct block_record *records; /* out: `records` + 1 of them; the last offset is `bytes` */
};

/* Asks the kernel to start reading a mapped block, and does not wait. */
void block_read_ahead(const struct block_request *request);

/* Loads the blocks in order, and returns how many were loaded before one failed. Blocks that follow each other in a
 * shard are read together.
 *
 * One fails with a DataError if its records are no longer those that were scanned, and the saved index is then dropped.
 * Payloads are not checked here, but each time they are read. */
size_t block_load_run(const struct block_request *requests, size_t count, tfrd_error *error);

/* The same for one block. */
int block_load(const struct block_request *request, tfrd_error *error);

/* Drops the page tables of a mapped block. The page cache keeps what it likes. */
void block_unload(const uint8_t *data, size_t size);
