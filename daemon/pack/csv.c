/* CSV and TSV. Types are guessed from the first rows; if a later cell widens one, the table is read again. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "feature/convert.h"
#include "pack/table.h"

#define NAN_SPELLINGS "nan,NaN,NAN,-nan"

struct reading {
    struct packer *packer;
    struct table *table;
    struct cells cells;
    bool has_header;
    bool is_learning; /* from the sample, so nothing is written */
    tfrd_error *error;
};

#define cell_fail(reading, column, cell, format, ...)                                                                  \
    lines_fail(&(reading)->cells.lines, (reading)->cells.line, (reading)->error,                                       \
               "column %zu (\"%s\"): \"%.*s\" " format, column, (reading)->table->names[column],                       \
               (int)MIN((cell).size, 60), (cell).data, __VA_ARGS__)

/* Gives the cell, or the default for a missing one; NULL data if there is neither. */
static struct bytes present(const struct reading *reading, size_t column)
{
    const struct pack_settings *settings = reading->packer->settings;
    struct bytes cell = reading->cells.items[column];
    if (!cell_is_missing(text_trimmed(cell), settings->missing))
        return cell;
    return settings->fallback ? bytes_of(settings->fallback) : (struct bytes){0};
}

static void note_form(struct reading *reading, struct table_feature *feature, const struct number *number)
{
    bool has_text = feature->type.forms & FORM_TEXT;
    column_type_add(&feature->type, number->form);
    if (has_text)
        return;
    feature->doubt_line = reading->cells.line;
    snprintf(feature->doubt_cell, sizeof feature->doubt_cell, "%.*s", (int)number->text.size, number->text.data);
}

static int infer(struct reading *reading, struct table_feature *feature)
{
    for (size_t column = feature->first; column < feature->first + feature->count; column++) {
        uint8_t spare[NUMBER_MAX_TEXT];
        struct bytes cell = present(reading, column);
        struct number number = notation_parse(&reading->table->notation, text_trimmed(cell), spare);
        if (number.form == FORM_TEXT && cell.size && cell_is_missing(cell, NAN_SPELLINGS))
            number.form = FORM_FLOAT;
        feature->lead += !cell.data || reading->is_learning ? 0 : number.form == FORM_TEXT ? -1 : 1;
        if (!cell.data || feature->type.forms & number.form)
            continue;
        struct column_type before = feature->type;
        note_form(reading, feature, &number);
        if (reading->is_learning || !before.forms || before.dtype == feature->type.dtype)
            continue;
        if (!reading->packer->can_repeat)
            return cell_fail(
                reading, column, cell,
                "is not %s like the cells above it, and a pipe cannot be read twice\n  pass --type '%s=%s'",
                dtype_name(before.dtype), reading->table->names[column], dtype_name(feature->type.dtype));
        reading->packer->must_repeat = true;
    }
    return TFRD_OK;
}

static int refuse_missing(struct reading *reading, size_t column)
{
    return cell_fail(reading, column, reading->cells.items[column],
                     "is missing, and its field has no room for a gap\n  pass %s, as in --default 0",
                     "--default VALUE");
}

static int add_strings(struct reading *reading, const struct table_feature *feature)
{
    row_begin(&reading->packer->row, bytes_of(feature->field.name), EXAMPLE_BYTES);
    for (size_t column = feature->first; column < feature->first + feature->count; column++) {
        struct bytes cell = present(reading, column);
        if (cell.size && !wire_is_utf8(cell))
            return lines_fail(
                &reading->cells.lines, reading->cells.line, reading->error,
                "column %zu (\"%s\") is not UTF-8\n  name the file's encoding, as in --encoding windows-1252", column,
                reading->table->names[column]);
        row_add_string(&reading->packer->row, cell);
    }
    return TFRD_OK;
}

/* For a cell that is not simply a number: it may have spaces in its quotes, be missing, or be nan. */
static int store_odd_cell(struct reading *reading, size_t column, tfrd_dtype dtype, uint8_t *out)
{
    uint8_t spare[NUMBER_MAX_TEXT];
    struct bytes stored = text_trimmed(reading->cells.items[column]), cell = present(reading, column);
    struct bytes wanted = cell.data ? text_trimmed(cell) : stored;
    if (dtype_is_float(dtype) && wanted.size && cell_is_missing(wanted, NAN_SPELLINGS))
        return convert(out, dtype, &(double){NAN}, TFRD_FLOAT64, 1), TFRD_OK;
    if (!cell.data)
        return refuse_missing(reading, column);
    struct number number = notation_parse(&reading->table->notation, wanted, spare);
    if (number_store(out, &number, dtype))
        return TFRD_OK;
    return cell_fail(reading, column, cell, "is not a number that %s holds\n  %s", dtype_name(dtype),
                     number.form == FORM_GROUPED
                         ? "say which mark is the decimal one, with --decimal . or --decimal ,"
                         : "give the column another type with --type or --field, or list what means missing with --na");
}

static int add_numbers(struct reading *reading, struct table_feature *feature, tfrd_dtype dtype)
{
    struct row *row = &reading->packer->row;
    const struct field *field = &feature->field;
    bool has_own_missing = reading->packer->settings->missing;
    tfrd_dtype stored = field->is_raw ? dtype : dtype_is_float(dtype) ? TFRD_FLOAT32 : TFRD_INT64;
    size_t size = dtype_size(stored);
    row_begin(row, bytes_of(field->name),
              field->is_raw          ? EXAMPLE_BYTES
              : stored == TFRD_INT64 ? EXAMPLE_INT64
                                     : EXAMPLE_FLOAT);
    uint8_t *out = row_add_room(row, feature->count * (field->is_raw ? size : 1));
    if (!out)
        return error_memory(reading->error);
    for (size_t column = feature->first; column < feature->first + feature->count; column++, out += size) {
        uint8_t spare[NUMBER_MAX_TEXT], narrow[8], *place = stored == dtype ? out : narrow;
        struct number number = notation_parse(&reading->table->notation, reading->cells.items[column], spare);
        if (unlikely(has_own_missing || !number_store(place, &number, dtype)) &&
            store_odd_cell(reading, column, dtype, place))
            return reading->error->code;
        if (unlikely(!(feature->type.forms & number.form)) && number.form != FORM_TEXT)
            note_form(reading, feature, &number);
        if (place != out && !convert(out, stored, narrow, dtype, 1))
            return cell_fail(reading, column, number.text, "is too large for %s\n  store it raw", "int64");
    }
    return TFRD_OK;
}

static int add_feature(struct reading *reading, struct table_feature *feature)
{
    int code = feature->field.dtype < 0 ? infer(reading, feature) : TFRD_OK;
    if (code || reading->is_learning || reading->packer->must_repeat)
        return code;
    if (feature->count == 1 && !feature->field.is_raw && !present(reading, feature->first).data)
        return TFRD_OK;
    tfrd_dtype dtype = feature->field.dtype >= 0 ? (tfrd_dtype)feature->field.dtype
                       : feature->type.forms     ? feature->type.dtype
                                                 : TFRD_FLOAT32;
    return dtype == TFRD_BYTES ? add_strings(reading, feature) : add_numbers(reading, feature, dtype);
}

static int check_row(struct reading *reading)
{
    struct cells *cells = &reading->cells;
    size_t wanted = reading->table->column_count;
    while (cells->count > wanted && !cells->items[cells->count - 1].size)
        cells->count--;
    if (cells->count != wanted)
        return lines_fail(
            &cells->lines, cells->line, reading->error,
            "the row has %zu cells, and the %s has %zu\n"
            "  mend the row, or pass --delimiter or --skip-rows; a cell that holds the delimiter needs quotes",
            cells->count, reading->has_header ? "header" : "first row", wanted);
    if (reading->has_header && wanted > 1 && table_is_header(reading->table, cells))
        return lines_fail(&cells->lines, cells->line, reading->error,
                          "the header comes again, as if files had been joined\n"
                          "  remove the line, or give the files one by one");
    return TFRD_OK;
}

static int read_rows(struct reading *reading, bool is_learning)
{
    struct table *table = reading->table;
    reading->is_learning = is_learning;
    lines_rewind(&reading->cells.lines, is_learning);
    int code = reading->has_header ? cells_next(&reading->cells, reading->error) : TFRD_OK;
    while (!code && !(code = cells_next(&reading->cells, reading->error)) && !(code = check_row(reading))) {
        for (size_t i = 0; !code && i < table->feature_count; i++)
            code = add_feature(reading, &table->features[i]);
        if (!code && !is_learning)
            code = packer_emit(reading->packer, reading->error);
    }
    return code == TFRD_END ? TFRD_OK : code;
}

static bool holds_numbers(const struct table_feature *feature)
{
    return (feature->field.dtype < 0 ? (int)feature->type.dtype : feature->field.dtype) != TFRD_BYTES;
}

/* Only the whole table shows whether a mark is a decimal one. */
static int refuse_doubts(struct reading *reading)
{
    struct table *table = reading->table;
    for (size_t i = 0; i < table->feature_count; i++)
        table->notation.has_commas |=
            holds_numbers(&table->features[i]) && table->features[i].type.forms & (FORM_COMMA | FORM_COMMA_3);
    for (const struct table_feature *feature = table->features; feature < table->features + table->feature_count;
         feature++) {
        const char *doubt = holds_numbers(feature) ? column_type_doubt(&feature->type, &table->notation) : NULL;
        if (feature->type.forms & FORM_TEXT && feature->lead >= 0)
            packer_note(reading->packer,
                        "%s: line %" PRIu64
                        ": column %zu (\"%s\") is mostly numbers, but is stored as text because of \"%s\"; "
                        "mend such cells, or list them with --na",
                        reading->cells.lines.inlet->path, feature->doubt_line, feature->first,
                        table->names[feature->first], feature->doubt_cell);
        if (doubt)
            return lines_fail(&reading->cells.lines, feature->doubt_line, reading->error,
                              "column %zu (\"%s\") %s: \"%s\"\n  pass --decimal . or --decimal , or keep it as text "
                              "with --type '%s=bytes'",
                              feature->first, table->names[feature->first], doubt, feature->doubt_cell,
                              table->names[feature->first]);
    }
    return TFRD_OK;
}

static int read_table(struct reading *reading)
{
    struct packer *packer = reading->packer;
    struct cells *cells = &reading->cells;
    struct layout layout;
    int code = layout_find(&layout, cells, !fields_are_numbered(packer->settings), reading->error);
    lines_rewind(&cells->lines, true);
    if (code || (code = cells_next(cells, reading->error)))
        return code == TFRD_END ? TFRD_OK : code;
    reading->has_header = layout.header_line;

    bool is_first = !packer->memory;
    packer->forget = table_free;
    if (is_first) {
        code = table_new(&reading->table, cells, reading->has_header, reading->error);
        packer->memory = reading->table;
    } else if (reading->table = packer->memory, reading->has_header && !table_is_header(reading->table, cells)) {
        code = lines_fail(&cells->lines, cells->line, reading->error,
                          "the header differs from the first input's\n  give every input the same columns");
    }
    if (code || (is_first && (code = read_rows(reading, true))) || (code = read_rows(reading, false)))
        return code;
    return packer->must_repeat ? TFRD_OK : refuse_doubts(reading);
}

int pack_table(struct packer *packer, struct inlet *inlet, tfrd_error *error)
{
    struct reading reading = {packer, .error = error};
    int code = cells_init(&reading.cells, inlet, error);
    code = code ? code : read_table(&reading);
    cells_deinit(&reading.cells);
    return code;
}
