#include "pack/pack.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/io.h"
#include "cli/command.h"
#include "cli/pack_options.h"
#include "cli/progress.h"
#include "cli/recipe.h"
#include "proto/quantity.h"

static void on_progress(void *progress, uint64_t done, uint64_t total)
{
    progress_update(progress, done, total);
}

static void on_note(void *progress, const char *text)
{
    progress_clear(progress);
    fprintf(stderr, "tfrd: %s\n", text);
}

static int print_call(const struct packer *packer, const struct shards *shards, tfrd_error *error)
{
    const struct shard_set *set = &packer->output;
    char *source = set->is_single ? strdup(set->settings.path)
                                  : io_format("%s@%zu", set->settings.path, set->paths.size / sizeof(char *));
    struct summary summary = {0};
    struct recipe recipe = {
        .sources = &source,
        .source_count = 1,
        .summary = &summary,
        .limits = &shards->limits,
        .hints = (const struct plan_feature *)packer->hints.data,
        .hint_count = packer->hints.size / sizeof(struct plan_feature),
    };
    struct buffer call = {0};
    int code = shards_summarise(shards, &summary, error);
    if (!code && !(source && recipe_write(&recipe, &call)))
        code = error_memory(error);
    if (!code)
        printf("\n%s\n", call.data);
    buffer_deinit(&call);
    schema_deinit(&summary.schema);
    free(source);
    return code;
}

/* Makes the index, and prints the call that reads the result. */
static int announce(const struct packer *packer, bool is_quiet, tfrd_error *error)
{
    const struct shard_set *set = &packer->output;
    size_t count = set->paths.size / sizeof(char *);
    if (!is_quiet)
        printf("wrote %" PRIu64 " records to %zu shard%s (%s)\n", set->records, count, count == 1 ? "" : "s",
               quantity_size(set->bytes).text);
    struct shards shards;
    int code = shards_init(&shards, (char *const *)set->paths.data, count, error);
    if (!code)
        code = shards_index(&shards, false, error);
    if (!code && !is_quiet && !set->settings.part_count)
        code = print_call(packer, &shards, error);
    shards_deinit(&shards);
    return code;
}

/* tfrd.Writer is told on standard output when it may start, and the code and message of a failure. */
static int pack(const struct pack_settings *settings, struct progress *progress, tfrd_error *error)
{
    bool serves_writer = pack_serves_writer(settings);
    struct packer packer;
    int code = packer_init(&packer, settings, error);
    if (!code && serves_writer && puts("0") >= 0)
        fflush(stdout);
    if (!code)
        code = pack_run(&packer, error);
    progress_clear(progress);
    if (!code && announce(&packer, serves_writer, error))
        fprintf(stderr, "tfrd: warning: the shards are whole, but have no index: %s\n", error->message);
    if (code && serves_writer)
        printf("%d\n%s", code, error->message);
    packer_deinit(&packer);
    return code;
}

static int pack_chosen(struct pack_settings *settings, struct progress *progress, tfrd_error *error)
{
    struct shards shards;
    struct shards_options options = {
        .index_place = settings->index_place, .choice = &settings->choice, .skips_damage = settings->skips_damage};
    int code = shards_init_with(&shards, settings->inputs, settings->input_count, options, error);
    settings->chosen = &shards.chosen;
    if (code == TFRD_ERROR_DATA || code == TFRD_ERROR_NOT_FOUND)
        error_append(error,
                     "\n  --split and --where choose among TFRecord shards, so pack any other input whole first");
    if (!code)
        code = pack(settings, progress, error);
    settings->chosen = NULL;
    shards_deinit(&shards);
    return code;
}

static int run(int argc, char **argv)
{
    struct pack_settings settings;
    struct progress progress;
    tfrd_error error;
    struct field *fields = calloc((size_t)argc, sizeof *fields);
    int code = fields ? pack_options_read(&settings, fields, argc, argv, &error) : error_memory(&error);
    if (!code) {
        progress_init(&progress, "packing");
        settings.on_progress = on_progress;
        settings.on_note = on_note;
        settings.context = &progress;
        if (choice_flags_are_given(&settings.choice))
            code = pack_chosen(&settings, &progress, &error);
        else
            code = pack(&settings, &progress, &error);
    }
    free(fields);
    return code ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_pack = {
    "pack",
    "turn CSV, JSON Lines, arrays, images or binary records into shards",
    "usage: tfrd pack INPUT... -o OUT [OPTION...]\n\n"
    "  tfrd pack table.csv -o out/table                  a feature a column; also TSV and JSON Lines\n"
    "  tfrd pack in.csv -o out/train --field image=2..:float32:raw --field label=@index --const height=64\n"
    "  tfrd pack *.bin -o out/cifar --record-bytes 3073 --field label=0:uint8 --field image=1..:uint8:raw\n"
    "  tfrd pack image=images-idx3-ubyte.gz label=labels.npy -o out/mnist     IDX or .npy, row by row\n"
    "  tfrd pack photos/ -o out/photos                   a folder a class: image, label, filename\n"
    "  tfrd pack big.tfrecord -o out/train --shards 64 --compress gzip\n\n"
    "An INPUT may be gzipped, a folder of a table's parts, or - for standard input. Nothing appears under OUT until\n"
    "all of it is written. Whatever is rounded, left out or assumed is reported, with the option that changes it.\n\n"
    "Output:\n"
    "  -o, --output OUT   one file if it ends in .tfrecord[s][.gz], else a prefix: OUT-00000-of-00008.tfrecord\n"
    "  --shards N         deal the records over N shards in turn\n"
    "  --shard-size SIZE  or else start a new shard at this size (default: 256MiB)\n"
    "  --part I/N         or else write shard I of a set of N, from 0, so that N commands make one set\n"
    "  --compress HOW     gzip, zlib or none\n"
    "  --force            replace an earlier output of this name\n"
    "Features:\n"
    "  --field NAME=RANGE:dtype[:raw][:big]\n"
    "                     take only these columns (by name, or from 0) or bytes. RANGE is A, A..B, A.. or ..B, and\n"
    "                     both ends count. raw stores the numbers as one byte string; big reads big-endian bytes\n"
    "  --field NAME=@index   the record's number\n"
    "  --const NAME=VALUE    the same value in every record\n"
    "  --type COLUMN=dtype[:raw][:list]\n"
    "                     int64, float32, float64, bool or bytes, in place of the inferred type. A type of numbers "
    "also\n"
    "                     reads amounts such as $2.50, (3) and 12%, and lists such as [1, 2] or 1 2 3\n"
    "Tables (each is worked out if it is left out):\n"
    "  --header, --no-header, --skip-rows N, --delimiter TEXT, --decimal CHAR, --encoding NAME\n"
    "Tables (each only if it is given):\n"
    "  --quote CHAR       in place of \", or none if quotes are plain text\n"
    "  --escape CHAR      makes the quote or delimiter after it plain text\n"
    "  --comment TEXT     pass over lines that start with it\n"
    "  --short-rows       take the last cells of a short row for missing\n"
    "  --keep-empty-rows  make a record of a row whose cells are all empty\n"
    "  --keep-spaces      keep the spaces round text that has no quotes\n"
    "  --skip-footer N    leave out the last N lines that are not blank\n"
    "  --default VALUE    for empty and NA cells, which otherwise leave their key out of the record\n"
    "  --na LIST          what means missing, with commas between (default: NA, N/A, NaN, NULL, None and the like)\n"
    "Other input:\n"
    "  --record-bytes N, --header-bytes N, --footer-bytes N    records of one length, and what surrounds them\n"
    "  --classes FILE     number the classes of images as this file lists them, one a line\n"
    "  --split SPLIT, --where CONDITION\n"
    "                     copy only the TFRecords that a loader chooses with these options\n"
    "  --index PLACE      for those two: the folder or URL where `tfrd index --index` stored the input's index\n"
    "  --skip-damaged     leave out damaged TFRecords, and image files of a format that tfrd does not decode\n"
    "  --format NAME      csv, tsv, jsonl, binary or tfrecord, in place of telling by the content\n",
    run,
};
