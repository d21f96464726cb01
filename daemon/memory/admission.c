#include "memory/admission.h"

#include <inttypes.h>

#include "proto/quantity.h"

#define BEYOND_ANY_LIMIT (UINT64_C(1) << 56) /* sums of a few of these do not overflow */
#define SMALLER_TABLES "read fewer keys (in a mix, give the parts the same features), "
#define MORE_MEMORY "give the daemon more with `tfrd serve --memory` or in its configuration"

uint64_t need_slot_bytes(const struct need *need)
{
    uint64_t bytes;
    if (__builtin_mul_overflow(need->slot_count, need->slot_bytes, &bytes))
        return BEYOND_ANY_LIMIT;
    return MIN(bytes, BEYOND_ANY_LIMIT) + need->blocks.pool_bytes;
}

uint64_t need_turn_bytes(const struct need *need, uint64_t spill)
{
    const struct block_need *blocks = &need->blocks;
    bool can_spill = blocks->lanes_copied <= spill && blocks->lanes_copied > SPILL_STAGING;
    return need->working_bytes + blocks->lanes_cost - (can_spill ? blocks->lanes_copied - SPILL_STAGING : 0);
}

static int refuse_slots(const struct need *need, struct named_limit limit, tfrd_error *error)
{
    uint64_t working_bytes = need->working_bytes + need->blocks.pool_bytes;
    return error_set(error, TFRD_ERROR_LIMIT,
                     "%" PRIu64 " slots of %s for batches, with %s of working space, do not fit the daemon's %s, "
                     "which is %s\n  lower batch_size, or raise %s in the daemon's configuration",
                     need->slot_count, quantity_size(need->slot_bytes).text, quantity_size(working_bytes).text,
                     limit.setting, quantity_size(limit.bytes).text, limit.setting);
}

static int refuse_tables(const struct room *room, uint64_t besides, struct named_limit limit, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_LIMIT,
                     "the loader's compiled features and tables take %s and its batches %s, which does not fit the "
                     "daemon's %s, %s\n  %s" SMALLER_TABLES "or raise %s in the daemon's configuration",
                     quantity_size(room->own_fixed).text, quantity_size(besides).text, limit.setting,
                     quantity_size(limit.bytes).text, room->own_fixed < limit.bytes ? "lower batch_size, " : "",
                     limit.setting);
}

static int refuse_windows(const struct need *need, uint64_t needed, const char *whose, struct named_limit limit,
                          tfrd_error *error)
{
    return error_set(
        error, TFRD_ERROR_LIMIT,
        "a shuffle buffer of %s needs %s, which does not fit the %s's %s, %s\n"
        "  lower shuffle_buffer, though a window has at least 32 blocks, or 128 MiB of compressed shards;\n"
        "  or " MORE_MEMORY,
        quantity_size(need->blocks.window_bytes).text, quantity_size(needed).text, whose, limit.setting,
        quantity_size(limit.bytes).text);
}

static int refuse_indexes(const struct room *room, uint64_t besides, struct named_limit limit, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_LIMIT,
                     "the source's indexes take %s and the loader %s more, which does not fit the daemon's %s, %s\n"
                     "  name fewer shards, or raise %s in the daemon's configuration",
                     quantity_size(room->own_indexes).text, quantity_size(besides).text, limit.setting,
                     quantity_size(limit.bytes).text, limit.setting);
}

static int refuse_lanes(const struct need *need, const struct room *room, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_LIMIT,
                     "the state was saved on more nodes, so the rest of its epoch reads %s of windows side by side\n"
                     "  that fits neither the daemon's memory, %s, nor its spill file, %s\n"
                     "  resume on more nodes, raise spill, or " MORE_MEMORY,
                     quantity_size(need->blocks.lanes_cost).text, quantity_size(room->memory).text,
                     quantity_size(room->spill).text);
}

static int check_alone(const struct need *need, const struct room *room, bool is_open, tfrd_error *error)
{
    struct named_limit memory = {"memory", room->memory};
    struct named_limit for_blocks = limit_smaller(memory, (struct named_limit){"client_memory", room->client_memory});
    struct named_limit for_slots = limit_smaller(for_blocks, (struct named_limit){"user_memory", room->user_memory});
    if (room->user_pays_for_shared)
        for_blocks = for_slots;
    uint64_t slots = room->own_fixed + need_slot_bytes(need);
    uint64_t batches = need_slot_bytes(need) + need->working_bytes;
    if (room->own_fixed + batches > for_slots.bytes) {
        if (room->own_fixed > batches)
            return refuse_tables(room, batches, for_slots, error);
        return refuse_slots(need, for_slots, error);
    }

    /* Mapped blocks cost the budget little, but must fit the page cache. */
    if (need->blocks.window_bytes > room->machine_memory)
        return refuse_windows(need, need->blocks.window_bytes, "machine",
                              (struct named_limit){"memory", room->machine_memory}, error);
    uint64_t in_one_lane = slots + need->working_bytes + need->blocks.cost;
    if (is_open && in_one_lane > room->memory)
        return refuse_windows(need, in_one_lane, "daemon", memory, error);

    /* What a client's or a user's limit cannot hold goes to the spill file. */
    uint64_t with_spill = slots + need_turn_bytes(need, room->spill);
    uint64_t least = MIN(in_one_lane, with_spill);
    if (is_open && least > for_blocks.bytes)
        return refuse_windows(need, least, "daemon", for_blocks, error);
    if (is_open && least + room->own_indexes > for_blocks.bytes && for_blocks.bytes < room->memory)
        return refuse_indexes(room, least, for_blocks, error);
    if (with_spill <= room->memory)
        return TFRD_OK;
    if (in_one_lane <= room->memory)
        return refuse_lanes(need, room, error);
    return refuse_windows(need, in_one_lane, "daemon", memory, error);
}

static int refuse_for_now(const struct room *room, uint64_t own, uint64_t total, struct named_limit limit,
                          tfrd_error *error)
{
    error_write(error, TFRD_ERROR_LIMIT,
                "the loader needs %s, and %s of the daemon's %s, which is %s, is kept for %s\n"
                "  %s%slower batch_size or shuffle_buffer, or raise %s in the daemon's configuration",
                quantity_size(own).text, quantity_size(total - own).text, limit.setting,
                quantity_size(limit.bytes).text, room->is_alone ? "indexes" : "other loaders",
                room->is_alone ? "" : "close some loaders, ", room->own_fixed > own / 2 ? SMALLER_TABLES : "",
                limit.setting);
    return room->is_alone ? TFRD_ERROR_LIMIT : TFRD_AGAIN;
}

int admission_check(const struct need *need, const struct room *room, bool is_open, tfrd_error *error)
{
    int code = check_alone(need, room, is_open, error);
    if (code)
        return code;
    uint64_t slots = need_slot_bytes(need), turn = need_turn_bytes(need, room->spill);
    uint64_t own = room->own_fixed + slots + need->working_bytes;
    uint64_t for_user = own + room->user_others;
    if (room->user_pays_for_shared)
        for_user += room->own_indexes + room->user_indexes;
    if (for_user > room->user_memory)
        return refuse_for_now(room, own, for_user, (struct named_limit){"user_memory", room->user_memory}, error);
    uint64_t total = room->fixed + room->others_slots + slots + MAX(turn, room->others_turn);
    uint64_t own_in_total = MIN(room->own_fixed, room->fixed) + slots + turn;
    if (total > room->memory)
        return refuse_for_now(room, own_in_total, total, (struct named_limit){"memory", room->memory}, error);
    return TFRD_OK;
}
