/* Builds a table of rows from the chosen blocks, given in order. When packing, it joins neighbouring blocks into a unit
 * until ending the unit wastes little, and settles which records share each of its rows. It holds one unit's lengths at
 * a time.
 *
 * Pure, and part of the order: any change of output needs a new ORDER_VERSION. It belongs to one thread at a time. */
#pragma once

#include "dataset/bins.h"
#include "dataset/rows.h"

/* Under PACKING_SPLIT all outputs have equal lengths, and count as one. */
struct row_sizes {
    size_t count;
    uint32_t sizes[BINS_MAX_OUTPUTS];
};

struct row_planner {
    struct rows *rows;
    struct row_sizes sizes;
    struct budget *budget;
    struct charge charge;

    /* The unit in hand */
    struct buffer lengths, numbers;
    uint64_t items, bytes;
    uint64_t totals[BINS_MAX_OUTPUTS];
};

struct planned_block {
    struct chosen_block chosen;
    struct bytes details;
    uint64_t bytes;

    /* When packing: a length for each size, for each chosen record. No record's are all 0, and under PACKING_WHOLE
     * none is above its size. */
    const uint32_t *lengths;
};

void row_planner_init(struct row_planner *planner, struct rows *rows, const struct row_sizes *sizes,
                      struct budget *budget);
void row_planner_deinit(struct row_planner *planner);

int row_planner_add(struct row_planner *planner, const struct planned_block *block, tfrd_error *error);

/* Ends the last unit, and finishes the table. */
int row_planner_finish(struct row_planner *planner, tfrd_error *error);
