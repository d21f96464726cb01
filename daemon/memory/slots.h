/* One loader's slab, and who has each of its slots. Three slots are promised. The rest are borrowed, and are taken
 * back by replacing the slab with a smaller one; but a local client that makes no claims keeps all that it was given.
 */
#pragma once

#include "memory/slab.h"

#define HELD_SLOTS 2 /* a training loop holds this batch and the last */
#define LEAST_SLOTS (HELD_SLOTS + 1)

/* How borrowed slots can be had back from a client. */
enum slot_return {
    SLOTS_KEPT,    /* never: it may be reading any that it was lent */
    SLOTS_CLAIMED, /* it claims each batch before it reads it */
    SLOTS_COPIED,  /* it is sent copies, so a slot is needed only until its batch has gone */
};

struct slots {
    struct holding holding;
    struct account *account;
    enum slot_return slot_return;
    bool stays_small; /* until the client has come to the latest slab, so that copies do not pile up while it sleeps */

    /* The slab is gone, and with it the batches that were not yet published. If the client has lost some too, it will
     * ask for them again with a new start. */
    void (*on_taken_back)(struct slots *slots, bool client_has_lost);

    struct slab *slab; /* or NULL */
    uint64_t number;   /* of the latest slab */
    uint8_t *states;
    uint32_t *free; /* a stack, so that the warmest is used first */
    size_t free_count;
};

/* How many slots a loader would like. */
struct slot_wish {
    size_t count;
    uint64_t slot_bytes; /* as promised */
    bool is_explicit;    /* the user has asked for them, so they may take more than a modest share */
};

void slots_init(struct slots *slots, struct account *account, enum slot_return slot_return,
                void (*on_taken_back)(struct slots *slots, bool client_has_lost));
void slots_deinit(struct slots *slots);

/* The number that its promise must cover. */
size_t slots_promised(const struct slots *slots);

/* How many it would be given if it asked anew. */
size_t slots_affordable(const struct slots *slots, struct slot_wish wish);

/* Makes a slab if there is none. TFRD_AGAIN while it waits for memory. */
int slots_request(struct slots *slots, struct slot_wish wish, tfrd_error *error);

/* Lets go of the slab. The client keeps the batches that it was given. */
void slots_drop(struct slots *slots);

/* A slot goes from free to filling, and from there either back or to the client. */
size_t slots_take(struct slots *slots);
void slots_put_back(struct slots *slots, size_t slot);
void slots_lend(struct slots *slots, size_t slot);

/* Fails if the client does not hold that slot. Slots of an earlier slab are simply forgotten. */
bool slots_release(struct slots *slots, uint64_t slab_number, uint64_t slot);

/* The client has started anew, so it no longer waits for the batches that it was lent. */
void slots_note_start(struct slots *slots);
