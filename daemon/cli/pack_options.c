#include "cli/pack_options.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "cli/command.h"
#include "pack/cells.h"
#include "proto/quantity.h"

#define MAX_FOOTER_LINES 1000

enum pack_option {
    OUTPUT = 'o',
    FORMAT = 256,
    SHARDS,
    SHARD_SIZE,
    PART,
    COMPRESS,
    FORCE,
    FIELD,
    TYPE,
    CONSTANT,
    HEADER,
    NO_HEADER,
    SKIP_ROWS,
    SKIP_FOOTER,
    SHORT_ROWS,
    KEEP_EMPTY_ROWS,
    KEEP_SPACES,
    DELIMITER,
    DECIMAL,
    QUOTE,
    ESCAPE,
    COMMENT,
    DEFAULT,
    NA,
    ENCODING,
    RECORD_BYTES,
    HEADER_BYTES,
    FOOTER_BYTES,
    CLASSES,
    SKIP_DAMAGED,
    SPLIT,
    WHERE,
    INDEX,
};

static const struct option options[] = {
    {"output", required_argument, NULL, OUTPUT},
    {"format", required_argument, NULL, FORMAT},
    {"shards", required_argument, NULL, SHARDS},
    {"shard-size", required_argument, NULL, SHARD_SIZE},
    {"part", required_argument, NULL, PART},
    {"compress", required_argument, NULL, COMPRESS},
    {"force", no_argument, NULL, FORCE},
    {"field", required_argument, NULL, FIELD},
    {"type", required_argument, NULL, TYPE},
    {"const", required_argument, NULL, CONSTANT},
    {"header", no_argument, NULL, HEADER},
    {"no-header", no_argument, NULL, NO_HEADER},
    {"skip-rows", required_argument, NULL, SKIP_ROWS},
    {"skip-footer", required_argument, NULL, SKIP_FOOTER},
    {"short-rows", no_argument, NULL, SHORT_ROWS},
    {"keep-empty-rows", no_argument, NULL, KEEP_EMPTY_ROWS},
    {"keep-spaces", no_argument, NULL, KEEP_SPACES},
    {"delimiter", required_argument, NULL, DELIMITER},
    {"decimal", required_argument, NULL, DECIMAL},
    {"quote", required_argument, NULL, QUOTE},
    {"escape", required_argument, NULL, ESCAPE},
    {"comment", required_argument, NULL, COMMENT},
    {"default", required_argument, NULL, DEFAULT},
    {"na", required_argument, NULL, NA},
    {"encoding", required_argument, NULL, ENCODING},
    {"record-bytes", required_argument, NULL, RECORD_BYTES},
    {"header-bytes", required_argument, NULL, HEADER_BYTES},
    {"footer-bytes", required_argument, NULL, FOOTER_BYTES},
    {"classes", required_argument, NULL, CLASSES},
    {"skip-damaged", no_argument, NULL, SKIP_DAMAGED},
    {"split", required_argument, NULL, SPLIT},
    {"where", required_argument, NULL, WHERE},
    {"index", required_argument, NULL, INDEX},
    {0},
};

/* One option, as getopt has just given it. */
struct argument {
    enum pack_option option;
    char *value;
    tfrd_error *error;
};

static int refuse_value(const struct argument *argument, const char *wanted)
{
    const struct option *found = options;
    while (found->val != (int)argument->option)
        found++;
    return error_set(argument->error, TFRD_ERROR_USAGE, "--%s takes %s, not \"%s\"", found->name, wanted,
                     argument->value);
}

static int read_count(const struct argument *argument, uint64_t low, uint64_t high, uint64_t *count)
{
    if (quantity_parse_count(argument->value, count) && *count >= low && *count <= high)
        return TFRD_OK;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a whole number from %" PRIu64 " to %" PRIu64, low, high);
    return refuse_value(argument, wanted);
}

static int read_part(const struct argument *argument, struct output_settings *output)
{
    char number[24];
    size_t size = strcspn(argument->value, "/");
    snprintf(number, sizeof number, "%.*s", (int)size, argument->value);
    if (argument->value[size] && quantity_parse_count(number, &output->part) &&
        quantity_parse_count(argument->value + size + 1, &output->part_count) && output->part < output->part_count &&
        output->part_count <= OUTPUT_MAX_PARTS)
        return TFRD_OK;
    return refuse_value(argument, "I/N, with I from 0 to N - 1 and N below 100000");
}

static int read_compression(const struct argument *argument, struct output_settings *output)
{
    static const char *const names[] = {
        [COMPRESSION_NONE] = "none", [COMPRESSION_GZIP] = "gzip", [COMPRESSION_ZLIB] = "zlib"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (strcasecmp(argument->value, names[i]) == 0) {
            output->compression = (int)i;
            return TFRD_OK;
        }
    }
    return refuse_value(argument, "gzip, zlib or none");
}

static int read_delimiter(const struct argument *argument, struct table_settings *table)
{
    const char *value = argument->value;
    table->delimiter = strcmp(value, "tab") == 0 || strcmp(value, "\\t") == 0 ? "\t" : value;
    if (!*value || strlen(value) > CELLS_MAX_DELIMITER || strpbrk(value, "\"\r\n"))
        return refuse_value(argument, "one character or a few, or tab");
    return TFRD_OK;
}

static int read_character(const struct argument *argument, const char *allowed, const char *wanted, char *character)
{
    *character = argument->value[0];
    if (strlen(argument->value) != 1 || !strchr(allowed, *character))
        return refuse_value(argument, wanted);
    return TFRD_OK;
}

static int read_table_option(const struct argument *argument, struct table_settings *table)
{
    switch (argument->option) {
    case HEADER:
        table->header = HEADER_PRESENT;
        return TFRD_OK;
    case NO_HEADER:
        table->header = HEADER_ABSENT;
        return TFRD_OK;
    case SKIP_ROWS:
        return read_count(argument, 0, INT32_MAX, (uint64_t *)&table->skip_rows);
    case SKIP_FOOTER:
        return read_count(argument, 0, MAX_FOOTER_LINES, &table->skip_footer);
    case SHORT_ROWS:
        table->allows_short_rows = true;
        return TFRD_OK;
    case KEEP_EMPTY_ROWS:
        table->keeps_empty_rows = true;
        return TFRD_OK;
    case KEEP_SPACES:
        table->keeps_spaces = true;
        return TFRD_OK;
    case DELIMITER:
        return read_delimiter(argument, table);
    case DECIMAL:
        return read_character(argument, ".,", ". or ,", &table->decimal);
    case QUOTE:
        table->quoting = strcasecmp(argument->value, "none") == 0 ? QUOTING_NONE : QUOTING_GIVEN;
        if (table->quoting == QUOTING_NONE)
            return TFRD_OK;
        return read_character(argument, "\"'`|~^", "\", ', `, |, ~, ^ or none", &table->quote);
    case ESCAPE:
        return read_character(argument, "\\^~", "\\, ^ or ~", &table->escape);
    case COMMENT:
        table->comment = argument->value;
        return *table->comment ? TFRD_OK : refuse_value(argument, "what such a line starts with, as in '#'");
    case DEFAULT:
        table->fallback = argument->value;
        return TFRD_OK;
    case NA:
        table->missing = argument->value;
        return TFRD_OK;
    default:
        return error_set(argument->error, TFRD_ERROR_USAGE, "an option is listed but not read");
    }
}

static int add_field(const struct argument *argument, enum field_kind kind, struct pack_settings *settings,
                     struct field *fields)
{
    struct field *field = &fields[settings->field_count++];
    int code = field_parse(field, kind, argument->value, argument->error);
    for (const struct field *other = fields; !code && other < field; other++) {
        if (strcmp(other->name, field->name) == 0 && (other->kind == FIELD_TYPE) == (field->kind == FIELD_TYPE))
            code = error_set(argument->error, TFRD_ERROR_USAGE, "\"%s\" is named twice", field->name);
    }
    return code;
}

static int read_option(const struct argument *argument, struct pack_settings *settings, struct field *fields)
{
    struct output_settings *output = &settings->output;
    switch (argument->option) {
    case OUTPUT:
        output->path = argument->value;
        return TFRD_OK;
    case SHARDS:
        return read_count(argument, 1, OUTPUT_MAX_DEALT, &output->shards);
    case SHARD_SIZE:
        if (!quantity_parse_size(argument->value, &output->shard_bytes) || !output->shard_bytes)
            return refuse_value(argument, "a size, as in 1GiB");
        return TFRD_OK;
    case PART:
        return read_part(argument, output);
    case COMPRESS:
        return read_compression(argument, output);
    case FORCE:
        output->force = true;
        return TFRD_OK;
    case FIELD:
        return add_field(argument, FIELD_RANGE, settings, fields);
    case TYPE:
        return add_field(argument, FIELD_TYPE, settings, fields);
    case CONSTANT:
        return add_field(argument, FIELD_CONSTANT, settings, fields);
    case FORMAT:
        settings->format = argument->value;
        return TFRD_OK;
    case ENCODING:
        settings->encoding = argument->value;
        return TFRD_OK;
    case RECORD_BYTES:
        return read_count(argument, 1, GiB, &settings->record_bytes);
    case HEADER_BYTES:
        return read_count(argument, 0, GiB, &settings->header_bytes);
    case FOOTER_BYTES:
        return read_count(argument, 0, GiB, &settings->footer_bytes);
    case SPLIT:
        settings->choice.split = argument->value;
        return TFRD_OK;
    case WHERE:
        return choice_flags_add_where(&settings->choice, argument->value, argument->error);
    case INDEX:
        settings->index_place = argument->value;
        return TFRD_OK;
    case CLASSES:
        settings->classes = argument->value;
        return TFRD_OK;
    case SKIP_DAMAGED:
        settings->skips_damage = true;
        return TFRD_OK;
    default:
        return read_table_option(argument, &settings->table);
    }
}

int pack_options_read(struct pack_settings *settings, struct field *fields, int argc, char **argv, tfrd_error *error)
{
    *settings = (struct pack_settings){
        .output = {.shard_bytes = 256 * MiB, .compression = -1},
        .fields = fields,
        .table = {.skip_rows = -1, .quote = '"'},
    };
    for (;;) {
        int option = command_option(&command_pack, argc, argv, "o:", options);
        if (option == OPTION_END)
            break;
        int code = read_option(&(struct argument){(enum pack_option)option, optarg, error}, settings, fields);
        if (code)
            return code;
    }
    if (optind == argc || !settings->output.path)
        return error_set(error, TFRD_ERROR_USAGE,
                         "name the input, and the output with -o OUT\n  see `tfrd pack --help`");
    if (settings->format && strcmp(settings->format, "tsv") == 0 && !settings->table.delimiter)
        settings->table.delimiter = "\t";
    settings->inputs = argv + optind;
    settings->input_count = (size_t)(argc - optind);
    return TFRD_OK;
}
