/* The daemon's answer to a loader's first open. Every later connection must give the same. One thread at a time. */
#pragma once

#include "client/batch.h"

/* All zeros until the source has opened. */
struct opened_source {
    struct catalog *catalog;
    uint64_t records, skipped, fingerprint;
    char *pins;
    size_t pins_size;
    char *mix; /* what the loader's cursor counts from, if it is a mix; a resume changes it */
};

/* Keeps the first "opened" message, and checks each later one against it. */
int opened_source_take(struct opened_source *source, const struct message *message, tfrd_error *error);
void opened_source_deinit(struct opened_source *source);
