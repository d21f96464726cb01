/* A process's place in a job: given, told by a framework, or read from the variables of torchrun, MPI or Slurm.
 *
 * Ranks do not talk to each other, so nothing is worked out from a variable whose value can differ between them, such
 * as the number of ranks on this machine. Safe on any thread. */
#pragma once

#include "proto/options.h"

/* A world_size or nodes of 0 is not known. */
struct placement {
    uint64_t rank, world_size, nodes;
};

/* rank="auto". `known` is what a framework said, and `given` what the options said. With no launcher the job is this
 * process alone. */
int rank_find(struct placement *found, struct placement known, struct placement given, tfrd_error *error);

/* Checks a place in the job, and sets the options to its share, in which each group of `replicas` is one rank. */
int rank_assign(struct options *options, struct placement job, tfrd_error *error);
