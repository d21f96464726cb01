/* One version of one file, with its index: held once for every dataset that has it. One scan serves all who wait. */
#pragma once

#include "dataset/catalogue.h"
#include "record/schema.h"
#include "shard/index.h"

struct shard {
    struct map_node node;
    struct catalogue *catalogue;
    struct shard_file file;
    size_t references;
    size_t datasets;                     /* that have it, or are being opened with it */
    atomic_uint_least64_t dataset_bytes; /* of the latest of those to be assembled */
    bool is_listed;                      /* later opens can find it */
    int64_t modified_ns;                 /* as last seen */

    struct index *index; /* NULL until it is obtained; immutable then */
    struct charge charge;
    struct cleanup cleanup;
    struct shard_scan *scan;
    struct list waiters;

    struct block **blocks;     /* those in the block cache, by number */
    struct list cached_blocks; /* the same */
    struct mapping *mapping;   /* for the next block that is mapped */
};

struct shard_waiter {
    struct list link;
    struct shard *shard;
    void (*done)(struct shard_waiter *waiter, const tfrd_error *error); /* NULL if the index is there */
};

/* Returns a reference, or NULL for want of memory. */
struct shard *shard_get(struct catalogue *catalogue, const struct shard_file *file);
struct shard *shard_ref(struct shard *shard);
void shard_unref(struct shard *shard);

/* Whether its blocks are copied into memory, rather than mapped. It has its index. */
bool shard_is_copied(const struct shard *shard);

/* For a shard that has proved not to match its index: the next open starts afresh. */
void shard_unlist(struct shard *shard);

/* For a shard with no index yet. Fails only for want of memory. */
bool shard_await(struct shard *shard, struct shard_waiter *waiter);

/* The scan is cancelled when nobody waits for it any more. */
void shard_stop_waiting(struct shard_waiter *waiter);

/* Bytes of the file that a running scan has read. */
uint64_t shard_progress(const struct shard *shard);

/* For a shard that is awaited. */
enum shard_activity { SHARD_QUEUED, SHARD_LOADING, SHARD_SCANNING };
enum shard_activity shard_activity(const struct shard *shard);

/* On a worker: adds its schema to another. A large one is not kept in memory, and is read from the saved index. */
int shard_add_schema(const struct shard *shard, struct schema *schema, const struct index_request *request,
                     tfrd_error *error);

/* What a job needs to read the shard's index. */
struct index_request shard_index_request(const struct shard *shard);
