/* Measures how long the daemon has shown no life while the program waited for it. It reads no clock.
 *
 * A job can be suspended as a whole, daemon and all, and that time is no silence. So the waiter looks several times
 * within the timeout, and the time between two looks counts only up to a quarter of it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

struct silence {
    uint64_t timeout_us;
    uint64_t counted_us;
    uint64_t looked_us; /* when it was last counted */
};

static inline void silence_restart(struct silence *silence, uint64_t now_us)
{
    silence->counted_us = 0;
    silence->looked_us = now_us;
}

/* Takes a look, and says whether the timeout has run out. */
static inline bool silence_is_too_long(struct silence *silence, uint64_t now_us)
{
    silence->counted_us += MIN(now_us - silence->looked_us, silence->timeout_us / 4);
    silence->looked_us = now_us;
    return silence->counted_us >= silence->timeout_us;
}

static inline uint64_t silence_next_look_us(const struct silence *silence)
{
    uint64_t left_us = silence->timeout_us - MIN(silence->counted_us, silence->timeout_us);
    return silence->looked_us + MIN(left_us, silence->timeout_us / 8);
}
