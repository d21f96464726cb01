#include "stream/provision.h"

#define FIRST_GRANT_SHARE 16 /* of the memory, at most: the plan's guess may be far too high */
#define SLOTS_REVIEW_MS 1000

static struct memory *memory_of(const struct provision *provision)
{
    return provision->account->accounts->memory;
}

void provision_set_sizes(struct provision *provision, uint64_t slot_bytes, uint64_t working_bytes,
                         uint64_t most_working_bytes)
{
    uint64_t limit = MIN(provision->account->budget->limit, memory_of(provision)->budget.limit);
    elastic_size_init(&provision->slot_size, slot_bytes, UINT64_MAX / 2);
    elastic_size_init(&provision->working_size, MIN(working_bytes, limit / FIRST_GRANT_SHARE), most_working_bytes);
}

static struct need least_need(const struct provision *provision, struct block_need blocks)
{
    return (struct need){.slot_count = LEAST_SLOTS,
                         .slot_bytes = provision->slot_size.bytes,
                         .working_bytes = provision->working_size.bytes + provision->workspaces->overhead,
                         .blocks = blocks};
}

int provision_check(const struct provision *provision, struct block_need blocks, tfrd_error *error)
{
    struct need need = least_need(provision, blocks);
    int code = account_check(provision->account, &need, false, error);
    return code == TFRD_AGAIN ? TFRD_OK : code;
}

/* Gives up one thing that the stream could do without, and says whether there was one. */
static bool ask_for_less(struct provision *provision)
{
    if (elastic_size_drop_margin(&provision->working_size))
        return true;
    if (slots_promised(provision->slots) > LEAST_SLOTS) {
        slots_drop(provision->slots);
        return true;
    }
    return !provision->slots->slab && elastic_size_drop_margin(&provision->slot_size);
}

int provision_promise(struct provision *provision, struct block_need blocks, bool is_open, tfrd_error *error)
{
    int code;
    do {
        struct need need = least_need(provision, blocks);
        need.slot_count = slots_promised(provision->slots);
        code = account_promise(provision->account, &need, is_open, error);
    } while (code && ask_for_less(provision));
    provision->is_promised = code == TFRD_OK;
    if (code == TFRD_AGAIN) { /* the old promise has gone, and so must what it covered */
        slots_drop(provision->slots);
        if (provision->workspaces->queue.pending == 0)
            workspaces_drop(provision->workspaces);
    }
    return code;
}

int provision_request(struct provision *provision, struct slot_wish wish, tfrd_error *error)
{
    struct workspaces *workspaces = provision->workspaces;
    if (workspaces->grant != provision->working_size.bytes) {
        if (workspaces->queue.pending)
            return TFRD_AGAIN;
        workspaces_drop(workspaces);
        workspaces->grant = provision->working_size.bytes;
    }
    if (!provision->slots->slab)
        provision->slots_reviewed_ms = memory_now_ms(memory_of(provision));
    int code = slots_request(provision->slots, wish, error);
    if (code)
        return code;
    return workspaces_request(workspaces) ? TFRD_OK : TFRD_AGAIN;
}

bool provision_has_room_for_more_slots(struct provision *provision, struct slot_wish wish)
{
    uint64_t now = memory_now_ms(memory_of(provision));
    const struct slab *slab = provision->slots->slab;
    if (!slab || !provision->is_promised || now - provision->slots_reviewed_ms < SLOTS_REVIEW_MS)
        return false;
    provision->slots_reviewed_ms = now;
    size_t count = slots_affordable(provision->slots, wish);
    bool is_worth_it = count >= 2 * slab->slot_count || (count == wish.count && 2 * count >= 3 * slab->slot_count);
    return is_worth_it && account_borrow(provision->account, count * wish.slot_bytes);
}
