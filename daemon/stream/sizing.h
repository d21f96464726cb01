/* How large a stream's slots, working space and jobs should be. The plan gives a first guess at each, and the batches
 * that are made correct it. Pure arithmetic. */
#pragma once

#include "base/macro.h"
#include "feature/plan.h"

#define SHORT_JOB_NS 1000000 /* small batches share a job up to this, to spare wake-ups */
#define LONG_JOB_NS 2000000  /* a large batch is split into jobs of this, to be fair and to use every worker */

/* A size that grows at once when it is too small, and shrinks when it has long been far too large. */
struct elastic_size {
    uint64_t bytes;
    uint64_t needed; /* what it last grew for: `bytes` less a margin */
    uint64_t least, most;
    uint64_t recent_peak, recent_uses;
};

void elastic_size_init(struct elastic_size *size, uint64_t guess, uint64_t most);
void elastic_size_grow(struct elastic_size *size, uint64_t needed);

/* Says whether there was a margin to give up. */
bool elastic_size_drop_margin(struct elastic_size *size);

/* Says whether it has shrunk. */
bool elastic_size_note_use(struct elastic_size *size, uint64_t used);

struct prefetch_facts {
    uint64_t slot_bytes, batch_ns;
    uint64_t window_steps; /* that one window lasts, if there are several; else 0 */
    unsigned threads;
    bool is_distant; /* slots take a round trip over a network to come back */
};

/* How many batches to keep ready, if the user has not said. */
size_t sizing_prefetch(const struct prefetch_facts *facts);

/* The rows of a batch that one job should take. The stripes are equal, so that the last is no straggler. */
uint64_t sizing_stripe_rows(uint64_t rows, uint64_t row_ns);

/* What a workspace holds besides its scratch. */
uint64_t sizing_workspace_overhead(uint64_t batch_size);
