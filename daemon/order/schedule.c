#include "order/schedule.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macro.h"
#include "base/random.h"

#define WEIGHT_BITS 50 /* so that the sum of all parts fits 63 */

/* The parts below one fork, or a single one. */
struct branch {
    size_t low, high;
};

static bool is_leaf(struct branch branch)
{
    return branch.high - branch.low == 1;
}

static size_t middle_of(struct branch branch)
{
    return (branch.low + branch.high) / 2;
}

static struct branch side_of(struct branch branch, bool is_left)
{
    if (is_left)
        return (struct branch){branch.low, middle_of(branch)};
    return (struct branch){middle_of(branch), branch.high};
}

struct builder {
    struct schedule *schedule;
    const double *weights;
    int shift; /* that makes whole numbers of them */
    uint64_t key;
};

/* Returns the branch's weight. */
static uint64_t build(const struct builder *builder, struct branch branch)
{
    if (is_leaf(branch))
        return (uint64_t)ceil(ldexp(builder->weights[branch.low], builder->shift));
    uint64_t left = build(builder, side_of(branch, true));
    uint64_t right = build(builder, side_of(branch, false));
    size_t number = middle_of(branch) - 1;
    builder->schedule->forks[number] = (struct fork){
        .share = (uint64_t)(((unsigned __int128)MIN(left, right) << 64) / MAX(left + right, 1)),
        .key = random_derive(builder->key, number),
        .is_left_lighter = left < right,
    };
    return left + right;
}

bool schedule_init(struct schedule *schedule, const double *weights, size_t part_count, uint64_t key)
{
    assert(part_count > 0 && part_count <= SCHEDULE_MAX_PARTS);
    *schedule = (struct schedule){part_count, calloc(part_count, sizeof *schedule->forks)};
    if (!schedule->forks)
        return false;
    double heaviest = 0;
    for (size_t i = 0; i < part_count; i++)
        heaviest = MAX(heaviest, weights[i]);
    assert(heaviest > 0 && isfinite(heaviest));
    struct builder builder = {schedule, weights, WEIGHT_BITS - 1 - ilogb(heaviest), key};
    build(&builder, (struct branch){0, part_count});
    return true;
}

void schedule_deinit(struct schedule *schedule)
{
    free(schedule->forks);
    schedule->forks = NULL;
}

static inline uint64_t mark_in(const struct fork *fork, uint64_t unit)
{
    return random_mix(fork->key + unit * RANDOM_STEP);
}

/* How many of a fork's first `turns` turns go to its lighter side.
 *
 * Picture a line with one mark at a random place in each unit of length. Every turn moves along it by the share, and
 * goes to the lighter side if it passes a mark. One that crosses into the next unit can pass two, and then leaves the
 * second to the turn after it, which has none of its own, because the share is at most a half. */
static inline uint64_t lighter_turns(const struct fork *fork, uint64_t turns)
{
    unsigned __int128 distance = (unsigned __int128)turns * fork->share;
    uint64_t unit = (uint64_t)(distance >> 64);
    uint64_t within = (uint64_t)distance;
    uint64_t mark = mark_in(fork, unit);
    bool has_passed = mark < within;
    bool has_crossed = within < fork->share;
    if (unlikely(has_passed & has_crossed) && mark_in(fork, unit - 1) >= within - fork->share)
        return unit;
    return unit + has_passed;
}

static void count_branch(const struct schedule *schedule, struct branch branch, uint64_t turns, uint64_t *counts)
{
    if (is_leaf(branch)) {
        counts[branch.low] = turns;
        return;
    }
    const struct fork *fork = &schedule->forks[middle_of(branch) - 1];
    uint64_t lighter = lighter_turns(fork, turns);
    assert(lighter <= turns);
    count_branch(schedule, side_of(branch, fork->is_left_lighter), lighter, counts);
    count_branch(schedule, side_of(branch, !fork->is_left_lighter), turns - lighter, counts);
}

void schedule_count(const struct schedule *schedule, uint64_t turns, uint64_t *counts)
{
    count_branch(schedule, (struct branch){0, schedule->part_count}, turns, counts);
}

struct splitter {
    const struct schedule *schedule;
    uint32_t *tags, *spare;
    struct schedule_run *runs;
    size_t run_count;
};

/* Moves the tags of the lighter side behind the others, and returns their number. */
static uint32_t part_tags(const struct fork *fork, uint64_t first, uint64_t lighter_before, uint32_t *tags,
                          uint32_t count, uint32_t *spare)
{
    uint32_t lighter = 0;
    for (uint32_t i = 0; i < count; i++) {
        /* Written to both sides, and kept by the one whose count grows. */
        uint32_t tag = tags[i];
        spare[lighter] = tag;
        tags[i - lighter] = tag;
        lighter = (uint32_t)(lighter_turns(fork, first + i + 1) - lighter_before);
    }
    memcpy(tags + count - lighter, spare, lighter * sizeof *tags);
    return lighter;
}

static void split_branch(struct splitter *splitter, struct branch branch, uint64_t first, uint32_t at, uint32_t count)
{
    if (is_leaf(branch)) {
        splitter->runs[splitter->run_count++] = (struct schedule_run){branch.low, first, count, at};
        return;
    }
    const struct fork *fork = &splitter->schedule->forks[middle_of(branch) - 1];
    uint64_t lighter_before = lighter_turns(fork, first);
    uint32_t lighter = part_tags(fork, first, lighter_before, splitter->tags + at, count, splitter->spare);
    uint32_t heavier = count - lighter;
    if (heavier > 0)
        split_branch(splitter, side_of(branch, !fork->is_left_lighter), first - lighter_before, at, heavier);
    if (lighter > 0)
        split_branch(splitter, side_of(branch, fork->is_left_lighter), lighter_before, at + heavier, lighter);
}

size_t schedule_split(const struct schedule *schedule, uint64_t first, uint32_t count, uint32_t *tags, uint32_t *spare,
                      struct schedule_run *runs)
{
    assert(count > 0);
    struct splitter splitter = {.schedule = schedule, .tags = tags, .spare = spare, .runs = runs};
    split_branch(&splitter, (struct branch){0, schedule->part_count}, first, 0, count);
    return splitter.run_count;
}
