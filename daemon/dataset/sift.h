/* Works through one portion of a choice: finds which records of each block are chosen, and their lengths and sizes.
 * Blocks on the disk; safe on any thread. */
#pragma once

#include "dataset/choice.h"

/* All zeros is empty. */
struct sifted {
    struct buffer blocks;  /* struct chosen_block */
    struct buffer details; /* of those, end to end */
    struct buffer lengths; /* uint32_t, as the planner wants them */
    struct buffer sizes;   /* uint32_t for each chosen record, if there are buckets */
    uint64_t wanted;       /* by `split` and `indices` */
    uint64_t matched;      /* of those, by `where` */
    uint64_t left_out;     /* by on_error="skip" */
    char *reason;          /* why the first of those was */
};

struct sift_request {
    const struct choice *choice;
    const struct portion *portion;
    const struct dataset *dataset;
    struct index_request shard_request; /* with the flag that cancels it, and a count of the bytes done */
};

/* A cancelled one returns TFRD_OK early. The caller deinitialises `sifted`, also on failure. */
int sift(const struct sift_request *request, struct sifted *sifted, tfrd_error *error);
void sifted_deinit(struct sifted *sifted);
