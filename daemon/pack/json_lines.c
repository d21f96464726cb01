/* A record is flattened level by level. All the values that lie under one key are taken together, from whichever lists
 * they came:
 *
 *     {"a": [{"b": [1, 2]}, {"b": [3]}]}     a: [{..}, {..}]  ->  a/b: [1, 2], [3]  ->  a/b: 1, 2, 3
 *
 * Each time that several items are opened, their lengths (here 2 and 1) are offered as a key of their own. */
#include "pack/json_lines.h"

#include <stdlib.h>

#include "pack/json_keys.h"

#define MAX_DEPTH 16
#define MAX_ITEMS (1 << 26) /* in one record, the absent members of its objects too */

struct reading {
    struct json_record record;
    struct lines lines;
    struct buffer name; /* of the key at hand, with a NUL after it */
    struct buffer mended;
    size_t item_count; /* of this record so far */
};

/* The values under the key at hand. One may be NULL, where an object lacks the member. */
struct items {
    json_t *const *values;
    size_t count;
    bool are_in_list;
    bool are_members; /* of objects in a list, so each may be absent by itself */
    unsigned level;   /* how many lengths this key has had */
    unsigned depth;
};

static int add_items(struct reading *reading, struct items items);

static const char *key_name(const struct reading *reading)
{
    return (const char *)reading->name.data;
}

static int make_items(struct reading *reading, size_t count, json_t ***values)
{
    reading->item_count += count;
    if (reading->item_count > MAX_ITEMS)
        return json_key_fail(&reading->record, key_name(reading), "takes its record past %d values\n  split the record",
                             MAX_ITEMS);
    *values = calloc(count + 1, sizeof(json_t *));
    return *values ? TFRD_OK : error_memory(reading->record.error);
}

static size_t length_of(const json_t *value)
{
    if (json_is_array(value))
        return json_array_size(value);
    return json_sort_of(value) != JSON_SORT_ABSENT;
}

static int add_lengths(struct reading *reading, struct items items)
{
    int64_t *lengths = calloc(items.count + 1, sizeof *lengths);
    if (!lengths)
        return error_memory(reading->record.error);
    for (size_t i = 0; i < items.count; i++)
        lengths[i] = (int64_t)length_of(items.values[i]);
    int code = json_add_lengths(&reading->record, key_name(reading), items.level + 1, lengths, items.count);
    free(lengths);
    return code;
}

/* Joins the lists among the items. Any other item counts as a list of one, or of none if it is absent. */
static int add_joined(struct reading *reading, struct items items)
{
    size_t count = 0;
    for (size_t i = 0; i < items.count; i++)
        count += length_of(items.values[i]);
    json_t **joined;
    int code = make_items(reading, count, &joined);
    if (code)
        return code;
    json_t **next = joined;
    for (size_t i = 0; i < items.count; i++) {
        json_t *value = items.values[i];
        size_t length = length_of(value);
        for (size_t j = 0; j < length; j++)
            *next++ = json_is_array(value) ? json_array_get(value, j) : value;
    }
    code = add_items(reading, (struct items){.values = joined,
                                             .count = count,
                                             .are_in_list = true,
                                             .level = items.level + items.are_in_list,
                                             .depth = items.depth + 1});
    free(joined);
    if (!code && items.are_in_list)
        code = add_lengths(reading, items);
    return code;
}

static int add_member(struct reading *reading, struct items objects, const char *member, json_t **values)
{
    size_t parent_size = reading->name.size;
    if (!buffer_printf(&reading->name, "%s%s", objects.depth ? "/" : "", member))
        return error_memory(reading->record.error);
    for (size_t i = 0; i < objects.count; i++)
        values[i] = json_object_get(objects.values[i], member);
    int code = add_items(reading, (struct items){.values = values,
                                                 .count = objects.count,
                                                 .are_in_list = objects.are_in_list,
                                                 .are_members = objects.are_in_list,
                                                 .depth = objects.depth + 1});
    reading->name.size = parent_size;
    reading->name.data[parent_size] = '\0';
    return code;
}

/* Every member that any of them has, in the order in which they first come; or NULL. */
static json_t *all_members(struct items objects)
{
    if (objects.count == 1)
        return json_incref(objects.values[0]);
    json_t *all = json_object();
    for (size_t i = 0; all && i < objects.count; i++) {
        if (json_sort_of(objects.values[i]) == JSON_SORT_OBJECT && json_object_update_missing(all, objects.values[i])) {
            json_decref(all);
            return NULL;
        }
    }
    return all;
}

static int add_objects(struct reading *reading, struct items objects)
{
    json_t *members = all_members(objects);
    json_t **values = calloc(objects.count + 1, sizeof(json_t *));
    int code = members && values ? TFRD_OK : error_memory(reading->record.error);
    for (void *at = json_object_iter(members); at && !code; at = json_object_iter_next(members, at)) {
        reading->item_count += objects.count;
        if (reading->item_count > MAX_ITEMS)
            code = json_key_fail(&reading->record, key_name(reading),
                                 "holds objects with too many different members\n  keep it as text with --type %s",
                                 shell_assignment(key_name(reading), "bytes").text);
        else
            code = add_member(reading, objects, json_object_iter_key(at), values);
    }
    free(values);
    json_decref(members);
    return code;
}

/* For a key that is wanted as bytes: each list or object among the items becomes its JSON text. */
static int add_as_text(struct reading *reading, struct items items)
{
    json_t **texts;
    int code = make_items(reading, items.count, &texts);
    if (code)
        return code;
    for (size_t i = 0; !code && i < items.count; i++) {
        if (json_sort_of(items.values[i]) < JSON_SORT_LIST) {
            texts[i] = json_incref(items.values[i]);
            continue;
        }
        texts[i] = json_print(items.values[i]);
        if (!texts[i])
            code = error_memory(reading->record.error);
    }
    if (!code)
        code = json_add_values(&reading->record, key_name(reading), texts, items.count);
    for (size_t i = 0; i < items.count; i++)
        json_decref(texts[i]);
    free(texts);
    return code;
}

static bool is_wanted_as_text(const struct reading *reading)
{
    const struct field *given = packer_find_type(reading->record.packer, key_name(reading));
    return given && given->dtype == TFRD_BYTES;
}

static int add_items(struct reading *reading, struct items items)
{
    const struct json_record *record = &reading->record;
    if (items.depth > 2 * MAX_DEPTH)
        return json_key_fail(record, key_name(reading), "is nested too deeply\n  keep it as text with --type %s",
                             shell_assignment(key_name(reading), "bytes").text);
    bool has[JSON_SORT_OBJECT + 1] = {false};
    for (size_t i = 0; i < items.count; i++)
        has[json_sort_of(items.values[i])] = true;
    bool has_scalars = has[JSON_SORT_NUMBER] || has[JSON_SORT_STRING];
    bool has_containers = has[JSON_SORT_LIST] || has[JSON_SORT_OBJECT];

    if (!has_scalars && !has_containers && (!items.are_in_list || items.are_members))
        return TFRD_OK; /* null leaves its key out */
    bool is_own_list = has[JSON_SORT_LIST] && (!items.are_in_list || items.are_members);
    if (has_containers && !is_own_list && is_wanted_as_text(reading))
        return add_as_text(reading, items);
    if (has[JSON_SORT_OBJECT] && (has_scalars || has[JSON_SORT_LIST]))
        return json_key_fail(record, key_name(reading),
                             "holds a list that mixes objects with other values\n  keep each as text with --type %s",
                             shell_assignment(key_name(reading), "bytes").text);
    if (has[JSON_SORT_OBJECT])
        return add_objects(reading, items);
    if (has[JSON_SORT_LIST] || items.are_members || (has[JSON_SORT_ABSENT] && has[JSON_SORT_STRING]))
        return add_joined(reading, items);
    return json_add_values(record, key_name(reading), items.values, items.count);
}

/* json.dump and pandas' to_json write all of a table as one object, with no line end after it. */
static void note_whole_document(struct reading *reading, json_t *object)
{
    struct packer *packer = reading->record.packer;
    if (reading->lines.number > 1 || reading->lines.end.size || reading->record.is_sample || packer->is_repeating ||
        packer->index > 0)
        return;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        if (json_sort_of(json_object_iter_value(at)) >= JSON_SORT_LIST) {
            place_note(
                reading->record.place, packer,
                "the file is one JSON object, so it became one record\n"
                "  if it holds many, write each on a line, in pandas with to_json(orient=\"records\", lines=True)");
            return;
        }
    }
}

static int add_line(struct reading *reading, struct bytes line)
{
    struct json_record *record = &reading->record;
    record->place = lines_place(&reading->lines, reading->lines.number);
    record->keys->record_count++;
    reading->item_count = 0;
    json_t *object = json_parse_object(line, &reading->mended, record->error);
    if (!object) {
        place_locate(record->place, record->error);
        return TFRD_ERROR_DATA;
    }
    int code = add_objects(reading, (struct items){.values = &object, .count = 1});
    if (!code)
        note_whole_document(reading, object);
    json_decref(object);
    if (code || record->is_sample)
        return code;
    return packer_emit(record->packer, record->error);
}

static int read_lines(struct reading *reading, bool is_sample)
{
    reading->record.is_sample = is_sample;
    lines_rewind(&reading->lines, is_sample);
    int code = TFRD_OK;
    while (!code) {
        struct bytes line;
        code = lines_next(&reading->lines, &line, reading->record.error);
        if (!code && text_trimmed(line).size && !lines_is_comment(&reading->lines, line))
            code = add_line(reading, line);
    }
    return code == TFRD_END ? TFRD_OK : code;
}

static int read_file(struct input_file *file, tfrd_error *error)
{
    struct packer *packer = file->packer;
    int code = packer_refuse_ranges(packer, "JSON Lines", error);
    if (code)
        return code;
    bool is_first = !packer->learnt;
    if (is_first)
        packer->learnt = calloc(1, sizeof(struct json_keys));
    struct reading reading = {.record = {.packer = packer, .keys = packer->learnt, .error = error}};
    if (!packer->learnt || !buffer_printf(&reading.name, "%s", ""))
        return error_memory(error);

    code = lines_init(&reading.lines, file, error);
    if (!code && is_first)
        code = read_lines(&reading, true);
    if (!code)
        code = read_lines(&reading, false);
    lines_deinit(&reading.lines);
    buffer_deinit(&reading.name);
    buffer_deinit(&reading.mended);
    return code;
}

static int finish(struct packer *packer, tfrd_error *error)
{
    (void)error;
    json_keys_report(packer->learnt, packer);
    return TFRD_OK;
}

const struct input_format json_lines_format = {.read = read_file, .finish = finish, .forget = json_keys_free};
