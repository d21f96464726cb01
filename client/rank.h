/* rank="auto": this process's place in a job, from the variables of torchrun, Slurm or MPI. Safe on any thread. */
#pragma once

#include "proto/options.h"

struct placement {
    uint64_t rank, world_size, nodes;
};

/* `known` is what a framework said, with a world_size of 0 if nothing; `given` is what the options said, with 1 for
 * nothing. With no launcher the job is this process alone. */
int rank_find(struct placement *found, struct placement known, struct placement given, tfrd_error *error);
