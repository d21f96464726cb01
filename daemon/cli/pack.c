#include "pack/pack.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/io.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/recipe.h"
#include "proto/quantity.h"

enum {
    FIELD = FIELD_RANGE + 1,
    TYPE = FIELD_TYPE + 1,
    CONSTANT = FIELD_CONSTANT + 1,
    FORMAT = 256,
    SHARDS,
    SHARD_SIZE,
    COMPRESS,
    FORCE,
    HEADER,
    NO_HEADER,
    SKIP_ROWS,
    DELIMITER,
    DECIMAL,
    DEFAULT,
    NA,
    ENCODING,
    RECORD_BYTES,
    HEADER_BYTES,
    FOOTER_BYTES,
    SKIP_DAMAGED,
};

static const struct option options[] = {
    {"output", required_argument, NULL, 'o'},
    {"format", required_argument, NULL, FORMAT},
    {"shards", required_argument, NULL, SHARDS},
    {"shard-size", required_argument, NULL, SHARD_SIZE},
    {"compress", required_argument, NULL, COMPRESS},
    {"force", no_argument, NULL, FORCE},
    {"field", required_argument, NULL, FIELD},
    {"type", required_argument, NULL, TYPE},
    {"const", required_argument, NULL, CONSTANT},
    {"header", no_argument, NULL, HEADER},
    {"no-header", no_argument, NULL, NO_HEADER},
    {"skip-rows", required_argument, NULL, SKIP_ROWS},
    {"delimiter", required_argument, NULL, DELIMITER},
    {"decimal", required_argument, NULL, DECIMAL},
    {"default", required_argument, NULL, DEFAULT},
    {"na", required_argument, NULL, NA},
    {"encoding", required_argument, NULL, ENCODING},
    {"record-bytes", required_argument, NULL, RECORD_BYTES},
    {"header-bytes", required_argument, NULL, HEADER_BYTES},
    {"footer-bytes", required_argument, NULL, FOOTER_BYTES},
    {"skip-damaged", no_argument, NULL, SKIP_DAMAGED},
    {0},
};

static int refuse_value(int option, const char *wanted, tfrd_error *error)
{
    const struct option *found = options;
    while (found->val != option)
        found++;
    return error_set(error, TFRD_ERROR_USAGE, "--%s takes %s, not \"%s\"", found->name, wanted, optarg);
}

static int read_count(int option, uint64_t low, uint64_t high, uint64_t *count, tfrd_error *error)
{
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a whole number from %" PRIu64 " to %" PRIu64, low, high);
    return quantity_parse_count(optarg, count) && *count >= low && *count <= high ? TFRD_OK
                                                                                  : refuse_value(option, wanted, error);
}

static int read_choice(struct pack_settings *settings, int option, tfrd_error *error)
{
    static const char *const compressions[] = {"none", "gzip", "zlib"};
    if (option == DECIMAL) {
        settings->decimal = optarg[0];
        return strcmp(optarg, ".") == 0 || strcmp(optarg, ",") == 0 ? TFRD_OK : refuse_value(option, ". or ,", error);
    }
    if (option == DELIMITER) {
        bool is_tab = strcmp(optarg, "tab") == 0 || strcmp(optarg, "\\t") == 0;
        settings->delimiter = (char)(is_tab ? '\t' : optarg[0]);
        return is_tab || (strlen(optarg) == 1 && !strchr("\"\r\n", optarg[0]))
                   ? TFRD_OK
                   : refuse_value(option, "one character, or tab", error);
    }
    for (int i = 0; i < (int)ARRAY_SIZE(compressions); i++) {
        if (strcasecmp(optarg, compressions[i]) == 0)
            return settings->output.compression = i, TFRD_OK;
    }
    return refuse_value(option, "gzip, zlib or none", error);
}

static int read_option(struct pack_settings *settings, struct field *fields, int option, tfrd_error *error)
{
    switch (option) {
    case FIELD:
    case TYPE:
    case CONSTANT:
        return field_parse(&fields[settings->field_count++], option - 1, optarg, error);
    case DECIMAL:
    case DELIMITER:
    case COMPRESS:
        return read_choice(settings, option, error);
    case SHARDS:
        return read_count(option, 1, OUTPUT_MAX_DEALT, &settings->output.shards, error);
    case SHARD_SIZE:
        return quantity_parse_size(optarg, &settings->output.shard_bytes) && settings->output.shard_bytes
                   ? TFRD_OK
                   : refuse_value(option, "a size, as in 1GiB", error);
    case SKIP_ROWS:
        return read_count(option, 0, INT32_MAX, (uint64_t *)&settings->skip_rows, error);
    case RECORD_BYTES:
        return read_count(option, 1, GiB, &settings->record_bytes, error);
    case HEADER_BYTES:
    case FOOTER_BYTES:
        return read_count(option, 0, GiB, option == HEADER_BYTES ? &settings->header_bytes : &settings->footer_bytes,
                          error);
    case HEADER:
    case NO_HEADER:
        settings->header = option == HEADER;
        return TFRD_OK;
    case FORCE:
    case SKIP_DAMAGED:
        *(option == FORCE ? &settings->output.force : &settings->skips_damage) = true;
        return TFRD_OK;
    default:
        *(option == 'o'       ? &settings->output.path
          : option == FORMAT  ? &settings->format
          : option == DEFAULT ? &settings->fallback
          : option == NA      ? &settings->missing
                              : &settings->encoding) = optarg;
        return TFRD_OK;
    }
}

static void on_progress(void *progress, uint64_t done, uint64_t total)
{
    progress_update(progress, done, total);
}

static void on_note(void *progress, const char *text)
{
    progress_clear(progress);
    fprintf(stderr, "tfrd: %s\n", text);
}

/* Makes the index, and prints the call that reads the result. */
static int announce(const struct packer *packer, bool is_quiet, tfrd_error *error)
{
    const struct shard_set *set = &packer->output;
    size_t count = set->paths.size / sizeof(char *);
    char *source = set->is_single ? strdup(set->settings.path) : io_format("%s@%zu", set->settings.path, count);
    struct shards shards;
    struct summary summary = {0};
    struct recipe recipe = {&source,
                            1,
                            &summary,
                            &shards.limits,
                            (const struct plan_feature *)packer->hints.data,
                            packer->hints.size / sizeof(struct plan_feature)};
    struct buffer call = {0};
    if (!is_quiet)
        printf("wrote %" PRIu64 " records to %zu shard%s (%s)\n", set->records, count, count == 1 ? "" : "s",
               quantity_size(set->bytes).text);
    int code = shards_init(&shards, (char *const *)set->paths.data, count, error);
    if (!code && !(code = shards_index(&shards, false, error)) && !is_quiet &&
        !(code = shards_summarise(&shards, &summary, error)))
        code = source && recipe_write(&recipe, &call) ? TFRD_OK : error_memory(error);
    if (!code && !is_quiet)
        printf("\n%s\n", call.data);
    buffer_deinit(&call);
    schema_deinit(&summary.schema);
    shards_deinit(&shards);
    free(source);
    return code;
}

/* tfrd.Writer is told on standard output when it may start, and the code and message of a failure. */
static int pack(const struct pack_settings *settings, struct progress *progress, tfrd_error *error)
{
    bool serves_writer = settings->format && strcmp(settings->format, "rows") == 0;
    struct packer packer;
    int code = packer_init(&packer, settings, error);
    if (!code && serves_writer && puts("0") >= 0)
        fflush(stdout);
    code = code ? code : packer_run(&packer, error);
    progress_clear(progress);
    if (!code && announce(&packer, serves_writer, error))
        fprintf(stderr, "tfrd: warning: the shards are whole, but have no index: %s\n", error->message);
    if (code && serves_writer)
        printf("%d\n%s", code, error->message);
    packer_deinit(&packer);
    return code;
}

static int run(int argc, char **argv)
{
    struct progress progress;
    struct field *fields = calloc((size_t)argc, sizeof *fields);
    struct pack_settings settings = {.output = {.shard_bytes = 256 * MiB, .compression = -1},
                                     .fields = fields,
                                     .header = -1,
                                     .skip_rows = -1,
                                     .on_progress = on_progress,
                                     .on_note = on_note,
                                     .context = &progress};
    tfrd_error error;
    int code = fields ? TFRD_OK : error_memory(&error);
    for (int option; !code && (option = command_option(&command_pack, argc, argv, "o:", options)) != OPTION_END;)
        code = read_option(&settings, fields, option, &error);
    if (!code && (optind == argc || !settings.output.path))
        code =
            error_set(&error, TFRD_ERROR_USAGE, "name the input, and the output with -o OUT\n  see `tfrd pack --help`");
    for (size_t i = 0; !code && i < settings.field_count * settings.field_count; i++) {
        const struct field *a = &fields[i / settings.field_count], *b = &fields[i % settings.field_count];
        if (a < b && strcmp(a->name, b->name) == 0 && (a->kind == FIELD_TYPE) == (b->kind == FIELD_TYPE))
            code = error_set(&error, TFRD_ERROR_USAGE, "\"%s\" is named twice", a->name);
    }
    if (settings.format && strcmp(settings.format, "tsv") == 0 && !settings.delimiter)
        settings.delimiter = '\t';
    settings.inputs = argv + optind;
    settings.input_count = (size_t)(argc - optind);
    progress_init(&progress, "packing");
    code = code ? code : pack(&settings, &progress, &error);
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
    "An INPUT may be gzipped, or - for standard input. Nothing appears under OUT until all of it is written.\n\n"
    "Output:\n"
    "  -o OUT             one file if it ends in .tfrecord[s][.gz], else a prefix: OUT-00000-of-00008.tfrecord\n"
    "  --shards N         deal the records over N shards in turn\n"
    "  --shard-size SIZE  or else start a new shard at this size (default: 256MiB)\n"
    "  --compress HOW     gzip, zlib or none\n"
    "  --force            replace an earlier output of this name\n"
    "Features:\n"
    "  --field NAME=RANGE:dtype[:raw][:big]\n"
    "                     take only these columns (by name, or from 0) or bytes. RANGE is A, A..B, A.. or ..B, and\n"
    "                     both ends count. raw stores the numbers as one byte string; big reads big-endian bytes\n"
    "  --field NAME=@index   the record's number\n"
    "  --const NAME=VALUE    the same value in every record\n"
    "  --type COLUMN=dtype   int64, float32 or bytes, in place of the inferred type\n"
    "Tables (each is worked out if it is left out):\n"
    "  --header, --no-header, --skip-rows N, --delimiter CHAR, --decimal CHAR, --encoding NAME\n"
    "  --default VALUE    for empty and NA cells, which otherwise leave their key out of the record\n"
    "  --na LIST          what means missing, with commas between (default: NA, N/A, NaN, NULL, None and the like)\n"
    "Other input:\n"
    "  --record-bytes N, --header-bytes N, --footer-bytes N    records of one length, and what surrounds them\n"
    "  --skip-damaged     leave out damaged TFRecords, and image files that are not JPEG or PNG\n"
    "  --format NAME      csv, tsv, jsonl, binary or tfrecord, in place of telling by the content\n",
    run,
};
