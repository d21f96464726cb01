#include "stream/sizing.h"

#include "proto/output.h"

#define PREFETCH_BYTES (64 * MiB) /* at full speed a few milliseconds of work, which is what a wake-up can take */
#define PREFETCH_LEAST 3
#define PREFETCH_MOST 126
#define PREFETCH_MOST_DISTANT 1022

#define USES_BEFORE_SHRINKING 256
#define FAR_TOO_LARGE 8
#define WORTH_SHRINKING MiB

#define STRIPE_MOST_ROWS 16384
#define ROW_BYTES 64 /* that listing a row takes */

void elastic_size_init(struct elastic_size *size, uint64_t guess, uint64_t most)
{
    guess = round_up(guess, OUTPUT_ALIGNMENT);
    *size = (struct elastic_size){.bytes = guess, .needed = guess, .least = guess, .most = most};
}

void elastic_size_grow(struct elastic_size *size, uint64_t needed)
{
    size->needed = round_up(needed, OUTPUT_ALIGNMENT);
    size->bytes = MAX(round_up(MIN(needed + needed / 4, size->most), OUTPUT_ALIGNMENT), size->needed);
    size->recent_peak = 0;
    size->recent_uses = 0;
}

bool elastic_size_drop_margin(struct elastic_size *size)
{
    bool had_margin = size->bytes > size->needed;
    size->bytes = size->needed;
    return had_margin;
}

bool elastic_size_note_use(struct elastic_size *size, uint64_t used)
{
    size->recent_peak = MAX(size->recent_peak, used);
    if (++size->recent_uses < USES_BEFORE_SHRINKING)
        return false;
    uint64_t enough = MAX(round_up(2 * size->recent_peak, OUTPUT_ALIGNMENT), size->least);
    size->recent_peak = 0;
    size->recent_uses = 0;
    if (size->bytes < WORTH_SHRINKING || enough > size->bytes / FAR_TOO_LARGE)
        return false;
    size->bytes = enough;
    size->needed = enough;
    return true;
}

size_t sizing_prefetch(const struct prefetch_facts *facts)
{
    uint64_t count = CLAMP(PREFETCH_BYTES / facts->slot_bytes, PREFETCH_LEAST, PREFETCH_MOST);
    if (facts->is_distant)
        count = CLAMP(PREFETCH_BYTES / 2 / facts->slot_bytes, 2 * PREFETCH_LEAST, PREFETCH_MOST_DISTANT);
    if (facts->window_steps) /* running further ahead would read windows that the trainer may never want */
        count = MIN(count, MAX(facts->window_steps / 2, PREFETCH_LEAST));
    uint64_t jobs_a_batch = MAX(facts->batch_ns / LONG_JOB_NS, 1);
    return MAX(count, MIN(divide_up(facts->threads, jobs_a_batch) + 1, PREFETCH_MOST));
}

uint64_t sizing_stripe_rows(uint64_t rows, uint64_t row_ns)
{
    uint64_t stripes = MAX(rows * row_ns / LONG_JOB_NS, divide_up(rows, STRIPE_MOST_ROWS));
    return divide_up(rows, MAX(stripes, 1));
}

uint64_t sizing_workspace_overhead(uint64_t batch_size)
{
    return 64 * KiB + MIN(batch_size, STRIPE_MOST_ROWS) * ROW_BYTES;
}
