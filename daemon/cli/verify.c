#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/command.h"
#include "cli/shards.h"

#define HELD_BYTES (64 * KiB) /* of one shard's findings, which are printed in shard order unless there are more */

struct verification {
    const struct shards *shards;
    struct buffer *findings; /* for each shard */
    atomic_uint_least64_t good, damaged, unreadable;
};

static void print_findings(struct buffer *findings)
{
    if (findings->size)
        fwrite(findings->data, 1, findings->size, stdout);
    buffer_deinit(findings);
}

static int walk_shard(struct verification *verification, size_t shard, struct walk *walk,
                      atomic_uint_least64_t *progress, tfrd_error *error)
{
    struct buffer *findings = &verification->findings[shard];
    uint64_t good = 0, reported = 0;
    int code;
    for (struct walk_item item; !(code = walk_next(walk, &item, error)) && item.kind != WALK_END;) {
        if (walk->input.consumed != reported)
            *progress += walk->input.consumed - reported;
        reported = walk->input.consumed;
        good += item.kind == WALK_RECORD;
        if (item.kind == WALK_RECORD)
            continue;
        verification->damaged++;
        buffer_printf(findings, "%s: record %" PRIu64 " at byte %" PRIu64 ": %.*s\n", walk->path, item.number,
                      item.offset, (int)strcspn(item.damage->reason, "\n"), item.damage->reason);
        if (findings->size > HELD_BYTES)
            print_findings(findings);
    }
    verification->good += good;
    return code;
}

/* A shard that cannot be read is a finding too, and the others are still read. */
static int verify_shard(void *context, size_t shard, atomic_uint_least64_t *progress, tfrd_error *error)
{
    struct verification *verification = context;
    const struct shard_file *file = &verification->shards->source.files[shard];
    struct walk walk;
    int code = walk_open(&walk, &(struct walk_request){file, &verification->shards->limits, INPUT_RECORDS}, error);
    if (!code) {
        code = walk_shard(verification, shard, &walk, progress, error);
        walk_deinit(&walk);
    }
    if (code) {
        verification->unreadable++;
        buffer_printf(&verification->findings[shard], "%s\n", error->message);
    }
    return TFRD_OK;
}

static int run(int argc, char **argv)
{
    command_option(&command_verify, argc, argv, "", (const struct option[]){{0}});
    if (optind == argc)
        return command_misuse(&command_verify, "name a source");
    struct shards shards;
    struct verification verification = {&shards};
    tfrd_error error;
    int code = shards_init(&shards, argv + optind, (size_t)(argc - optind), &error);
    if (!code && !(verification.findings = calloc(shards.source.count, sizeof *verification.findings)))
        code = error_memory(&error);
    if (!code) {
        shards_each(&shards, "verifying", verify_shard, &verification, &error);
        for (size_t i = 0; i < shards.source.count; i++)
            print_findings(&verification.findings[i]);
        printf("%" PRIu64 " good and %" PRIu64 " damaged records in %zu shard%s", (uint64_t)verification.good,
               (uint64_t)verification.damaged, shards.source.count, shards.source.count == 1 ? "" : "s");
        printf(verification.unreadable ? ", of which %" PRIu64 " could not be read to the end\n" : "\n",
               (uint64_t)verification.unreadable);
    }
    free(verification.findings);
    shards_deinit(&shards);
    return code ? command_fail(&error) : verification.damaged || verification.unreadable ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command command_verify = {
    "verify",
    "read everything afresh, and list every damaged record",
    "usage: tfrd verify SOURCE...\n\n"
    "Checks both CRCs of every record, and each compressed stream, without using any index. Prints a line for each\n"
    "damaged record: its file, its number from 0, and its offset once inflated. Exits with 1 if there is "
    "any.\n\n" SOURCE_HELP,
    run,
};
