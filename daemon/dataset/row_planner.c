#include "dataset/row_planner.h"

#include <xxhash.h>

#include "base/random.h"

/* A unit's rows need all its blocks, so a unit of many bytes may end with more padding. */
#define LARGE_UNIT (16 * MiB)
#define SPLIT_VALUES_A_PAD 400 /* the padding is at most one in this many */
#define WHOLE_ROWS 192         /* among which the largest first leaves little room unused */

void row_planner_init(struct row_planner *planner, struct rows *rows, const struct row_sizes *sizes,
                      struct budget *budget)
{
    *planner = (struct row_planner){rows, *sizes, budget};
    rows->row_length = sizes->sizes[0];
    for (size_t o = 0; o < sizes->count; o++)
        rows->fingerprint = random_derive(rows->fingerprint, (uint64_t)rows->packing << 32 | sizes->sizes[o]);
}

void row_planner_deinit(struct row_planner *planner)
{
    buffer_deinit(&planner->lengths);
    buffer_deinit(&planner->numbers);
    charge_refund(&planner->charge);
}

static bool is_unit_complete(const struct row_planner *planner)
{
    uint64_t large = planner->bytes / LARGE_UNIT, leniency = 1 + large * large;
    if (planner->rows->packing == PACKING_SPLIT) {
        uint64_t total = planner->totals[0], padding = round_up(total, planner->sizes.sizes[0]) - total;
        return padding * SPLIT_VALUES_A_PAD <= total * leniency;
    }
    uint64_t rows = 0;
    for (size_t o = 0; o < planner->sizes.count; o++)
        rows = MAX(rows, planner->totals[o] / planner->sizes.sizes[o]);
    return MAX(rows, 1) * leniency >= WHOLE_ROWS;
}

/* Returns the number of rows, or 0 for want of memory. */
static size_t plan_unit(struct row_planner *planner)
{
    const uint32_t *lengths = (const uint32_t *)planner->lengths.data;
    if (planner->rows->packing == PACKING_WHOLE) {
        struct bins_request request = {planner->sizes.sizes, planner->sizes.count, lengths, planner->items};
        return bins_fill(&request, &planner->numbers);
    }
    uint32_t *ends = buffer_extend(&planner->numbers, planner->items * sizeof *ends);
    if (!ends)
        return 0;
    uint32_t end = 0;
    for (size_t item = 0; item < planner->items; item++) {
        end += lengths[item];
        ends[item] = end;
    }
    return divide_up(end, planner->sizes.sizes[0]);
}

static int end_unit(struct row_planner *planner, tfrd_error *error)
{
    struct rows *rows = planner->rows;
    if (planner->items == 0)
        return TFRD_OK;
    size_t row_count = plan_unit(planner);
    if (row_count == 0)
        return error_memory(error);
    int code = spool_append(&rows->pieces, planner->numbers.data, planner->numbers.size, error);
    if (code)
        return code;
    rows->fingerprint = XXH3_64bits_withSeed(planner->numbers.data, planner->numbers.size, rows->fingerprint);
    rows_end_unit(rows, row_count, planner->bytes);
    planner->lengths.size = planner->numbers.size = 0;
    planner->items = planner->bytes = 0;
    memset(planner->totals, 0, sizeof planner->totals);
    return TFRD_OK;
}

static int take_memory(struct row_planner *planner, uint64_t items, tfrd_error *error)
{
    uint64_t bytes = items * (2 * planner->sizes.count + 2) * sizeof(uint32_t);
    if (planner->rows->packing == PACKING_WHOLE)
        bytes += bins_memory(items, planner->sizes.count);
    if (bytes <= planner->charge.bytes)
        return TFRD_OK;
    /* A worker cannot have caches freed, so it takes what is small for granted. */
    if (bytes <= planner->budget->limit / 8) {
        charge_force(&planner->charge, planner->budget, bytes - planner->charge.bytes);
        return TFRD_OK;
    }
    if (charge_take(&planner->charge, planner->budget, bytes - planner->charge.bytes))
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_LIMIT,
                     "planning the packed rows does not fit what is left of the daemon's memory\n"
                     "  raise memory in its configuration, or `tfrd serve --memory`");
}

static int add_packed(struct row_planner *planner, const struct planned_block *block, tfrd_error *error)
{
    struct chosen_block chosen = block->chosen;
    size_t outputs = planner->sizes.count;
    uint64_t totals[BINS_MAX_OUTPUTS] = {0};
    for (size_t o = 0; o < outputs; o++) {
        for (size_t item = 0; item < chosen.count; item++)
            totals[o] += block->lengths[item * outputs + o];
    }
    if (totals[0] > UINT32_MAX)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "the records of one block hold more than 2^32 values to pack\n"
                         "  shorten them with truncate, or repeat them less often");
    bool overflows = planner->totals[0] + totals[0] > UINT32_MAX || planner->items + chosen.count > INT32_MAX;
    int code = overflows ? end_unit(planner, error) : TFRD_OK;
    if (!code)
        code = take_memory(planner, planner->items + chosen.count, error);
    chosen.before = (uint32_t)planner->items;
    if (!code)
        code = rows_add_block(planner->rows, chosen, block->details, error);
    if (code)
        return code;
    if (!buffer_append(&planner->lengths, block->lengths, chosen.count * outputs * sizeof *block->lengths))
        return error_memory(error);
    planner->items += chosen.count;
    planner->bytes += block->bytes;
    for (size_t o = 0; o < outputs; o++)
        planner->totals[o] += totals[o];
    return is_unit_complete(planner) ? end_unit(planner, error) : TFRD_OK;
}

int row_planner_add(struct row_planner *planner, const struct planned_block *block, tfrd_error *error)
{
    if (planner->rows->packing != PACKING_NONE)
        return add_packed(planner, block, error);
    int code = rows_add_block(planner->rows, block->chosen, block->details, error);
    if (!code)
        rows_end_unit(planner->rows, block->chosen.count, block->bytes);
    return code;
}

int row_planner_finish(struct row_planner *planner, tfrd_error *error)
{
    int code = end_unit(planner, error);
    return code ? code : rows_finish(planner->rows, error);
}
