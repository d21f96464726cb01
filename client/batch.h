/* Batches, and what they refer to: the list of outputs, and the mapped slots. All three are counted, because a batch
 * may outlive its loader and be released on any thread. Nothing that the daemon says of them is trusted. */
#pragma once

#include <stdatomic.h>

#include "client/state.h"
#include "proto/message.h"
#include "proto/output.h"

struct catalog {
    atomic_size_t references;
    size_t extent_count;
    size_t count;
    struct output outputs[];
};

struct slots {
    atomic_size_t references;
    uint64_t number;
    uint8_t *data;
    size_t count, size;           /* of slots, and of each */
    tfrd_batch *_Atomic returned; /* a stack of released batches, for the loader to collect */
    slot_claim *claims;           /* after the slots; or NULL if the daemon never takes any back */

    /* The rest belongs to the loader's thread. */
    size_t lent;                     /* batches that the program holds */
    uint64_t sound_rows, sound_size; /* of the last batch whose outputs were checked */
    size_t freed_count;
    uint32_t freed[]; /* slots that the daemon has not been given back */
};

struct tfrd_batch {
    tfrd_batch *next;
    struct catalog *catalog;
    struct slots *slots; /* or NULL for a copy */
    size_t slot;
    tfrd_batch_info info;
    struct cursor cursor, after; /* of its own step, and of the next */
    uint64_t skipped;
    bool is_claimed;
    bool is_lent; /* to the program */
    struct extent extents[];
};

/* These return NULL if the message is malformed, or for want of memory. */
struct catalog *catalog_new(const msgpack_object *outputs);
tfrd_batch *batch_receive(struct catalog *catalog, struct slots *slots, const msgpack_object *item);
tfrd_batch *batch_from_answer(const struct catalog *catalog, const struct message *message, uint64_t rows);

bool catalog_equals(const struct catalog *a, const struct catalog *b);
struct catalog *catalog_ref(struct catalog *catalog);
void catalog_unref(struct catalog *catalog);
void catalog_describe(const struct catalog *catalog, size_t index, tfrd_tensor *tensor);

/* Takes `fd`, which may be -1. */
int slots_new(struct slots **slots, const struct message *message, int fd, tfrd_error *error);
void slots_unref(struct slots *slots);

/* Moves the slots of the batches that have been released to `freed`. */
void slots_collect(struct slots *slots);

enum claim_result { CLAIM_HELD, CLAIM_REVOKED, CLAIM_MALFORMED };

/* Keeps the daemon from taking the batch's memory back, unless it has. Nothing in the slot is read before this, so it
 * is here that the offsets are checked. */
enum claim_result batch_claim(tfrd_batch *batch);

/* Notes that the program now holds the batch. */
void batch_lend(tfrd_batch *batch);

/* NULL for want of memory. */
tfrd_batch *batch_copy(const tfrd_batch *batch);

/* Hands a public struct to a program whose header may have had fewer fields, or more. */
void copy_to_program(void *theirs, size_t their_size, const void *ours, size_t our_size);

/* For the Python package alone, to which each call is costly: the batch's extents, as pairs of an offset and a count.
 * They last as long as the batch. */
TFRD_API const uint64_t *tfrd_batch_extents(const tfrd_batch *batch);
