#include "pack/table.h"

#include <stdlib.h>

#include "base/io.h"
#include "base/likeness.h"
#include "proto/quantity.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void table_free(void *learnt)
{
    struct table *table = learnt;
    for (size_t i = 0; i < table->column_count; i++)
        free(table->names[i]);
    free(table->names);
    free(table->features);
    free(table);
}

tfrd_dtype table_feature_dtype(const struct table_feature *feature)
{
    if (feature->field.has_dtype)
        return feature->field.dtype;
    return feature->type.forms ? column_type_dtype(&feature->type) : TFRD_FLOAT32;
}

bool fields_are_numbered(const struct pack_settings *settings)
{
    bool has_range = false;
    for (size_t i = 0; i < settings->field_count; i++) {
        const struct field *field = &settings->fields[i];
        if (field->kind != FIELD_RANGE)
            continue;
        if (strspn(field->range, "0123456789.") < strlen(field->range))
            return false;
        has_range = true;
    }
    return has_range;
}

static bool is_named(const struct table *table, size_t column, struct bytes name)
{
    return bytes_are(name, table->names[column]);
}

bool table_is_header(const struct table *table, const struct cells *cells)
{
    size_t matches = 0;
    for (size_t i = 0; i < MIN(cells->count, table->column_count); i++) {
        struct bytes cell = text_trimmed(cells->items[i]);
        if (i == 0 && text_starts_with(cell, BYTE_ORDER_MARK))
            cell = (struct bytes){cell.data + strlen(BYTE_ORDER_MARK), cell.size - strlen(BYTE_ORDER_MARK)};
        if (cell.size && !is_named(table, i, cell))
            return false;
        matches += cell.size > 0;
    }
    return 2 * matches >= table->column_count;
}

/* A number counts from 0, and wins over a name that is a number. */
static bool find_column(const struct table *table, struct bytes name, size_t *column)
{
    uint64_t number;
    if (quantity_parse_count(excerpt_of(name).text, &number) && number < table->column_count) {
        *column = number;
        return true;
    }
    for (*column = 0; *column < table->column_count; ++*column) {
        if (is_named(table, *column, name))
            return true;
    }
    return false;
}

static int refuse_column(const struct table *table, const struct field *field, struct bytes name, tfrd_error *error)
{
    const char *nearest = NULL;
    for (size_t i = 0; !nearest && i < table->column_count; i++) {
        if (number_parse(name).form == FORM_TEXT && likeness(name, bytes_of(table->names[i])))
            nearest = table->names[i];
    }
    return error_set(error, TFRD_ERROR_USAGE,
                     "--%s %s: the table has no column \"%s\"\n  its columns are 0..%zu, %s \"%s\"",
                     field->kind == FIELD_TYPE ? "type" : "field", field->name, excerpt_of(name).text,
                     table->column_count - 1, nearest ? "and one is named" : "the first being",
                     excerpt_of(bytes_of(nearest ? nearest : table->names[0])).text);
}

/* A column's own name may hold two dots. */
static int find_range(const struct table *table, const struct field *field, size_t *first, size_t *last,
                      tfrd_error *error)
{
    struct bytes whole = bytes_of(field->range);
    if (find_column(table, whole, first)) {
        *last = *first;
        return TFRD_OK;
    }
    const char *dots = strstr(field->range, "..");
    if (!dots)
        return refuse_column(table, field, whole, error);
    struct bytes from = {whole.data, (size_t)(dots - field->range)};
    struct bytes to = bytes_of(dots + 2);
    *first = 0;
    *last = table->column_count - 1;
    if (from.size && !find_column(table, from, first))
        return refuse_column(table, field, from, error);
    if (to.size && !find_column(table, to, last))
        return refuse_column(table, field, to, error);
    if (*first > *last)
        return error_set(error, TFRD_ERROR_USAGE, "--field %s: the range %s runs backward", field->name, field->range);
    return TFRD_OK;
}

static void add_feature(struct table *table, struct field field, size_t first, size_t count)
{
    bool may_be_absent = count == 1 && !field.is_raw;
    table->features[table->feature_count++] = (struct table_feature){
        .field = field, .first = first, .count = count, .may_be_absent = may_be_absent, .holds_lists = field.is_list};
}

static int add_features(struct table *table, const struct pack_settings *settings, tfrd_error *error)
{
    for (size_t i = 0; i < settings->field_count; i++) {
        const struct field *field = &settings->fields[i];
        if (field->kind != FIELD_RANGE)
            continue;
        size_t first, last;
        int code = find_range(table, field, &first, &last, error);
        if (code)
            return code;
        add_feature(table, *field, first, last - first + 1);
    }
    if (table->feature_count)
        return TFRD_OK;
    for (size_t i = 0; i < table->column_count; i++)
        add_feature(table, (struct field){.kind = FIELD_RANGE, .name = table->names[i]}, i, 1);
    return TFRD_OK;
}

/* A --type names a column, or else a --field. */
static int apply_type(struct table *table, const struct field *type, tfrd_error *error)
{
    size_t column;
    bool is_column = find_column(table, bytes_of(type->name), &column);
    bool is_applied = false;
    for (size_t i = 0; i < table->feature_count; i++) {
        struct table_feature *feature = &table->features[i];
        bool is_meant = strcmp(feature->field.name, type->name) == 0;
        if (is_column)
            is_meant = feature->first == column && feature->count == 1;
        if (!is_meant)
            continue;
        feature->field.has_dtype = true;
        feature->field.dtype = type->dtype;
        feature->field.is_raw |= type->is_raw;
        feature->field.is_list |= type->is_list;
        feature->holds_lists |= type->is_list;
        is_applied = true;
    }
    return is_column || is_applied ? TFRD_OK : refuse_column(table, type, bytes_of(type->name), error);
}

static int compare_features(const void *left, const void *right)
{
    return strcmp((*(struct table_feature *const *)left)->field.name,
                  (*(struct table_feature *const *)right)->field.name);
}

static int refuse_repeated_names(const struct table *table, struct place place, tfrd_error *error)
{
    struct table_feature **sorted = calloc(table->feature_count + 1, sizeof(struct table_feature *));
    if (!sorted)
        return error_memory(error);
    for (size_t i = 0; i < table->feature_count; i++)
        sorted[i] = &table->features[i];
    qsort(sorted, table->feature_count, sizeof(struct table_feature *), compare_features);
    int code = TFRD_OK;
    for (size_t i = 1; !code && i < table->feature_count; i++) {
        if (compare_features(&sorted[i - 1], &sorted[i]) != 0)
            continue;
        size_t first = MIN(sorted[i - 1]->first, sorted[i]->first);
        size_t second = MAX(sorted[i - 1]->first, sorted[i]->first);
        code = place_fail(place, error,
                          "columns %zu and %zu are both named \"%s\"\n"
                          "  choose them by number, with --field NAME=%zu, or pass --no-header if this row is data",
                          first, second, excerpt_of(bytes_of(sorted[i]->field.name)).text, second);
    }
    free(sorted);
    return code;
}

static int name_columns(struct table *table, const struct cells *cells, bool has_header, tfrd_error *error)
{
    for (size_t i = 0; i < cells->count; i++) {
        struct bytes name = has_header ? text_trimmed(cells->items[i]) : bytes_of("");
        if (!wire_is_utf8(name) || memchr(name.data, '\0', name.size))
            return place_fail(
                cells->place, error,
                "the name of column %zu is not UTF-8\n  name the file's encoding, as in --encoding windows-1252", i);
        table->names[i] = name.size ? strndup((const char *)name.data, name.size) : io_format("column_%zu", i);
        if (!table->names[i])
            return error_memory(error);
        table->column_count++;
    }
    return TFRD_OK;
}

int table_new(struct table **result, const struct cells *cells, bool has_header, tfrd_error *error)
{
    const struct packer *packer = cells->lines.file->packer;
    const struct pack_settings *settings = packer->settings;
    struct table *table = calloc(1, sizeof *table);
    *result = table;
    if (!table)
        return error_memory(error);
    table->has_semicolons = strcmp(cells->delimiter, ";") == 0;
    table->is_spaced = has_header && cells->first_trimmed != SIZE_MAX;
    table->names = calloc(cells->count, sizeof *table->names);
    table->features = calloc(cells->count + settings->field_count, sizeof *table->features);
    if (!table->names || !table->features)
        return error_memory(error);

    int code = name_columns(table, cells, has_header, error);
    if (!code)
        code = add_features(table, settings, error);
    for (size_t i = 0; !code && i < settings->field_count; i++) {
        if (settings->fields[i].kind == FIELD_TYPE)
            code = apply_type(table, &settings->fields[i], error);
    }
    return code ? code : refuse_repeated_names(table, cells->place, error);
}
