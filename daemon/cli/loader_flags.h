/* For the commands that are clients: a loader from the command line, opened with a progress bar. */
#pragma once

#include "cli/command.h"

#define LOADER_FLAGS_HELP                                                                                              \
    "  --weights W,W  mixes the sources, with one weight for each\n"                                                   \
    "  --indices I,I  only the records of these @index values\n"                                                       \
    "  --feature, --batch-size\n"                                                                                      \
    "                 are -f and -b in full\n"                                                                         \
    "  --index, --split, --where (once for each condition), --packing, --bucket-by, --epoch-size,\n"                   \
    "  --last-batch, --rank, --world-size, --nodes, --replicas,\n"                                                     \
    "  --shuffle, --seed, --shuffle-buffer, --on-error, --cache, --prefetch, --address, --key-file, --timeout\n"       \
    "                 each takes a value, as the loader's option of that name does\n"

/* The one flag of the command's own. It takes a value. */
struct own_flag {
    const char *name;
    char letter;       /* or 0 */
    const char *value; /* out: the last that was given, or as it was */
};

/* Reads the sources, -f NAME=EXPR, and the loader's options as --their-names. */
int loader_flags_read(tfrd_options *options, const struct command *command, int argc, char **argv, struct own_flag *own,
                      tfrd_error *error);

/* Opens, and prints the warnings. On failure `loader` may still need closing. */
int loader_open_with_progress(tfrd_loader **loader, const tfrd_options *options, tfrd_error *error);
