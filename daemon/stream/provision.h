/* Gets a stream the memory that a batch needs besides its blocks: a promise, then slots, then a workspace. */
#pragma once

#include "memory/slots.h"
#include "memory/workspaces.h"
#include "stream/sizing.h"

struct provision {
    struct account *account;
    struct slots *slots;
    struct workspaces *workspaces;
    struct elastic_size slot_size, working_size;
    bool is_promised; /* those sizes, and the windows from the cursor on. Whoever changes one clears this */
    uint64_t slots_reviewed_ms;
};

/* Starts from the plan's guesses. `most_working_bytes` is what one record may ever take. */
void provision_set_sizes(struct provision *provision, uint64_t slot_bytes, uint64_t working_bytes,
                         uint64_t most_working_bytes);

/* Whether the stream could ever be served with these blocks. It takes no promise, and never waits. */
int provision_check(const struct provision *provision, struct block_need blocks, tfrd_error *error);

/* These two need that no batch is in the making, since they may drop the slots. Both may return TFRD_AGAIN. */
int provision_promise(struct provision *provision, struct block_need blocks, bool is_open, tfrd_error *error);
int provision_request(struct provision *provision, struct slot_wish wish, tfrd_error *error);

/* Whether a stream that was given few slots, or had them taken back, could now have many more. */
bool provision_has_room_for_more_slots(struct provision *provision, struct slot_wish wish);
