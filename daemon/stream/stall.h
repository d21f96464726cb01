/* What holds up a stream, in words; and noticing when that is a file whose reads do not return.
 *
 * Time is counted in beats, ten to the second, so that a daemon which was itself suspended blames no file. */
#pragma once

#include "memory/account.h"

#define BEATS_A_SECOND 10
#define BEAT_MS (1000 / BEATS_A_SECOND)

struct stall_watch {
    uint64_t progress, beats; /* as last seen, and for how long it has stood */
};

/* Whether it waits for memory or a file. */
bool stall_is_waiting(const struct account *account);

/* Returns the beats for which neither the stream's `progress` nor the device that it waits for has moved. */
uint64_t stall_watch_beat(struct stall_watch *watch, struct account *account, uint64_t progress);

/* Whether a read that has stood for so long counts as stalled, and if so fills the error. It never does on a storage
 * that retries, and gives up, by itself. */
bool stall_report(const struct account *account, uint64_t beats, tfrd_error *error);

/* Writes what the account waits for, and returns stall_is_waiting. */
bool stall_describe(const struct account *account, char *text, size_t size);
