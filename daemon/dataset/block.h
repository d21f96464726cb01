/* Makes one block of a shard readable by record. Blocks on the disk; safe on any thread. */
#pragma once

#include "dataset/index.h"

struct block_record {
    uint32_t offset; /* of the frame, from the block's first byte */
    uint32_t crc;    /* the payload's, as stored */
};

/* Where a record of a block with holes stood, counted from the block's first_number and offset. */
struct block_origin {
    uint32_t number, offset;
};

struct block_request {
    const struct shard_file *file;
    const struct index *index;
    size_t block;

    /* Exactly one of these is set. A compressed shard, and a block with holes, need `copy`. */
    const uint8_t *mapping; /* from file_map: the block is paged in where it lies */
    uint8_t *copy;          /* out: the block's `bytes`, its good records end to end */

    struct block_record *records; /* out: `records` + 1 of them; the last offset is `bytes` */
    struct block_origin *origins; /* out: `records` of them, if the block has holes */
};

/* Asks the kernel to start reading the block, and does not wait. */
void block_read_ahead(const struct block_request *request);

/* Fails with a DataError if the records are no longer the ones that were scanned, and then also drops the saved index.
 * Payloads are not checked here, but each time they are read. */
int block_load(const struct block_request *request, tfrd_error *error);
