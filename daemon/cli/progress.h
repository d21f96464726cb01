/* A progress bar on standard error, drawn only on a terminal and only once the work has proved slow. One thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *label;
    uint64_t started_ms, drawn_ms;
    bool is_terminal, is_drawn;
};

void progress_init(struct progress *progress, const char *label);

/* Counts bytes. With a `total` of 0 it shows the count alone. */
void progress_update(struct progress *progress, uint64_t done, uint64_t total);

/* Wipes the bar, before other output or at the end. */
void progress_clear(struct progress *progress);
