#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "cli/command.h"
#include "cli/guess.h"
#include "cli/inspect_tfds.h"
#include "cli/recipe.h"
#include "cli/statistics.h"
#include "cli/vocabulary.h"
#include "proto/quantity.h"
#include "record/image_header.h"

static const char *type_name(const struct schema_key *key)
{
    static const char *const names[] = {"null", "bytes", "float32", "mixed", "int64", "mixed", "mixed", "mixed"};
    return names[key->kinds ? key->kinds : key->declared];
}

static void append_range(struct buffer *text, struct range range)
{
    buffer_printf(text, range_is_fixed(range) ? "%" PRId64 : "%" PRId64 "..%" PRId64, range.min, range.max);
}

/* Names a trait that all of the images have, or some. */
static void append_trait(struct buffer *text, const char *trait, uint64_t count, const struct schema_images *images)
{
    if (count == images->count)
        buffer_printf(text, "%s, ", trait);
    else if (count)
        buffer_printf(text, "%" PRIu64 " %s, ", count, trait);
}

static void describe_images(struct buffer *text, const struct schema_content *content)
{
    const struct schema_images *images = &content->images;
    const char *before = images->count < content->strings ? "partly " : "";
    for (enum image_format format = IMAGE_JPEG; format < IMAGE_FORMAT_COUNT; format++) {
        if (images->formats >> format & 1) {
            buffer_printf(text, "%s%s ", before, image_format_name(format));
            before = "and ";
        }
    }
    const struct range sizes[] = {images->height, images->width, images->channels};
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        append_range(text, sizes[i]);
        buffer_printf(text, i < 2 ? " x " : ", ");
    }
    append_range(text, images->bits);
    buffer_printf(text, "-bit, ");
    append_trait(text, "with a palette", images->palettes, images);
    append_trait(text, "with transparency", images->with_alpha, images);
}

static void describe_strings(struct buffer *text, const struct schema_content *content)
{
    const char *name = guess_content_name(content);
    if (strcmp(name, "tensor") == 0) {
        bool is_known = range_is_fixed(content->tensor_dtype) && content->tensor_dtype.min >= 0;
        buffer_printf(text, "serialised tensors of %s [",
                      is_known ? dtype_name((tfrd_dtype)content->tensor_dtype.min) : "several or unknown types");
        for (int64_t a = 0; a < content->tensor_axes.max; a++) {
            buffer_printf(text, "%s", a ? ", " : "");
            append_range(text, content->tensor_shape[a]);
        }
        buffer_printf(text, "], ");
    } else if (range_is_known(content->images.height)) {
        describe_images(text, content);
    } else {
        buffer_printf(text, "%s, ", name);
    }
    append_range(text, content->size);
    buffer_printf(text, " bytes");
}

static void print_key(const struct schema_key *key, uint64_t examples, int width)
{
    struct buffer name = {0}, lengths = {0}, content = {0};
    expression_append_key(&name, (struct bytes){(const uint8_t *)key->name, key->name_size});
    buffer_printf(&name, "%s", key->is_list ? "[]" : "");
    if (key->is_list) {
        append_range(&lengths, key->steps);
        buffer_printf(&lengths, " steps of ");
    }
    append_range(&lengths, range_is_known(key->count) ? key->count : (struct range){0, 0});
    buffer_printf(&content, "%s", "");
    if (key->content.strings)
        describe_strings(&content, &key->content);
    else if (range_is_known(key->ints))
        append_range(&content, key->ints);
    if (key->filled < examples)
        buffer_printf(&content, "%sabsent or empty in %" PRIu64, content.size ? "; " : "", examples - key->filled);
    if (name.data && lengths.data && content.data)
        printf("%-*s  %-7s  %-*s%s%s\n", width, name.data, type_name(key), content.size ? 8 : 0, lengths.data,
               content.size ? "  " : "", content.data);
    buffer_deinit(&name);
    buffer_deinit(&lengths);
    buffer_deinit(&content);
}

static void print_notes(const struct recipe *recipe)
{
    const struct schema *schema = &recipe->summary->schema;
    struct buffer expression = {0}, note = {0};
    const char *before = "\n";
    for (size_t i = 0; i < schema->key_count; i++) {
        note.size = 0;
        recipe_expression(recipe, &schema->keys[i], &expression, &note);
        expression.size = 0;
        if (note.size && expression_append_key(&expression, bytes_of(schema->keys[i].name))) {
            printf("%s%.*s: %s\n", before, (int)expression.size, expression.data, note.data);
            before = "";
        }
    }
    if (recipe->described)
        printf("\nThese expressions come from " TFDS_FEATURES_FILE ", and features=\"tfds\" gives the same.\n");
    buffer_deinit(&expression);
    buffer_deinit(&note);
}

static void print_report(const struct shards *shards, const struct recipe *recipe, const struct tfds_report *tfds,
                         const struct moments *moments, const char *call)
{
    const struct summary *summary = recipe->summary;
    const struct schema *schema = &summary->schema;
    printf("shards   %zu (", shards->source.count);
    for (int compression = 0; compression <= COMPRESSION_ZLIB; compression++) {
        if (summary->by_compression[compression])
            printf("%s, ", compression_name((enum compression)compression));
    }
    printf("%s)\nrecords  %" PRIu64 " (%s", quantity_size(summary->stored_bytes).text, summary->records,
           quantity_size(summary->bytes).text);
    if (summary->records)
        printf(", %" PRId64 " to %" PRId64 " bytes each", schema->content.size.min, schema->content.size.max);
    puts(")");
    tfds_report_print_splits(tfds);
    if (summary->skipped)
        printf("damaged  %" PRIu64 " more, which `tfrd verify` lists\n", summary->skipped);
    if (summary->records && (schema->unparsed || !schema->key_count))
        printf("%" PRIu64 " records are not Examples, or have no features; @record gives their bytes\n",
               schema->key_count ? schema->unparsed : schema->records);

    int width = 3;
    for (size_t i = 0; i < schema->key_count; i++)
        width = MAX(width, (int)MIN(schema->keys[i].name_size, 40) + 2 * schema->keys[i].is_list);
    if (schema->key_count)
        printf("\n%-*s  %-7s  %-8s  %s\n", width, "key", "type", "values", "content");
    for (size_t i = 0; i < schema->key_count; i++)
        print_key(&schema->keys[i], schema->records - schema->unparsed, width);
    if (moments)
        statistics_print(schema, moments);
    print_notes(recipe);
    if (summary->records)
        printf("\n%s\n", call);
}

static json_t *json_range(struct range range)
{
    return range_is_known(range) ? json_pack("[II]", (json_int_t)range.min, (json_int_t)range.max) : NULL;
}

static void add_image_fields(json_t *object, const struct schema_images *images)
{
    json_t *fields =
        json_pack("{so* so* so* so* sI sI}", "height", json_range(images->height), "width", json_range(images->width),
                  "channels", json_range(images->channels), "bits", json_range(images->bits), "with_palette",
                  (json_int_t)images->palettes, "with_transparency", (json_int_t)images->with_alpha);
    json_object_update(object, fields);
    json_decref(fields);
}

static json_t *json_key(const struct recipe *recipe, const struct schema_key *key)
{
    struct buffer expression = {0}, note = {0};
    recipe_expression(recipe, key, &expression, &note);
    const struct schema_content *content = &key->content;
    json_t *object = json_pack(
        "{so sb ss sI sI so* so* so* ss* so* ss? ss*}", "key", json_stringn(key->name, key->name_size), "is_list",
        key->is_list, "type", type_name(key), "records", (json_int_t)key->records, "records_with_values",
        (json_int_t)key->filled, "steps", json_range(key->steps), "values", json_range(key->count), "range",
        json_range(key->ints), "content", guess_content_name(content), "bytes", json_range(content->size), "expression",
        expression.size ? (char *)expression.data : NULL, "note", (char *)note.data);
    if (content->images.count)
        add_image_fields(object, &content->images);
    buffer_deinit(&expression);
    buffer_deinit(&note);
    return object;
}

static void print_json(const struct shards *shards, const struct recipe *recipe, const struct tfds_report *tfds,
                       const struct moments *moments, const char *call)
{
    const struct summary *summary = recipe->summary;
    json_t *files = json_array(), *keys = json_array();
    for (size_t i = 0; i < shards->source.count; i++) {
        const struct index_totals *totals = &shards->indexes[i]->totals;
        json_array_append_new(files,
                              json_pack("{so ss sI sI sI}", "path", json_text(bytes_of(shards->source.files[i].path)),
                                        "compression", compression_name((enum compression)totals->compression), "bytes",
                                        (json_int_t)shards->source.files[i].identity.size, "records",
                                        (json_int_t)totals->records, "damaged", (json_int_t)totals->skipped));
    }
    for (size_t i = 0; i < summary->schema.key_count; i++) {
        json_t *key = json_key(recipe, &summary->schema.keys[i]);
        json_t *stats = moments ? statistics_json(&summary->schema.keys[i], &moments[i]) : NULL;
        if (stats)
            json_object_set_new(key, "stats", stats);
        json_array_append_new(keys, key);
    }
    json_t *report =
        json_pack("{sI sI sI sI so so ss?}", "records", (json_int_t)summary->records, "damaged",
                  (json_int_t)summary->skipped, "not_examples", (json_int_t)summary->schema.unparsed, "bytes",
                  (json_int_t)summary->bytes, "shards", files, "keys", keys, "loader", summary->records ? call : NULL);
    if (tfds->info.split_count)
        json_object_set_new(report, "splits", tfds_report_json_splits(tfds));
    json_dumpf(report, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(report);
}

struct inspect_options {
    struct choice_flags choice;
    struct shards_options shards;
    bool as_json, has_stats;
    struct vocabulary_request vocabulary; /* with no key, unless it was asked for */
};

static int report(const struct shards *shards, struct recipe *recipe, const struct inspect_options *options,
                  tfrd_error *error)
{
    if (options->vocabulary.key)
        return vocabulary_print(shards, &recipe->summary->schema, &options->vocabulary, error);
    struct tfds_report tfds;
    tfds_report_init(&tfds, shards, &recipe->summary->schema);
    recipe->described = tfds.has_features ? tfds.features.items : NULL;
    if (!recipe->split && !recipe->where_count)
        recipe->split = tfds.split;
    struct buffer call = {0};
    int code = recipe_write(recipe, &call) ? TFRD_OK : error_memory(error);
    struct moments *moments = NULL;
    if (!code && options->has_stats)
        code = statistics_gather(shards, &recipe->summary->schema, &moments, error);
    if (!code && options->as_json)
        print_json(shards, recipe, &tfds, moments, (char *)call.data);
    else if (!code)
        print_report(shards, recipe, &tfds, moments, (char *)call.data);
    free(moments);
    buffer_deinit(&call);
    tfds_report_deinit(&tfds);
    return code;
}

/* Returns an exit status. */
static int read_options(struct inspect_options *read, int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"stats", no_argument, NULL, 's'},
        {"vocabulary", required_argument, NULL, 'v'},
        {"top", required_argument, NULL, 't'},
        {"index", required_argument, NULL, 'i'},
        {"memory", required_argument, NULL, 'm'},
        {"split", required_argument, NULL, 'p'},
        {"where", required_argument, NULL, 'w'},
        {0},
    };
    *read = (struct inspect_options){.vocabulary = VOCABULARY_DEFAULTS};
    bool needs_vocabulary = false;
    for (;;) {
        int option = command_option(&command_inspect, argc, argv, "", options);
        if (option == OPTION_END)
            break;
        read->as_json |= option == 'j';
        read->has_stats |= option == 's';
        needs_vocabulary |= option == 't' || option == 'm';
        if (option == 'i')
            read->shards.index_place = optarg;
        tfrd_error error;
        if (option == 'p')
            read->choice.split = optarg;
        if (option == 'w' && choice_flags_add_where(&read->choice, optarg, &error))
            return command_fail(&error);
        if (option == 'v')
            read->vocabulary.key = optarg;
        if (option == 't' && !quantity_parse_count(optarg, &read->vocabulary.top))
            return command_misuse(&command_inspect, "--top takes a number of values, not \"%s\"", optarg);
        if (option == 'm' && !quantity_parse_size(optarg, &read->vocabulary.memory))
            return command_misuse(&command_inspect, "--memory takes a size, as in 4GiB, not \"%s\"", optarg);
    }
    if (needs_vocabulary && !read->vocabulary.key)
        return command_misuse(&command_inspect, "--top and --memory go with --vocabulary");
    if (read->has_stats && read->vocabulary.key)
        return command_misuse(&command_inspect, "--vocabulary prints only its list, so ask for --stats by itself");
    return optind == argc ? command_misuse(&command_inspect, "name a source") : EXIT_SUCCESS;
}

static int run(int argc, char **argv)
{
    struct inspect_options options;
    int status = read_options(&options, argc, argv);
    if (status != EXIT_SUCCESS)
        return status;

    struct shards shards;
    struct summary summary = {0};
    struct recipe recipe = {argv + optind, (size_t)(argc - optind), &summary, &shards.limits};
    tfrd_error error;
    options.shards.takes_all_splits = true;
    recipe.split = options.choice.split;
    recipe.where = options.choice.where;
    recipe.where_count = options.choice.where_count;
    options.shards.choice = &options.choice;
    options.shards.skips_damage = true;
    int code = shards_init_with(&shards, recipe.sources, recipe.source_count, options.shards, &error);
    if (!code)
        code = shards_index(&shards, false, &error);
    if (!code)
        code = shards_summarise(&shards, &summary, &error);
    if (!code)
        code = report(&shards, &recipe, &options, &error);
    for (size_t i = 0; !code && !summary.records && i < shards.source.count; i++) {
        if (shards.indexes[i]->totals.skipped)
            code = damage_report(&shards.indexes[i]->totals.first_damage, shards.source.files[i].path, &error);
    }
    schema_deinit(&summary.schema);
    shards_deinit(&shards);
    return code ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_inspect = {
    "inspect",
    "say what a dataset holds, and how to load it",
    "usage: tfrd inspect SOURCE... [--json] [--stats | --vocabulary KEY [--top N] [--memory SIZE]]\n\n"
    "Scans the shards, unless they have an index. Prints their records and each key's type, lengths and content,\n"
    "then a tfrd.Loader(...) call to paste, and what in it is a guess. For a folder that TFDS wrote, it lists the\n"
    "splits, and takes the expressions from features.json.\n\n" SOURCE_HELP INDEX_HELP
    "  --json   the same as one JSON object, with each shard\n"
    "  --stats  read every record, and add the minimum, maximum, mean and deviation of each key's numbers\n"
    "  --vocabulary KEY\n"
    "           print only that key's strings or integers, commonest first, as a JSON list for the step lookup\n"
    "  --top N  only the N commonest\n"
    "  --memory SIZE\n"
    "           for counting them (default: 1GiB). With less, the shards are read more often\n" CHOICE_FLAGS_HELP,
    run,
};
