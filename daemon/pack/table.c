#include "pack/table.h"

#include <stdlib.h>

#include "base/io.h"
#include "base/likeness.h"
#include "proto/quantity.h"

void table_free(void *memory)
{
    struct table *table = memory;
    for (size_t i = 0; i < table->column_count; i++)
        free(table->names[i]);
    free(table->names);
    free(table->features);
    free(table);
}

bool fields_are_numbered(const struct pack_settings *settings)
{
    size_t numbered = 0, named = 0;
    for (const struct field *field = settings->fields; field < settings->fields + settings->field_count; field++) {
        if (field->kind == FIELD_RANGE)
            ++*(field->range[strspn(field->range, "0123456789.")] ? &named : &numbered);
    }
    return numbered && !named;
}

bool table_is_header(const struct table *table, const struct cells *cells)
{
    size_t matches = 0;
    for (size_t i = 0; i < MIN(cells->count, table->column_count); i++) {
        struct bytes cell = text_trimmed(cells->items[i]);
        if (i == 0 && cell.size >= 3 && memcmp(cell.data, "\xef\xbb\xbf", 3) == 0)
            cell = (struct bytes){cell.data + 3, cell.size - 3};
        if (cell.size && (cell.size != strlen(table->names[i]) || memcmp(cell.data, table->names[i], cell.size) != 0))
            return false;
        matches += cell.size > 0;
    }
    return 2 * matches >= table->column_count;
}

/* A number counts from 0, and wins over a name that is a number. */
static int find_column(const struct table *table, const struct field *field, const char *text, size_t size,
                       size_t *column, tfrd_error *error)
{
    char *name = strndup(text, size);
    const char *nearest = NULL;
    uint64_t number = UINT64_MAX;
    if (!name)
        return error_memory(error);
    bool is_number = quantity_parse_count(name, &number);
    number = is_number ? number : UINT64_MAX;
    for (size_t i = 0; number >= table->column_count && i < table->column_count; i++) {
        number = strcmp(table->names[i], name) == 0 ? i : number;
        nearest =
            !nearest && !is_number && likeness(bytes_of(name), bytes_of(table->names[i])) ? table->names[i] : nearest;
    }
    *column = number;
    int code = number < table->column_count
                   ? TFRD_OK
                   : error_set(error, TFRD_ERROR_USAGE,
                               "--%s %s: the table has no column \"%s\"\n  its columns are 0..%zu, %s \"%s\"",
                               field->kind == FIELD_TYPE ? "type" : "field", field->name, name, table->column_count - 1,
                               nearest ? "and one is named" : "the first being", nearest ? nearest : table->names[0]);
    free(name);
    return code;
}

static int add_range(struct table *table, const struct field *field, tfrd_error *error)
{
    const char *range = field->range, *dots = strstr(range, "..");
    size_t first = 0, last = table->column_count - 1;
    if (!dots || find_column(table, field, range, strlen(range), &first, error) == TFRD_OK) {
        if (find_column(table, field, range, strlen(range), &first, error))
            return error->code;
        last = first;
    } else {
        first = 0;
        if ((dots > range && find_column(table, field, range, (size_t)(dots - range), &first, error)) ||
            (dots[2] && find_column(table, field, dots + 2, strlen(dots + 2), &last, error)))
            return error->code;
    }
    if (first > last)
        return error_set(error, TFRD_ERROR_USAGE, "--field %s: the range %s runs backward", field->name, range);
    if (field->dtype == TFRD_FLOAT64 && !field->is_raw)
        return error_set(error, TFRD_ERROR_USAGE,
                         "--field %s: an Example's floats are float32\n  write float32, or float64:raw", field->name);
    table->features[table->feature_count++] = (struct table_feature){*field, first, last - first + 1};
    return TFRD_OK;
}

static int compare_features(const void *left, const void *right)
{
    return strcmp((*(struct table_feature *const *)left)->field.name,
                  (*(struct table_feature *const *)right)->field.name);
}

static int refuse_repeated_names(const struct table *table, const struct cells *cells, tfrd_error *error)
{
    struct table_feature **sorted = calloc(table->feature_count + 1, sizeof *sorted);
    int code = sorted ? TFRD_OK : error_memory(error);
    for (size_t i = 0; sorted && i < table->feature_count; i++)
        sorted[i] = &table->features[i];
    if (sorted)
        qsort(sorted, table->feature_count, sizeof *sorted, compare_features);
    for (size_t i = 1; !code && i < table->feature_count; i++) {
        if (compare_features(&sorted[i - 1], &sorted[i]) == 0)
            code =
                lines_fail(&cells->lines, cells->line, error,
                           "columns %zu and %zu are both named \"%s\"\n  choose them by number, with --field NAME=%zu",
                           MIN(sorted[i - 1]->first, sorted[i]->first), MAX(sorted[i - 1]->first, sorted[i]->first),
                           sorted[i]->field.name, sorted[i]->first);
    }
    free(sorted);
    return code;
}

static int add_features(struct table *table, const struct cells *cells, tfrd_error *error)
{
    struct packer *packer = cells->lines.inlet->packer;
    const struct field *fields = packer->settings->fields, *end = fields + packer->settings->field_count;
    int code = TFRD_OK;
    for (const struct field *field = fields; !code && field < end; field++)
        code = field->kind == FIELD_RANGE ? add_range(table, field, error) : TFRD_OK;
    for (size_t i = 0, count = table->feature_count ? 0 : table->column_count; i < count; i++)
        table->features[table->feature_count++] =
            (struct table_feature){{FIELD_RANGE, table->names[i], .dtype = -1}, i, 1};
    for (const struct field *field = fields; !code && field < end; field++) {
        size_t column = 0;
        code = field->kind == FIELD_TYPE ? find_column(table, field, field->name, strlen(field->name), &column, error)
                                         : TFRD_OK;
        for (struct table_feature *feature = table->features;
             field->kind == FIELD_TYPE && feature < table->features + table->feature_count; feature++)
            feature->field.dtype =
                feature->first == column && feature->count == 1 ? field->dtype : feature->field.dtype;
    }
    for (const struct table_feature *feature = table->features; feature < table->features + table->feature_count;
         feature++) {
        if (feature->field.is_raw && feature->field.dtype != TFRD_BYTES)
            packer_hint(packer, feature->field.name, "raw(%s) | reshape(%zu)",
                        dtype_name((tfrd_dtype)feature->field.dtype), feature->count);
    }
    return code ? code : refuse_repeated_names(table, cells, error);
}

int table_new(struct table **result, const struct cells *cells, bool has_header, tfrd_error *error)
{
    const struct pack_settings *settings = cells->lines.inlet->packer->settings;
    struct table *table = *result = calloc(1, sizeof *table);
    if (!table || !(table->names = calloc(cells->count, sizeof *table->names)) ||
        !(table->features = calloc(cells->count + settings->field_count, sizeof *table->features)))
        return error_memory(error);
    table->notation = (struct notation){cells->delimiter, settings->decimal};
    for (size_t i = 0; i < cells->count; i++) {
        struct bytes name = has_header ? text_trimmed(cells->items[i]) : (struct bytes){0};
        if (name.size && (!wire_is_utf8(name) || memchr(name.data, '\0', name.size)))
            return lines_fail(
                &cells->lines, cells->line, error,
                "the name of column %zu is not UTF-8\n  name the file's encoding, as in --encoding windows-1252", i);
        if (!(table->names[table->column_count++] =
                  name.size ? strndup((const char *)name.data, name.size) : io_format("column_%zu", i)))
            return error_memory(error);
    }
    return add_features(table, cells, error);
}
