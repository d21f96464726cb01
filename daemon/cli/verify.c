#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/command.h"
#include "cli/shards.h"
#include "cli/verify_images.h"

#define HELD_BYTES (64 * KiB) /* of one shard's findings, which are printed in shard order unless there are more */

struct verification {
    const struct shards *shards;
    struct buffer *findings; /* for each shard */
    atomic_uint_least64_t good, damaged, unreadable;

    bool checks_images;
    const struct schema *schema; /* or NULL */
    atomic_uint_least64_t good_images, bad_images, mended_images;
};

static void print_findings(struct buffer *findings)
{
    if (findings->size)
        fwrite(findings->data, 1, findings->size, stdout);
    buffer_deinit(findings);
}

static void check_item(struct verification *verification, struct image_checker *checker, const char *path,
                       const struct walk_item *item, struct buffer *findings)
{
    char place[PATH_MAX + 64];
    snprintf(place, sizeof place, "%s: record %" PRIu64 " at byte %" PRIu64, path, item->number, item->offset);
    if (item->kind == WALK_RECORD) {
        image_checker_check(checker, item->payload, place, findings);
    } else {
        verification->damaged++;
        buffer_printf(findings, "%s: %.*s\n", place, (int)strcspn(item->damage->reason, "\n"), item->damage->reason);
    }
    if (findings->size > HELD_BYTES)
        print_findings(findings);
}

static int walk_shard(struct verification *verification, size_t shard, struct walk *walk,
                      atomic_uint_least64_t *progress, tfrd_error *error)
{
    struct image_checker checker = {.limits = &verification->shards->limits, .schema = verification->schema};
    uint64_t good = 0, reported = 0;
    struct walk_item item;
    int code = walk_next(walk, &item, error);
    for (; !code && item.kind != WALK_END; code = walk_next(walk, &item, error)) {
        if (walk->input.consumed != reported)
            *progress += walk->input.consumed - reported;
        reported = walk->input.consumed;
        good += item.kind == WALK_RECORD;
        if (item.kind != WALK_RECORD || verification->checks_images)
            check_item(verification, &checker, walk->path, &item, &verification->findings[shard]);
    }
    verification->good += good;
    verification->good_images += checker.good;
    verification->bad_images += checker.bad;
    verification->mended_images += checker.mended;
    image_checker_deinit(&checker);
    return code;
}

/* A shard that cannot be read is a finding too, and the others are still read. */
static int verify_shard(void *context, size_t shard, atomic_uint_least64_t *progress, tfrd_error *error)
{
    struct verification *verification = context;
    const struct shard_file *file = &verification->shards->source.files[shard];
    struct walk walk;
    int code = walk_open(
        &walk, &(struct walk_request){file, &verification->shards->limits, INPUT_RECORDS | INPUT_AFRESH}, error);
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

static void print_totals(const struct verification *verification)
{
    size_t shard_count = verification->shards->source.count;
    printf("%" PRIu64 " good and %" PRIu64 " damaged records in %zu shard%s", (uint64_t)verification->good,
           (uint64_t)verification->damaged, shard_count, shard_count == 1 ? "" : "s");
    printf(verification->unreadable ? ", of which %" PRIu64 " could not be read to the end\n" : "\n",
           (uint64_t)verification->unreadable);
    if (verification->checks_images)
        printf("%" PRIu64 " images decode, %" PRIu64 " of them only with mending, and %" PRIu64 " do not\n",
               (uint64_t)verification->good_images, (uint64_t)verification->mended_images,
               (uint64_t)verification->bad_images);
}

static int verify(struct shards *shards, struct verification *verification, tfrd_error *error)
{
    verification->findings = calloc(shards->source.count, sizeof *verification->findings);
    if (!verification->findings)
        return error_memory(error);

    /* The schema only tells which keys are meant to hold images. What keeps it from being made is found below. */
    struct summary summary = {0};
    if (verification->checks_images && !shards_index(shards, false, error) &&
        !shards_summarise(shards, &summary, error))
        verification->schema = &summary.schema;
    shards_each(shards, "verifying", verify_shard, verification, error);
    for (size_t i = 0; i < shards->source.count; i++)
        print_findings(&verification->findings[i]);
    print_totals(verification);
    verification->schema = NULL;
    schema_deinit(&summary.schema);
    free(verification->findings);
    return TFRD_OK;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"images", no_argument, NULL, 'i'}, {0}};
    struct shards shards;
    struct verification verification = {.shards = &shards};
    while (command_option(&command_verify, argc, argv, "", options) != OPTION_END)
        verification.checks_images = true;
    if (optind == argc)
        return command_misuse(&command_verify, "name a source");
    tfrd_error error;
    int code = shards_init_with(&shards, argv + optind, (size_t)(argc - optind),
                                (struct shards_options){.takes_all_sets = true}, &error);
    if (!code)
        code = verify(&shards, &verification, &error);
    shards_deinit(&shards);
    if (code)
        return command_fail(&error);
    return verification.damaged || verification.unreadable || verification.bad_images ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command command_verify = {
    "verify",
    "read everything afresh, and list every damaged record",
    "usage: tfrd verify SOURCE... [--images]\n\n"
    "Checks both CRCs of every record, and each compressed stream, without using any index. Prints a line for each\n"
    "damaged record: its file, its number from 0, and its offset once inflated. Exits with 1 if there is "
    "any.\n\n" SOURCE_HELP
    "  --images also decode every image, and list those that fail or need mending; only failures count as damage\n",
    run,
};
