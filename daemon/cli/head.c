#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "base/json.h"
#include "cli/command.h"
#include "cli/shards.h"
#include "proto/quantity.h"
#include "record/content.h"
#include "record/example.h"
#include "record/image_header.h"

#define SHOWN_BYTES 48

static bool shows_all;

static json_t *json_bytes(struct bytes string)
{
    if (content_is_text(string) && wire_is_utf8(string))
        return json_text(string);
    size_t shown = shows_all ? MIN(string.size, GiB) : MIN(string.size, SHOWN_BYTES);
    char *base64 = malloc(shown / 3 * 4 + 8);
    if (base64)
        EVP_EncodeBlock((unsigned char *)base64, string.data, (int)shown);
    json_t *object =
        json_pack("{sI ss* ss}", "bytes", (json_int_t)string.size, "content",
                  image_format_word(image_format_of(string)), shown < string.size ? "base64_start" : "base64", base64);
    free(base64);
    return object;
}

/* With the fewest digits that give the same float. JSON has no number for what is not finite. */
static json_t *json_float(const uint8_t *stored)
{
    float value;
    char text[32];
    memcpy(&value, stored, sizeof value);
    if (!isfinite(value))
        return json_string(isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
    for (int digits = 1; snprintf(text, sizeof text, "%.*g", digits, value) && strtof(text, NULL) != value;)
        digits++;
    return json_real(strtod(text, NULL));
}

/* NULL if it is malformed. */
static json_t *json_feature(struct example_value stored)
{
    struct example_feature feature;
    if (!example_feature_open(&feature, stored))
        return NULL;
    json_t *values = feature.kind == EXAMPLE_NULL ? json_null() : json_array();
    for (struct bytes run; feature.count && example_next_run(&feature, &run);) {
        struct wire wire = wire_of(run);
        if (feature.kind == EXAMPLE_BYTES)
            json_array_append_new(values, json_bytes(run));
        for (size_t at = 0; feature.kind == EXAMPLE_FLOAT && at < run.size; at += sizeof(float))
            json_array_append_new(values, json_float(run.data + at));
        for (uint64_t value; feature.kind == EXAMPLE_INT64 && wire_varint(&wire, &value);)
            json_array_append_new(values, json_integer((json_int_t)value));
    }
    json_t *result = json_incref(json_array_size(values) == 1 ? json_array_get(values, 0) : values);
    json_decref(values);
    return result;
}

static json_t *json_record(struct bytes payload)
{
    json_t *object = json_object();
    struct buffer name = {0};
    struct example example = example_of(payload);
    bool ok = true;
    for (struct example_entry entry; ok && example_next(&example, &entry);) {
        json_t *value = entry.is_list ? json_array() : json_feature(entry.value);
        for (struct example_value step; ok && entry.is_list && example_next_step(&entry.value, &step);)
            ok = json_array_append_new(value, json_feature(step)) == 0;
        name.size = 0;
        ok &= buffer_printf(&name, "%.*s%s", (int)entry.key.size, entry.key.data, entry.is_list ? "[]" : "");
        ok &= json_object_set_new(object, (char *)name.data, value) == 0;
    }
    buffer_deinit(&name);
    if (ok && !example.malformed && (json_object_size(object) || payload.size <= 2))
        return object;
    json_decref(object);
    return json_pack("{so}", "@record", json_bytes(payload));
}

static void print_record(struct bytes payload)
{
    json_t *record = json_record(payload);
    json_dumpf(record, stdout, JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(record);
}

static int print_chosen(void *context, struct bytes payload, tfrd_error *error)
{
    (void)error;
    uint64_t *left = context;
    print_record(payload);
    return --*left > 0 ? TFRD_OK : TFRD_END;
}

static int print_records(const struct shard_file *file, const struct limits *limits, uint64_t *left, tfrd_error *error)
{
    struct walk walk;
    int code = walk_open(&walk, &(struct walk_request){file, limits, INPUT_RECORDS}, error);
    if (code)
        return code;
    for (; *left > 0; --*left) {
        struct walk_item item;
        code = walk_next(&walk, &item, error);
        if (!code && item.kind == WALK_DAMAGE)
            code = damage_report(item.damage, file->path, error);
        if (code || item.kind == WALK_END)
            break;
        print_record(item.payload);
    }
    walk_deinit(&walk);
    return code;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"records", required_argument, NULL, 'n'}, {"full", no_argument, NULL, 'f'},
        {"split", required_argument, NULL, 's'},   {"where", required_argument, NULL, 'w'},
        {"index", required_argument, NULL, 'i'},   {0}};
    struct choice_flags choice = {0};
    struct shards_options wanted = {.choice = &choice};
    tfrd_error error;
    uint64_t left = 10;
    for (int option; (option = command_option(&command_head, argc, argv, "n:", options)) != OPTION_END;) {
        shows_all |= option == 'f';
        if (option == 'i')
            wanted.index_place = optarg;
        if (option == 's')
            choice.split = optarg;
        if (option == 'w' && choice_flags_add_where(&choice, optarg, &error))
            return command_fail(&error);
        if (option == 'n' && !quantity_parse_count(optarg, &left))
            return command_misuse(&command_head, "-n takes a number of records, not \"%s\"", optarg);
    }
    if (optind == argc)
        return command_misuse(&command_head, "name a source");
    struct shards shards;
    int code = shards_init_with(&shards, argv + optind, (size_t)(argc - optind), wanted, &error);
    for (size_t i = 0; !code && left && i < shards.source.count; i++) {
        if (shards.chosen.rows)
            code = chosen_source_read(&shards.chosen, i, print_chosen, &left, &error);
        else
            code = print_records(&shards.source.files[i], &shards.limits, &left, &error);
    }
    shards_deinit(&shards);
    return code && code != TFRD_END ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_head = {
    "head",
    "print the first records as JSON Lines",
    "usage: tfrd head SOURCE... [-n N] [--full] [--split SPLIT] [--where CONDITION]\n\n"
    "Prints the first records, one JSON object a line, with no scan unless they are chosen. One value stands alone\n"
    "and several make a list. A feature list is named KEY[], and bytes that are not text are in base64.\n\n" SOURCE_HELP
    "  -n, --records N\n"
    "           how many records (default: 10)\n"
    "  --full   all the bytes of long binary strings, and not only their start\n" CHOICE_FLAGS_HELP INDEX_HELP,
    run,
};
