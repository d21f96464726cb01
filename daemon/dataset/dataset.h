/* A list of scanned shards, seen as one run of blocks and records with one schema. Streams on the same shards share
 * it. Once assembled, all but the counts and links is immutable, and jobs may read it. */
#pragma once

#include "dataset/rows.h"
#include "dataset/shard.h"
#include "record/schema.h"

/* Running totals over the blocks: `count` + 1 of each. */
struct dataset_blocks {
    size_t count;
    uint64_t *records, *bytes;
    uint64_t nominal_bytes; /* the size at which blocks were cut; the larger, if shards differ */
};

struct dataset {
    struct list link;
    struct catalogue *catalogue;
    size_t references;
    struct charge charge;

    struct shard **shards;
    size_t shard_count;
    uint32_t *first_block; /* of each shard, and then the end */
    uint64_t *first_index; /* the @index of each shard's first record, and then the end */
    uint32_t *shard_of_block;
    struct dataset_blocks blocks;
    struct rows *rows; /* every record, once */
    struct schema schema;
    uint64_t records, skipped, bytes, fingerprint;
    uint64_t copied_bytes, copied_blocks; /* of the shards that are not mapped */
    bool has_unsaved_index;
};

/* A reference to the dataset that has exactly these shards, or NULL. */
struct dataset *dataset_find(struct catalogue *catalogue, struct shard *const *shards, size_t count);

/* Makes one that nobody else can find yet, with references to the shards, which have their indexes. */
int dataset_new(struct dataset **dataset, struct catalogue *catalogue, struct shard *const *shards, size_t count,
                tfrd_error *error);

/* On a worker. */
int dataset_assemble(struct dataset *dataset, const struct limits *limits, tfrd_error *error);

/* Lets others find an assembled dataset. If an equal one came first, returns that instead. */
struct dataset *dataset_publish(struct dataset *dataset);

struct dataset *dataset_ref(struct dataset *dataset);

/* One whose indexes could not be saved is kept a while after its last user, to spare the next one a scan. */
void dataset_unref(struct dataset *dataset);

/* Has those given up when memory is short. */
void datasets_offer_idle(struct catalogue *catalogue);
