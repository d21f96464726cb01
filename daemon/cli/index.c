#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/command.h"
#include "cli/shards.h"
#include "shard/publish.h"

static int store_one(void *context, size_t shard, atomic_uint_least64_t *progress, tfrd_error *error)
{
    const struct publication *publication = context;
    *progress += publication->files[shard].identity.size;
    return publish_shard(publication, shard, error);
}

static int index_and_store(struct shards *shards, const char *place, tfrd_error *error)
{
    struct publication publication = {shards->source.files, shards->source.count};
    publication.request = (struct index_request){.cache_folder = shards->cache_folder, .limits = shards->limits};
    char *folder = NULL;
    int code = place ? source_locate(&shards->request, place, &publication.storage, &folder, error) : TFRD_OK;
    publication.folder = folder;
    if (!code)
        code = publish_probe(&publication, error);
    if (!code)
        code = shards_index(shards, true, error);
    publication.indexes = shards->indexes;
    publication.entries = calloc(publication.count, sizeof *publication.entries);
    if (!code && !publication.entries)
        code = error_memory(error);
    if (!code)
        code = shards_each(shards, "storing", store_one, &publication, error);
    if (!code)
        code = publish_finish(&publication, error);
    free(publication.entries);
    free(folder);
    storage_unref(publication.storage);
    return code;
}

static int report(const struct shards *shards, bool is_stored, tfrd_error *error)
{
    struct summary summary;
    int code = shards_summarise(shards, &summary, error);
    schema_deinit(&summary.schema);
    if (code)
        return code;
    if (summary.unsaved && !is_stored)
        return error_set(
            error, TFRD_ERROR_ACCESS,
            "the index cannot be saved in %s\n  set XDG_CACHE_HOME to a folder that can be written, or use --beside",
            shards->cache_folder ? shards->cache_folder : "the cache");
    printf("indexed %" PRIu64 " records in %zu shard%s, of which %zu needed a scan\n", summary.records,
           shards->source.count, shards->source.count == 1 ? "" : "s", summary.scanned);
    if (summary.skipped)
        fprintf(stderr, "tfrd: warning: %" PRIu64 " more are damaged, which `tfrd verify` lists\n", summary.skipped);
    return TFRD_OK;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"beside", no_argument, NULL, 'b'}, {"index", required_argument, NULL, 'i'}, {0}};
    bool stores = false;
    const char *place = NULL;
    for (int option; (option = command_option(&command_index, argc, argv, "", options)) != OPTION_END;) {
        stores = true;
        if (option == 'i')
            place = optarg;
    }
    if (optind == argc)
        return command_misuse(&command_index, "name a source");

    struct shards shards;
    tfrd_error error;
    struct shards_options wanted = {.index_place = place, .stores_index = true, .takes_all_sets = true};
    int code = shards_init_with(&shards, argv + optind, (size_t)(argc - optind), wanted, &error);
    if (!code)
        code = stores ? index_and_store(&shards, place, &error) : shards_index(&shards, false, &error);
    if (!code)
        code = report(&shards, stores, &error);
    shards_deinit(&shards);
    return code ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_index = {
    "index",
    "scan a dataset ahead of its first loader",
    "usage: tfrd index SOURCE... [--beside] [--index FOLDER_OR_URL]\n\n"
    "Does the one scan that a loader would otherwise wait for, and saves the result under "
    "$XDG_CACHE_HOME/tfrd.\n\n" SOURCE_HELP
    "  --beside also store the index in hidden files next to the shards, for other users and machines\n"
    "  --index  store it there instead, for shards that are read-only; a loader's option index names that place\n",
    run,
};
