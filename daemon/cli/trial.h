/* For the commands that are clients: a loader from the command line, opened with a progress bar. */
#pragma once

#include "cli/command.h"

enum { TRIAL_ADDRESS = 7 };

/* Takes -f NAME=EXPR, and each option of a loader as --its-name. */
#define TRIAL_OPTIONS                                                                                                  \
    {"feature", required_argument, NULL, 'f'}, {"batch-size", required_argument, NULL, 'b'},                           \
        {"shuffle", required_argument, NULL, 1}, {"seed", required_argument, NULL, 2},                                 \
        {"shuffle-buffer", required_argument, NULL, 3}, {"on-error", required_argument, NULL, 4},                      \
        {"cache", required_argument, NULL, 5}, {"prefetch", required_argument, NULL, 6},                               \
        {"address", required_argument, NULL, TRIAL_ADDRESS}, {"key-file", required_argument, NULL, 8},                 \
    {                                                                                                                  \
        "timeout", required_argument, NULL, 9                                                                          \
    }

#define TRIAL_HELP                                                                                                     \
    "  --shuffle, --seed, --shuffle-buffer, --on-error, --cache, --prefetch, --address, --key-file, --timeout\n"       \
    "                 each takes a value, as the loader's option of that name does\n"

/* Applies one of those. */
int trial_option(tfrd_options *options, int option, char *value, tfrd_error *error);

/* Adds the sources, opens, and prints the warnings. On failure `loader` may still need closing. */
int trial_open(tfrd_loader **loader, tfrd_options *options, char *const *sources, int count, tfrd_error *error);
