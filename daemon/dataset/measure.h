/* One number for each record, from an expression: whether a condition holds, or a size. `where`, packing and buckets
 * all need one before the first batch, so it is worked out a block at a time and kept in the cache folder.
 *
 * A measure is immutable. A measurer belongs to one job, and blocks on the disk. */
#pragma once

#include "dataset/condition.h"
#include "dataset/dataset.h"
#include "dataset/measure_file.h"
#include "feature/fill.h"

#define NO_VALUE UINT32_MAX

enum measure_kind {
    MEASURE_CONDITION, /* 1 if it holds, else 0 */
    MEASURE_LENGTH,    /* of a packed output */
    MEASURE_CHECK,     /* 1 for any record that an output can be made of */
    MEASURE_BUCKET,    /* the bits of a float that is not negative */
};

struct measure {
    enum measure_kind kind;
    char *name; /* the option's, or the packed output's */
    char *text;
    struct plan *plan;
    struct condition condition;
    XXH128_hash_t key; /* of all that the numbers depend on */
};

struct measure_request {
    enum measure_kind kind;
    const char *name, *text;
    const struct dataset *dataset;
    struct limits limits;
    uint64_t working_memory;
};

/* The caller deinitialises it, also on failure. */
int measure_init(struct measure *measure, const struct measure_request *request, tfrd_error *error);
void measure_deinit(struct measure *measure);

/* Appends a line for each step of an option's expression that is plainly a mistake. */
void measure_warn(const struct measure *measure, struct buffer *warnings);

struct measurer {
    const struct dataset *dataset;
    const struct measure *measures;
    size_t measure_count;
    struct index_request shard_request;
    bool spares_reading; /* no block is read only to say more of a record */

    /* It takes memory only for numbers that are not in the cache. The caller sets the first two. */
    struct scan_grant *grant;
    uint64_t reading_memory; /* what measurer_memory gives for its blocks */
    uint64_t granted_reading, granted_slot, granted_scratch;

    /* The block in hand */
    uint32_t block, shard;
    const struct index_block *facts;

    /* Blocks that are read, from `first_read` up to `end_read`: in a mapping of that shard, or else end to end */
    const uint8_t *mapping;
    uint32_t first_read, end_read;
    struct buffer bytes, records;

    struct measure_file *files; /* of that shard, for each measure */
    struct fill_workspace *workspace;
    struct buffer slot;
};

/* About the most memory that a measurer takes for blocks of up to these sizes. */
uint64_t measurer_memory(uint64_t block_bytes, uint64_t block_records, bool is_remote);

/* `shard_request` is for any of the shards. Fails only for want of memory, and must be deinitialised either way. */
bool measurer_init(struct measurer *measurer, const struct dataset *dataset, const struct measure *measures,
                   size_t count, const struct index_request *shard_request);
void measurer_deinit(struct measurer *measurer);

void measurer_move(struct measurer *measurer, uint32_t block);

/* Gives a number, or NO_VALUE, for each record of the block in hand. If it must be read from far away, then the blocks
 * after it come along, up to `end_wanted`. */
int measurer_run(struct measurer *measurer, size_t measure, uint32_t end_wanted, uint32_t *numbers, tfrd_error *error);

/* Fills `error` with why a record of the block in hand has no value, and where the record lies. */
void measurer_explain(struct measurer *measurer, size_t measure, uint32_t record, tfrd_error *error);

/* Names a record of the block in hand in a filled error. */
void measurer_blame(struct measurer *measurer, uint32_t record, tfrd_error *error);
