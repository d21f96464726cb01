/* The inside of a tfrd_loader: where in which epoch the program is. loader.c moves it from batch to batch, checkpoint.c
 * saves and loads it, and get.c asks for records beside it. One thread at a time. */
#pragma once

#include "client/poller.h"
#include "client/rank.h"
#include "client/receiver.h"

/* A pass is the run of `epochs` epochs that ends with TFRD_END. */
struct place {
    struct cursor cursor; /* of the next batch */
    bool has_handed;      /* a batch of the cursor's epoch, since it was set */
    uint64_t skipped;
};

struct tfrd_loader {
    struct dialogue dialogue;
    struct receiver receiver;
    struct poller poller;

    struct place place, previous; /* the second is from before the last batch, or equal to the first */
    bool is_in_pass;
    uint64_t end_epoch; /* of this pass, or else of the one that comes next */

    bool finds_rank;
    struct placement given, known;

    char *warning; /* that the program was last given */
};

/* Takes NULL too. */
int loader_check_usable(const tfrd_loader *loader, bool needs_open, tfrd_error *error);

/* To be called after anything that changes what the receiver waits for. */
void loader_update_poll(tfrd_loader *loader);

uint64_t loader_end_of_pass_from(const tfrd_loader *loader, uint64_t epoch);

/* Leaves the pass in hand, and makes the batch at `cursor` the next. */
void loader_move_to(tfrd_loader *loader, struct cursor cursor);
