#include "memory/slots.h"

#include <assert.h>
#include <stdlib.h>

#define MODEST_SHARE 16 /* of what is left, so that as memory gets short each new client takes less */
#define WORTH_TAKING (256 * KiB)

enum slot_state { SLOT_FREE, SLOT_FILLING, SLOT_LENT, SLOT_LENT_EARLIER };

void slots_drop(struct slots *slots)
{
    slab_unref(slots->slab);
    free(slots->states);
    free(slots->free);
    slots->slab = NULL;
    slots->states = NULL;
    slots->free = NULL;
    slots->free_count = 0;
    slots->account->slot_bytes = 0;
}

static uint64_t borrowed_bytes(const struct holding *holding, enum reclaim_rank rank)
{
    (void)rank;
    const struct slots *slots = container_of(holding, struct slots, holding);
    if (!slots->slab)
        return 0;
    uint64_t bytes = (slots->slab->slot_count - slots_promised(slots)) * slots->slab->slot_bytes;
    return bytes >= WORTH_TAKING ? bytes : 0;
}

static enum give_back_result give_back(struct holding *holding, enum reclaim_rank rank)
{
    (void)rank;
    struct slots *slots = container_of(holding, struct slots, holding);
    struct slab *slab = slab_ref(slots->slab);
    bool client_has_lost = false;

    slots->stays_small = slots->slot_return == SLOTS_COPIED;
    for (size_t slot = 0; slab->has_claims && slot < slab->slot_count; slot++) {
        bool is_revoked = slab_revoke(slab, slot);
        client_has_lost |= is_revoked && slots->states[slot] == SLOT_LENT;
    }
    slots_drop(slots);
    slots->on_taken_back(slots, client_has_lost);
    enum give_back_result result = slab->references == 1 ? GIVEN_BACK : GIVEN_BACK_SOON;
    slab_unref(slab);
    return result;
}

void slots_init(struct slots *slots, struct account *account, enum slot_return slot_return,
                void (*on_taken_back)(struct slots *slots, bool client_has_lost))
{
    *slots = (struct slots){.holding = {.size = borrowed_bytes, .give_back = give_back},
                            .account = account,
                            .slot_return = slot_return,
                            .on_taken_back = on_taken_back};
    account_add_holding(account, &slots->holding);
}

void slots_deinit(struct slots *slots)
{
    slots_drop(slots);
    account_remove_holding(slots->account, &slots->holding);
}

size_t slots_promised(const struct slots *slots)
{
    return slots->slab && slots->slot_return == SLOTS_KEPT ? slots->slab->slot_count : LEAST_SLOTS;
}

size_t slots_affordable(const struct slots *slots, struct slot_wish wish)
{
    if (slots->stays_small)
        return LEAST_SLOTS;
    const struct account *account = slots->account;
    bool has_claims = slots->slot_return == SLOTS_CLAIMED;
    uint64_t limit = account->accounts->memory->budget.limit;
    uint64_t bytes = account_room(account) + account->slot_bytes;
    if (!wish.is_explicit) {
        uint64_t left = limit - MIN(limit, account->accounts->slot_bytes - account->slot_bytes);
        uint64_t share = MIN(account->budget->limit / 4, left / MODEST_SHARE);
        bytes = MIN(has_claims ? bytes : bytes / 4, share);
    } else if (!has_claims) {
        bytes /= 2; /* they are slow to come back, or never do */
    }
    return CLAMP(bytes / wish.slot_bytes, LEAST_SLOTS, MAX(wish.count, LEAST_SLOTS));
}

static int make_slab(struct slots *slots, size_t count, uint64_t slot_bytes, tfrd_error *error)
{
    slots->states = calloc(count, sizeof *slots->states);
    slots->free = calloc(count, sizeof *slots->free);
    int code = slots->states && slots->free ? TFRD_OK : error_memory(error);
    if (!code)
        code = slab_new(&slots->slab, slots->account, count, slot_bytes, slots->slot_return == SLOTS_CLAIMED, error);
    if (code) {
        slots_drop(slots);
        return code;
    }
    slots->number++;
    for (size_t slot = count; slot > 0; slot--)
        slots->free[slots->free_count++] = (uint32_t)(slot - 1);
    slots->account->slot_bytes = slab_bytes(slots->slab);
    account_promise_slots(slots->account, slots_promised(slots));
    return TFRD_OK;
}

int slots_request(struct slots *slots, struct slot_wish wish, tfrd_error *error)
{
    if (slots->slab)
        return TFRD_OK;
    size_t count = slots_affordable(slots, wish);
    while (count > LEAST_SLOTS && !account_borrow(slots->account, count * wish.slot_bytes))
        count = MAX(count / 2, LEAST_SLOTS);
    if (count == LEAST_SLOTS && !account_need(slots->account, count * wish.slot_bytes, LACK_SLOTS))
        return TFRD_AGAIN;
    return make_slab(slots, count, wish.slot_bytes, error);
}

size_t slots_take(struct slots *slots)
{
    assert(slots->free_count > 0);
    size_t slot = slots->free[--slots->free_count];
    slots->states[slot] = SLOT_FILLING;
    return slot;
}

void slots_put_back(struct slots *slots, size_t slot)
{
    assert(slots->states[slot] != SLOT_FREE);
    slots->states[slot] = SLOT_FREE;
    slots->free[slots->free_count++] = (uint32_t)slot;
}

void slots_lend(struct slots *slots, size_t slot)
{
    assert(slots->states[slot] == SLOT_FILLING);
    slots->states[slot] = SLOT_LENT;
}

bool slots_release(struct slots *slots, uint64_t slab_number, uint64_t slot)
{
    if (slab_number < slots->number || (slab_number == slots->number && slab_number > 0 && !slots->slab))
        return true;
    if (slab_number > slots->number || !slots->slab || slot >= slots->slab->slot_count ||
        slots->states[slot] < SLOT_LENT)
        return false;
    if (slots->slab->has_claims)
        slab_offer(slots->slab, slot);
    slots->stays_small = false;
    slots_put_back(slots, slot);
    return true;
}

void slots_note_start(struct slots *slots)
{
    for (size_t slot = 0; slots->slab && slot < slots->slab->slot_count; slot++) {
        if (slots->states[slot] == SLOT_LENT)
            slots->states[slot] = SLOT_LENT_EARLIER;
    }
}
