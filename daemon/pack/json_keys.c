#include "pack/json_keys.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/io.h"
#include "pack/column_type.h"
#include "pack/spelling.h"

#define MAX_NOTES 20
#define CLEAR_LEAD 1000 /* of words over numbers, after which strings are no longer looked into */

struct json_key {
    struct map_node node;
    const struct field *given; /* its --type, or NULL */
    uint64_t last_record;      /* that had it, from 1 */

    /* For a key of values. */
    bool has_values;
    struct column_type type;
    struct sighting quoted_numbers;
    uint64_t words;

    /* For a key of lengths. */
    bool has_lengths;
    int64_t first_length;
    struct sighting other_length;

    char name[];
};

static struct json_key **keys_in_order(const struct json_keys *keys, size_t *count)
{
    *count = keys->in_order.size / sizeof(struct json_key *);
    return (struct json_key **)keys->in_order.data;
}

void json_keys_free(void *learnt)
{
    struct json_keys *keys = learnt;
    size_t count;
    struct json_key **all = keys_in_order(keys, &count);
    for (size_t i = 0; i < count; i++)
        free(all[i]);
    buffer_deinit(&keys->in_order);
    map_deinit(&keys->by_name);
    free(keys);
}

static struct json_key *find_key(const struct json_keys *keys, const char *name)
{
    for (struct map_node *node = map_first(&keys->by_name, XXH3_64bits(name, strlen(name))); node;
         node = map_next(node)) {
        struct json_key *key = container_of(node, struct json_key, node);
        if (strcmp(key->name, name) == 0)
            return key;
    }
    return NULL;
}

static int find_or_add_key(const struct json_record *record, const char *name, struct json_key **result)
{
    struct json_keys *keys = record->keys;
    *result = find_key(keys, name);
    if (*result)
        return TFRD_OK;
    if (keys->by_name.count >= record->packer->limits.keys)
        return json_key_fail(record, name, "is one of more than %" PRIu64 " different keys\n  make such names values",
                             record->packer->limits.keys);
    size_t size = strlen(name);
    struct json_key *key = calloc(1, sizeof *key + size + 1);
    if (!key || !buffer_append(&keys->in_order, &key, sizeof(struct json_key *))) {
        free(key);
        return error_memory(record->error);
    }
    memcpy(key->name, name, size + 1);
    key->given = packer_find_type(record->packer, name);
    *result = key;
    return map_insert(&keys->by_name, &key->node, XXH3_64bits(name, size)) ? TFRD_OK : error_memory(record->error);
}

static int refuse_repeat(const struct json_record *record, struct json_key *key)
{
    if (key->last_record == record->keys->record_count)
        return json_key_fail(record, key->name, "comes twice, once from a nested object or list\n  %s", "rename one");
    key->last_record = record->keys->record_count;
    return TFRD_OK;
}

static struct bytes string_of(const json_t *value)
{
    return (struct bytes){(const uint8_t *)json_string_value(value), json_string_length(value)};
}

/* A string is FORM_TEXT. Printing a float is slow, so one that can teach `type` nothing comes with no text. */
static struct number number_of(const json_t *value, const struct column_type *type, char *spare)
{
    enum json_sort sort = json_sort_of(value);
    if (sort == JSON_SORT_ABSENT)
        return NUMBER_NAN;
    if (sort == JSON_SORT_STRING)
        return (struct number){.form = FORM_TEXT};
    if (json_is_boolean(value))
        return number_parse(bytes_of(json_is_true(value) ? "1" : "0"));
    if (json_is_integer(value) && llabs(json_integer_value(value) / 2) < 1 << 23)
        return number_parse(bytes_of("0")); /* any type holds it */
    if (json_is_real(value) && type->has_fraction && type->rounded.count)
        return NUMBER_NAN;
    return number_parse(json_number_text(value, spare));
}

static void count_string(const struct json_record *record, struct json_key *key, struct bytes string)
{
    if (key->words > key->quoted_numbers.count + CLEAR_LEAD || !string.size)
        return;
    enum spelling spelling = spelling_of(text_trimmed(string));
    if (spelling == SPELLING_NUMBER || spelling == SPELLING_AMOUNT)
        sighting_add(&key->quoted_numbers, record->place, string);
    else
        key->words++;
}

static int learn_value(const struct json_record *record, struct json_key *key, const json_t *value)
{
    char spare[JSON_NUMBER_TEXT];
    struct number number = number_of(value, &key->type, spare);
    if (number.form == FORM_DIGITS)
        return json_key_fail(record, key->name,
                             "holds %s, which int64 cannot\n"
                             "  keep it with --type %s up to 2^64 - 1, or as text with --type %s",
                             excerpt_of(number.text).text, shell_assignment(key->name, "uint64:raw").text,
                             shell_assignment(key->name, "bytes").text);
    bool is_text = number.form == FORM_TEXT;
    bool had_text = key->type.forms & FORM_TEXT;
    if (key->type.forms && is_text != had_text)
        return json_key_fail(record, key->name,
                             "holds %s here and %s before\n"
                             "  keep all as text with --type %s, or read all as numbers with --type %s",
                             is_text ? "text" : "a number", is_text ? "numbers" : "text",
                             shell_assignment(key->name, "bytes").text, shell_assignment(key->name, "float32").text);
    if (is_text)
        count_string(record, key, string_of(value));
    column_type_add(&key->type, &number, record->place);
    return TFRD_OK;
}

static int learn_values(const struct json_record *record, struct json_key *key, json_t *const *values, size_t count)
{
    bool had_values = key->type.forms != 0;
    tfrd_dtype before = column_type_dtype(&key->type);
    for (size_t i = 0; i < count; i++) {
        int code = learn_value(record, key, values[i]);
        if (code)
            return code;
    }
    tfrd_dtype now = column_type_dtype(&key->type);
    if (now == before || !had_values || record->is_sample)
        return TFRD_OK;
    if (!record->packer->can_repeat)
        return json_key_fail(record, key->name,
                             "needs %s here and was %s above, and a pipe cannot be read twice\n  pass --type %s",
                             dtype_name(now), dtype_name(before), shell_assignment(key->name, dtype_name(now)).text);
    record->packer->must_repeat = true;
    return TFRD_OK;
}

/* Writes a number, or a string that spells one, as `dtype`. */
static bool store_value(void *out, const json_t *value, tfrd_dtype dtype, char decimal)
{
    if (dtype == TFRD_INT64 && json_is_integer(value)) {
        store64(out, (uint64_t)json_integer_value(value));
        return true;
    }
    if (dtype == TFRD_FLOAT32 && json_is_number(value)) {
        float real = (float)json_number_value(value);
        memcpy(out, &real, sizeof real);
        return __builtin_isfinite(real);
    }
    if (json_sort_of(value) == JSON_SORT_ABSENT)
        return number_store(out, &NUMBER_NAN, dtype);

    char printed[JSON_NUMBER_TEXT];
    uint8_t spare[NUMBER_MAX_TEXT];
    if (!json_is_string(value) || !decimal)
        decimal = '.';
    struct bytes text = json_is_string(value) ? text_trimmed(string_of(value)) : json_number_text(value, printed);
    struct number number = spelling_is_nan(text) ? NUMBER_NAN : spelling_parse_plain(text, decimal, spare);
    bool ignored;
    if (number.form == FORM_TEXT)
        number = spelling_parse_boolean(text);
    if (number.form == FORM_TEXT)
        number = spelling_parse_amount(text, decimal, spare, &ignored);
    return number_store(out, &number, dtype);
}

static struct bytes text_of(const json_t *value, char *spare)
{
    if (json_sort_of(value) == JSON_SORT_ABSENT)
        return bytes_of("null");
    return json_is_string(value) ? string_of(value) : json_number_text(value, spare);
}

static int gather_value(const struct json_record *record, const struct json_key *key, const json_t *value,
                        tfrd_dtype dtype, struct stored_form form)
{
    struct row *row = &record->packer->row;
    char spare[JSON_NUMBER_TEXT];
    if (dtype == TFRD_BYTES) {
        row_gather_string(row, text_of(value, spare));
        return TFRD_OK;
    }
    uint64_t number;
    if (!store_value(&number, value, dtype, record->packer->settings->table.decimal))
        return json_key_fail(record, key->name,
                             "holds %s, which %s cannot\n  give it another type, as in --type %s or --type %s",
                             excerpt_of(text_of(value, spare)).text, dtype_name(dtype),
                             shell_assignment(key->name, "float64").text, shell_assignment(key->name, "bytes").text);
    if (!stored_form_gather(form, row, &number, dtype))
        return json_key_fail(record, key->name, "holds a number too large for int64\n  keep it with --type %s",
                             shell_assignment(key->name, "uint64:raw").text);
    return TFRD_OK;
}

int json_add_values(const struct json_record *record, const char *name, json_t *const *values, size_t count)
{
    struct json_key *key;
    int code = find_or_add_key(record, name, &key);
    if (!code)
        code = refuse_repeat(record, key);
    if (!code && !key->given)
        code = learn_values(record, key, values, count);
    if (code)
        return code;
    key->has_values = true;
    if (record->is_sample || record->packer->must_repeat)
        return TFRD_OK;

    struct row *row = &record->packer->row;
    if (!key->given && !key->type.forms) {
        row_put_numbers(row, bytes_of(name), EXAMPLE_NULL, NULL, 0);
        return TFRD_OK;
    }
    tfrd_dtype dtype = key->given ? key->given->dtype : column_type_dtype(&key->type);
    struct stored_form form = stored_form_of(dtype, key->given && key->given->is_raw);
    for (size_t i = 0; !code && i < count; i++)
        code = gather_value(record, key, values[i], dtype, form);
    stored_form_put(form, row, name);
    return code;
}

static int learn_lengths(const struct json_record *record, struct json_key *key, const char *owner,
                         const int64_t *lengths, size_t count)
{
    for (size_t i = 0; i < count && !key->other_length.count; i++) {
        if (!key->has_lengths)
            key->first_length = lengths[i];
        key->has_lengths = true;
        if (lengths[i] == key->first_length)
            continue;
        sighting_add(&key->other_length, record->place, bytes_of(owner));
        if (record->is_sample)
            break;
        if (!record->packer->can_repeat)
            return json_key_fail(record, owner,
                                 "has an item unlike those above in length, and a pipe cannot be read twice\n"
                                 "  give the input as a file, or pass --type %s",
                                 shell_assignment(key->name, "int64").text);
        record->packer->must_repeat = true;
    }
    return TFRD_OK;
}

int json_add_lengths(const struct json_record *record, const char *owner, unsigned level, const int64_t *lengths,
                     size_t count)
{
    char *name = level == 1 ? io_format("%s/lengths", owner) : io_format("%s/lengths_%u", owner, level);
    if (!name)
        return error_memory(record->error);
    struct json_key *key;
    int code = find_or_add_key(record, name, &key);
    free(name);
    if (!code && !key->given)
        code = learn_lengths(record, key, owner, lengths, count);
    if (code || (!key->given && !key->other_length.count))
        return code;
    key->has_lengths = true;
    code = refuse_repeat(record, key);
    if (!code && !record->is_sample)
        row_put_numbers(&record->packer->row, bytes_of(key->name), EXAMPLE_INT64, lengths, count);
    return code;
}

static void note_unused_types(const struct json_keys *keys, struct packer *packer)
{
    for (size_t i = 0; i < packer->settings->field_count; i++) {
        const struct field *field = &packer->settings->fields[i];
        if (field->kind == FIELD_TYPE && !find_key(keys, field->name))
            packer_note(packer, "--type %s: no record has a value under that key\n  nested keys are written a/b",
                        field->name);
    }
}

void json_keys_report(const struct json_keys *keys, struct packer *packer)
{
    struct rounding_note rounding = {0};
    size_t count;
    size_t notes = 0;
    struct json_key **all = keys_in_order(keys, &count);
    for (size_t i = 0; i < count; i++) {
        const struct json_key *key = all[i];
        struct excerpt name = excerpt_of(bytes_of(key->name));
        rounding_note_add(&rounding, key->name, &key->type);
        if (key->has_values && key->given && key->given->is_raw && key->given->dtype != TFRD_BYTES)
            packer_hint(packer, key->name, "raw(%s)", dtype_name(key->given->dtype));
        if (key->other_length.count && notes++ < MAX_NOTES)
            place_note(key->other_length.place, packer,
                       "the items of a list give \"%s\" unlike numbers of values, which were joined into one list\n"
                       "  the added key \"%s\" says how many each gave; --type KEY=bytes keeps a list as JSON text",
                       key->other_length.example.text, name.text);
        if (key->quoted_numbers.count > key->words && notes++ < MAX_NOTES)
            place_note(key->quoted_numbers.place, packer,
                       "key \"%s\" is stored as text, but holds numbers like \"%s\"\n"
                       "  --type %s or --type %s reads them, and --type %s is as now",
                       name.text, key->quoted_numbers.example.text, shell_assignment(key->name, "int64").text,
                       shell_assignment(key->name, "float32").text, shell_assignment(key->name, "bytes").text);
    }
    if (notes > MAX_NOTES)
        packer_note(packer, "and %zu more such remarks on later keys", notes - MAX_NOTES);
    rounding_note_tell(&rounding, packer);
    note_unused_types(keys, packer);
}
