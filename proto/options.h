/* A loader's options. One table row gives each its name, range and default, for C, Python and the wire alike.
 * Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "proto/ability.h"
#include "proto/error.h"

#define OPTION_AUTO UINT64_MAX /* rank="auto" */
#define OPTION_TEXT_SIZE 4096

enum last_batch { LAST_BATCH_KEEP, LAST_BATCH_DROP, LAST_BATCH_PAD };

struct shuffle_buffer {
    uint64_t amount;
    bool is_records; /* else bytes */
};

struct options {
    uint64_t batch_size, seed;
    uint64_t shuffle, cache, skip; /* 0 or 1; skip is on_error="skip" */
    struct shuffle_buffer shuffle_buffer;
    uint64_t epochs;      /* 0 is endless */
    uint64_t epoch_size;  /* of a mix; 0 for the sum of its parts' rows */
    uint64_t packs_whole; /* 0 or 1 */
    uint64_t last_batch;  /* an enum last_batch */
    uint64_t rank, world_size, nodes;
    uint64_t replicas; /* the client's alone: it turns the three above into those of the distinct shares */
    uint64_t trace;    /* 0 or 1: adds the outputs @@index and @@valid, whatever the features are */
    uint64_t prefetch; /* 0 to choose by size */
    uint64_t timeout_ms;
    char address[OPTION_TEXT_SIZE], key_file[OPTION_TEXT_SIZE];
    char index[OPTION_TEXT_SIZE]; /* goes in the open message, beside the source */
};

void options_init(struct options *options);
int options_set(struct options *options, const char *name, const char *value, tfrd_error *error);

/* Checks the options against each other. */
int options_check(const struct options *options, tfrd_error *error);

bool options_exists(const char *name);

struct option_text {
    const char *name;
    char value[48];
};

/* Gives the options that the daemon must hear of, as options_set reads them, one a call until it returns false. `at`
 * starts as 0. Those that are later than the first release are left out while they have their defaults. */
bool options_next_shared(const struct options *options, size_t *at, struct option_text *text);

/* What a daemon must be able to do to heed these options. */
abilities options_needs(const struct options *options);

void shuffle_buffer_format(struct shuffle_buffer buffer, char text[48]);
