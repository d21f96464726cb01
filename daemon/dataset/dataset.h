/* A list of scanned shards, seen as one run of blocks and records with one schema. Streams on the same shards share
 * it. Once assembled, all but the counts and links is immutable, and jobs may read it. */
#pragma once

#include "dataset/rows.h"
#include "dataset/shard_list.h"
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
    uint64_t index_bytes; /* of memory, for its shards' indexes and its own lists */
    uint64_t counted_in;  /* the serial of the last sum of those that has it */

    struct shard **shards;
    size_t shard_count;
    uint32_t *first_block; /* of each shard, and then the end */
    uint64_t *first_index; /* the @index of each shard's first record, and then the end */
    uint32_t *shard_of_block;
    struct dataset_blocks blocks;
    struct rows *rows;          /* every record, once */
    struct list tables, passes; /* of choices: those that somebody holds, and those that are being made */
    struct schema schema;
    uint64_t records, skipped, bytes, fingerprint;
    uint64_t copied_bytes, copied_blocks; /* of the shards that are not mapped */
    bool has_unsaved_index, has_urls;
};

/* Where the record of an @index lies. */
struct record_place {
    uint32_t shard;
    bool is_damaged; /* and so in no block */
    uint32_t block;  /* within the shard */
    uint32_t record; /* within the block */
};

/* These three are safe on any thread. */

/* `index` is below first_index[shard_count]. */
struct record_place dataset_locate(const struct dataset *dataset, uint64_t index);

/* The @index of a block's first record. */
static inline uint64_t dataset_block_index(const struct dataset *dataset, uint32_t block)
{
    uint32_t shard = dataset->shard_of_block[block];
    const struct index *index = dataset->shards[shard]->index;
    return dataset->first_index[shard] + index->blocks[block - dataset->first_block[shard]].first_number;
}

/* Writes the @index of `count` rows of a table that does not pack, from row `first` on. */
void dataset_list_chosen(const struct dataset *dataset, const struct rows *rows, uint64_t first, size_t count,
                         int64_t *indices);

/* A reference to the dataset that has exactly these shards, or NULL. */
struct dataset *dataset_find(struct catalogue *catalogue, struct shard *const *shards, size_t count);

/* Makes one that nobody else can find yet, of shards that have all been counted. It takes them, unless it fails. */
int dataset_new(struct dataset **dataset, struct catalogue *catalogue, struct shard_list *shards, tfrd_error *error);

/* On a worker. */
int dataset_assemble(struct dataset *dataset, const struct limits *limits, tfrd_error *error);

/* Lets others find an assembled dataset. If an equal one came first, returns that instead. */
struct dataset *dataset_publish(struct dataset *dataset);

struct dataset *dataset_ref(struct dataset *dataset);

/* One whose indexes could not be saved is kept a while after its last user, to spare the next one a scan. */
void dataset_unref(struct dataset *dataset);

/* Has those given up when memory is short. Call it once, after catalogue_init. */
void datasets_init(struct catalogue *catalogue);
