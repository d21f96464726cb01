#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/command.h"
#include "cli/shards.h"

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"beside", no_argument, NULL, 'b'}, {0}};
    bool beside = false;
    while (command_option(&command_index, argc, argv, "", options) != OPTION_END)
        beside = true;
    if (optind == argc)
        return command_misuse(&command_index, "name a source");

    struct shards shards;
    struct summary summary = {0};
    tfrd_error error;
    int code = shards_init(&shards, argv + optind, (size_t)(argc - optind), &error);
    if (!code && !(code = shards_index(&shards, beside, &error)) &&
        !(code = shards_summarise(&shards, &summary, &error)) && summary.unsaved)
        code = error_set(
            &error, TFRD_ERROR_ACCESS,
            "the index cannot be saved in %s\n  set XDG_CACHE_HOME to a folder that can be written, or use --beside",
            shards.cache_folder ? shards.cache_folder : "the cache");
    if (!code)
        printf("indexed %" PRIu64 " records in %zu shard%s, of which %zu needed a scan\n", summary.records,
               shards.source.count, shards.source.count == 1 ? "" : "s", summary.scanned);
    if (!code && summary.skipped)
        fprintf(stderr, "tfrd: warning: %" PRIu64 " more are damaged, which `tfrd verify` lists\n", summary.skipped);
    schema_deinit(&summary.schema);
    shards_deinit(&shards);
    return code ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_index = {
    "index",
    "scan a dataset ahead of its first loader",
    "usage: tfrd index SOURCE... [--beside]\n\n"
    "Does the one scan that a loader would otherwise wait for, and saves the result under "
    "$XDG_CACHE_HOME/tfrd.\n\n" SOURCE_HELP
    "  --beside store each index as a hidden file next to its shard, for other users and machines\n",
    run,
};
