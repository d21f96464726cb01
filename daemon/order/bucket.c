#include "order/bucket.h"

#include <assert.h>
#include <string.h>

#include "base/macro.h"
#include "base/random.h"

#define BUCKET_SALT UINT64_C(0x6275636b6574) /* keeps these draws apart from the deals' */

/* A lane's pool. The longest records of a pool share a step however unlike they are, so it takes thousands of batches
 * to make that matter little. Large steps get a larger pool, so that there are still many. */
#define USUAL_POOL_ROWS (UINT64_C(1) << 17)
#define LARGE_POOL_ROWS (UINT64_C(1) << 20)
#define WANTED_POOL_STEPS 256

/* Sizes are blurred by up to 1/32 of an octave, or else the same records would share a step in every epoch. */
#define BLUR (UINT64_C(1) << 18)

/* Only the first 22 bits of a size are sorted by, which tell apart 1 in 8,192. */
#define DIGIT_BITS 11
#define DIGITS (1 << DIGIT_BITS)

struct bucket_frame bucket_choose_frame(uint64_t step, uint64_t phase, uint64_t lanes, uint64_t window_rows)
{
    assert(step > 0 && step % lanes == 0);
    uint64_t step_rows = step / lanes;
    uint64_t rows = CLAMP(WANTED_POOL_STEPS * step_rows, USUAL_POOL_ROWS, LARGE_POOL_ROWS);
    return (struct bucket_frame){step, phase, MAX(MIN(rows, window_rows) / step_rows, 1)};
}

struct pool_range bucket_find_pool(struct bucket_frame frame, uint64_t epoch_size, uint64_t position)
{
    assert(position < epoch_size && frame.step > 0 && frame.pool_steps > 0);
    if (position < frame.phase)
        return (struct pool_range){0, MIN(frame.phase, epoch_size), false};
    uint64_t steps = (epoch_size - frame.phase) / frame.step;
    uint64_t step = (position - frame.phase) / frame.step;
    if (step >= steps)
        return (struct pool_range){frame.phase + steps * frame.step, epoch_size, false};

    /* The first pools hold one step more than the others. */
    uint64_t pools = divide_up(steps, frame.pool_steps);
    uint64_t length = steps / pools;
    uint64_t in_longer_pools = steps % pools * (length + 1);
    uint64_t first;
    if (step < in_longer_pools) {
        length++;
        first = step - step % length;
    } else {
        first = step - (step - in_longer_pools) % length;
    }
    assert(length <= frame.pool_steps && first + length <= steps);
    return (struct pool_range){frame.phase + first * frame.step, frame.phase + (first + length) * frame.step, true};
}

uint64_t bucket_pool_key(uint64_t seed, uint64_t epoch, uint64_t start)
{
    return random_derive(random_derive(random_derive(BUCKET_SALT, seed), epoch), start);
}

/* A number that orders as the float does, and grows by 2^23 with each doubling of a positive one. */
static uint32_t ordered_bits(float size)
{
    uint32_t bits;
    memcpy(&bits, &size, sizeof bits);
    return bits >> 31 ? ~bits : bits | UINT32_C(1) << 31;
}

/* One stable pass of a radix sort. */
static void sort_by_digit(const uint64_t *from, uint64_t *to, uint32_t count, unsigned shift)
{
    uint32_t next[DIGITS] = {0};
    for (uint32_t i = 0; i < count; i++)
        next[from[i] >> shift & (DIGITS - 1)]++;
    uint32_t start = 0;
    for (size_t digit = 0; digit < DIGITS; digit++) {
        uint32_t size = next[digit];
        next[digit] = start;
        start += size;
    }
    for (uint32_t i = 0; i < count; i++)
        to[next[from[i] >> shift & (DIGITS - 1)]++] = from[i];
}

/* Leaves in `items` each row's size, in the high half, and its number, from the smallest to the largest. */
static void sort_rows(const struct pool_order *pool, const float *sizes, uint64_t *items, uint64_t *spare)
{
    struct random random = {random_derive(pool->key, pool->lane)};
    for (uint32_t i = 0; i < pool->count; i++) {
        uint64_t blurred = ordered_bits(sizes[i]) + (pool->shuffles ? random_below(&random, BLUR) : 0);
        items[i] = MIN(blurred, UINT32_MAX) << 32 | i;
    }
    sort_by_digit(items, spare, pool->count, 64 - 2 * DIGIT_BITS);
    sort_by_digit(spare, items, pool->count, 64 - DIGIT_BITS);
}

static void order_steps(const struct pool_order *pool, uint64_t *steps, uint32_t count)
{
    struct random random = {pool->key};
    for (uint32_t i = 0; i < count; i++) {
        uint64_t j = pool->shuffles ? random_below(&random, i + 1) : i;
        steps[i] = steps[j];
        steps[j] = i;
    }
}

void bucket_arrange(const struct pool_order *pool, const float *sizes, uint32_t *places, uint64_t *spare)
{
    assert(pool->count > 0 && pool->count <= POOL_MAX_ROWS && pool->count % pool->step_rows == 0);
    uint64_t *sorted = spare;
    uint64_t *steps = spare + pool->count;
    sort_rows(pool, sizes, sorted, steps);
    uint32_t step_count = pool->count / pool->step_rows;
    order_steps(pool, steps, step_count);
    for (uint32_t step = 0; step < step_count; step++) {
        const uint64_t *rows = sorted + steps[step] * pool->step_rows;
        for (uint32_t i = 0; i < pool->step_rows; i++)
            *places++ = (uint32_t)rows[i];
    }
}
