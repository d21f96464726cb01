/* The order of a mix: one endless sequence of rows, which a schedule takes from several parts. docs/order.md gives the
 * rules.
 *
 * A part is dealt like a dataset, again and again; one time through it is a cycle. A `struct mix` says where each part
 * stood at one row, its origin, and all later rows follow from that. A resume under other weights, parts or lanes makes
 * a new one, with its origin there.
 *
 * Pure, and part of the order: any change of output needs a new ORDER_VERSION. Safe on any thread. */
#pragma once

#include "base/random.h"
#include "order/order.h"
#include "order/schedule.h"

#define MIX_MAX_PARTS SCHEDULE_MAX_PARTS
#define MIX_MAX_NAME 256                /* bytes */
#define MIX_MAX_ROW (UINT64_C(1) << 62) /* of the sequence, and of a part */

/* A part as the loader has it. */
struct mix_source {
    const char *name;
    double weight;
    uint64_t fingerprint;
    const struct block_totals *blocks;
};

/* What a loader asks for. */
struct mix_request {
    const struct mix_source *sources; /* with names that differ, and a weight above 0 among them */
    size_t source_count;
    bool shuffles;
    uint64_t seed;
    struct shuffle_buffer shuffle_buffer;
    uint64_t nodes; /* 0 while that is unknown: the mix can then be saved, but not read */
    uint64_t epoch_size;
};

/* How one cycle is dealt. */
struct cycle_form {
    uint64_t buffer; /* bytes */
    uint64_t lanes;  /* 0 while the nodes are unknown */
};

struct mix_part {
    char *name;
    double weight;
    double share; /* of the sum of the weights */
    uint64_t fingerprint, rows;
    size_t source;           /* its number in the request; SIZE_MAX if it is not there */
    uint64_t served;         /* rows before the origin, over all cycles */
    struct cycle_form first; /* of the cycle that was under way at the origin */
    struct cycle_form later;
};

struct mix {
    uint64_t origin;
    uint64_t lanes; /* a turn of the schedule is this many rows, one for each lane */
    uint64_t epoch_size;
    struct mix_part *parts; /* by name */
    size_t part_count;
    struct schedule schedule;
    struct mix *earlier; /* gives the rows just before the origin, if they are still to come; or NULL */
};

/* Where a saved mix goes on. Rows from `row` up to `settled` are promised already, because buckets have drawn on them.
 */
struct mix_resume {
    const struct mix *saved; /* or NULL */
    uint64_t row, settled;
};

/* What a resume has found. */
struct mix_changes {
    size_t added, removed;
    const char *first_added, *first_removed; /* names in the new mix and in the saved one */
    bool has_other_weights;
    uint64_t passed_over; /* rows that were promised and cannot be served */
};

/* Makes the mix for a request. It refuses a saved part whose name now stands for other data. */
int mix_new(struct mix **mix, const struct mix_request *request, const struct mix_resume *resume,
            struct mix_changes *changes, tfrd_error *error);
void mix_free(struct mix *mix); /* takes NULL too */

/* For one that is read from a state: parts of zeros, and once those are filled in, the lanes and the schedule. */
struct mix *mix_allocate(size_t part_count);
bool mix_finish(struct mix *mix, uint64_t seed);

/* The least common multiple of the later lanes, or 0 if that is above ORDER_MAX_LANES. */
uint64_t mix_count_lanes(const struct mix *mix);

/* The mix that gives `row`. */
static inline const struct mix *mix_at(const struct mix *mix, uint64_t row)
{
    return row < mix->origin ? mix->earlier : mix;
}

/* Writes how many rows each part has served before `row`. Fails only for want of memory. */
bool mix_count_served(const struct mix *mix, uint64_t row, uint64_t *served);

/* Shares out `count` rows of one lane: `row`, `row` + lanes, and so on. As schedule_split, but `first` is how many rows
 * a run's part has served before it. The run's rows lie `lanes` apart in the part too. */
size_t mix_split(const struct mix *mix, uint64_t row, uint32_t count, uint32_t *tags, uint32_t *spare,
                 struct schedule_run *runs);

static inline struct cycle_form mix_cycle_form(const struct mix_part *part, uint64_t cycle)
{
    return cycle * part->rows < part->served ? part->first : part->later;
}

/* The seed of a part's own order. */
uint64_t mix_part_seed(uint64_t seed, const char *name);

/* What sets the random steps' draws for one cycle of one part apart from all others. */
static inline uint32_t mix_cycle_repeat(uint64_t part_seed, uint64_t cycle)
{
    return (uint32_t)random_derive(part_seed, cycle);
}
