#include "pack/table_row.h"

#include <xxhash.h>

/* Once words lead by this many, a column is text beyond doubt, and its cells are no longer looked into. */
#define CLEAR_LEAD 1000

/* One cell on its way into a feature. */
struct cell {
    const struct table_row *row;
    struct table_feature *feature;
    size_t column;
    struct bytes stored; /* as in the file */
    struct bytes value;  /* the default if it is missing; NULL data if there is none */
    struct bytes text;   /* the value, with no spaces round it */
};

#define cell_fail(cell, format, ...)                                                                                   \
    place_fail((cell)->row->cells->place, (cell)->row->error, "column %zu (\"%s\"): \"%s\" " format, (cell)->column,   \
               excerpt_of(bytes_of((cell)->row->table->names[(cell)->column])).text,                                   \
               excerpt_of((cell)->value.data ? (cell)->value : (cell)->stored).text, __VA_ARGS__)

static const struct table_settings *settings_of(const struct cell *cell)
{
    return cell->row->cells->settings;
}

/* As in 'NAME=int64:list'. */
static struct shell_word type_option(const struct cell *cell, const char *type)
{
    const struct table_feature *feature = cell->feature;
    return shell_assignment(feature->count == 1 ? cell->row->table->names[cell->column] : feature->field.name, type);
}

static struct shell_word list_option(const struct cell *cell)
{
    return type_option(cell, dtype_is_float(cell->feature->field.dtype) ? "float32:list" : "int64:list");
}

static inline bool has_plain_ends(struct bytes text)
{
    return text.size && text.data[0] > ' ' && text.data[0] < 0x80 && text.data[text.size - 1] > ' ' &&
           text.data[text.size - 1] < 0x80;
}

static inline struct cell cell_at(const struct table_row *row, struct table_feature *feature, size_t column)
{
    const struct table_settings *settings = row->cells->settings;
    struct bytes stored = row->cells->items[column];
    struct cell cell = {row, feature, column, stored, stored, has_plain_ends(stored) ? stored : text_trimmed(stored)};
    if (settings->keeps_spaces && !cell.text.size)
        cell.text = stored;
    bool is_number = cell.text.size && cell.text.data[0] >= '+' && cell.text.data[0] <= '9';
    if ((settings->missing || !is_number) && cell_is_missing(cell.text, settings)) {
        cell.value = settings->fallback ? bytes_of(settings->fallback) : (struct bytes){0};
        cell.text = text_trimmed(cell.value);
    }
    return cell;
}

static void count_word(struct cell_census *census, struct bytes word)
{
    if (census->different_words > TABLE_FEW_WORDS)
        return;
    uint64_t hash = XXH3_64bits(word.data, word.size);
    for (size_t i = 0; i < census->different_words; i++) {
        if (census->word_hashes[i] == hash)
            return;
    }
    if (census->different_words < TABLE_FEW_WORDS)
        census->word_hashes[census->different_words] = hash;
    census->different_words++;
}

static void count_cell(const struct cell *cell, const struct number *number)
{
    struct cell_census *census = &cell->feature->census;
    struct place place = cell->row->cells->place;
    enum spelling spelling = SPELLING_NUMBER;
    if (number->form == FORM_DIGITS) {
        sighting_add(number->exponent || number->digits > INT64_MAX ? &census->too_long : &census->padded, place,
                     cell->text);
    } else if (number->form & FORMS_POINT && cell->text.data[0] == '0' && cell->text.data[1] != '.') {
        sighting_add(&census->padded, place, cell->text);
    } else if (number->form == FORM_TEXT) {
        uint64_t others = 0;
        for (int i = SPELLING_NUMBER; i < SPELLING_DATE; i++)
            others += census->spellings[i].count;
        uint64_t texts = census->spellings[SPELLING_WORD].count + census->spellings[SPELLING_DATE].count;
        spelling = texts > others + CLEAR_LEAD ? SPELLING_WORD : spelling_of(cell->text);
        count_word(census, cell->text);
    }
    sighting_add(&census->spellings[spelling], place, cell->text);
}

static void count_losses(const struct cell *cell)
{
    const struct cells *cells = cell->row->cells;
    struct cell_census *census = &cell->feature->census;
    if (cell->value.data != cell->stored.data && cell->stored.size)
        sighting_add(text_trimmed(cell->stored).size ? &census->missing : &census->trimmed, cells->place, cell->stored);
    else if (cell->column == cells->first_trimmed)
        sighting_add(&census->trimmed, cells->place, cell->stored);
}

static void note_form(const struct cell *cell, const struct number *number)
{
    struct table_feature *feature = cell->feature;
    if (likely(feature->type.forms & number->form) || number->form == FORM_TEXT)
        return;
    feature->census.newest_form.count = 0;
    sighting_add(&feature->census.newest_form, cell->row->cells->place, cell->text);
}

static int learn_type(const struct cell *cell, const struct number *number)
{
    const struct table_row *row = cell->row;
    struct column_type *type = &cell->feature->type;
    if (row->is_counted)
        count_cell(cell, number);
    bool had_values = type->forms != 0;
    tfrd_dtype before = column_type_dtype(type);
    note_form(cell, number);
    column_type_add(type, number, row->cells->place);
    tfrd_dtype now = column_type_dtype(type);
    if (now == before || !had_values || row->is_sample)
        return TFRD_OK;
    if (!row->packer->can_repeat)
        return cell_fail(cell, "is not %s like the cells above it, and a pipe cannot be read twice\n  pass --type %s",
                         dtype_name(before), type_option(cell, dtype_name(now)).text);
    row->packer->must_repeat = true;
    return TFRD_OK;
}

static int learn_lists(const struct cell *cell)
{
    const struct table_row *row = cell->row;
    cell->feature->holds_lists = true;
    if (row->is_sample)
        return TFRD_OK;
    if (!row->packer->can_repeat)
        return cell_fail(cell, "is the first list in its column, and a pipe cannot be read twice\n  pass --type %s",
                         list_option(cell).text);
    row->packer->must_repeat = true;
    return TFRD_OK;
}

static int refuse_number(const struct cell *cell, const struct number *number, tfrd_dtype dtype)
{
    if (number->form == FORM_GROUPED)
        return cell_fail(cell,
                         "has separators of thousands, or is a list\n"
                         "  name the decimal mark with --decimal . or --decimal , or pass --type %s",
                         list_option(cell).text);
    if (number->form == FORM_TEXT)
        return cell_fail(cell, "is not a number that %s holds\n  list what means missing with --na, or pass --type %s",
                         dtype_name(dtype), type_option(cell, "bytes").text);
    if (number->form & FORMS_COMMA && !dtype_is_float(dtype))
        return cell_fail(cell,
                         "is not a number that %s holds\n  pass --decimal . if the comma marks thousands, "
                         "or --type %s for a list",
                         dtype_name(dtype), list_option(cell).text);
    return cell_fail(cell, "is not a number that %s holds\n  keep it with --type %s, or as text with --type %s",
                     dtype_name(dtype), type_option(cell, "float64").text, type_option(cell, "bytes").text);
}

static int gather_number(const struct cell *cell, const struct number *number, tfrd_dtype dtype)
{
    uint64_t value;
    if (unlikely(!number_store(&value, number, dtype)))
        return refuse_number(cell, number, dtype);
    struct stored_form form = stored_form_of(dtype, cell->feature->field.is_raw);
    struct sighting *rounded = &cell->feature->type.rounded;
    if (unlikely(dtype == TFRD_FLOAT64 && !form.is_raw && !rounded->count && !number_fits_float(number)))
        sighting_add(rounded, cell->row->cells->place, number->text);
    if (unlikely(!stored_form_gather(form, &cell->row->packer->row, &value, dtype)))
        return cell_fail(cell, "is too large for int64\n  keep it with --type %s",
                         type_option(cell, "uint64:raw").text);
    return TFRD_OK;
}

static int gather_string(const struct cell *cell)
{
    if (cell->value.size && !wire_is_utf8(cell->value))
        return cell_fail(cell, "is not UTF-8\n  name the file's encoding, as in --encoding %s", "windows-1252");
    row_gather_string(&cell->row->packer->row, cell->value);
    return TFRD_OK;
}

static int gather_missing(const struct cell *cell, tfrd_dtype dtype)
{
    if (dtype == TFRD_BYTES)
        return gather_string(cell);
    if (dtype_is_float(dtype) && spelling_is_nan(text_trimmed(cell->stored)))
        return gather_number(cell, &NUMBER_NAN, dtype);
    return cell_fail(cell, "is missing, and its field has no room for a gap\n  pass %s, as in --default 0",
                     "--default VALUE");
}

static int read_inferred_cell(const struct cell *cell, bool gathers)
{
    uint8_t spare[NUMBER_MAX_TEXT];
    struct number number = spelling_parse_plain(cell->text, settings_of(cell)->decimal, spare);
    if (number.form == FORM_TEXT && spelling_is_nan(cell->value))
        number = NUMBER_NAN;
    int code = learn_type(cell, &number);
    if (code || !gathers || cell->row->packer->must_repeat)
        return code;
    tfrd_dtype dtype = column_type_dtype(&cell->feature->type);
    return dtype == TFRD_BYTES ? gather_string(cell) : gather_number(cell, &number, dtype);
}

/* For a column that was given its type: any spelling of one number. */
static struct number parse_given(struct bytes text, char decimal, uint8_t *spare, bool *may_be_list)
{
    *may_be_list = false;
    struct number number = spelling_parse_plain(text, decimal, spare);
    if (likely(number.form != FORM_TEXT))
        return number;
    if (spelling_is_nan(text))
        return NUMBER_NAN;
    number = spelling_parse_boolean(text);
    if (number.form != FORM_TEXT)
        return number;
    return spelling_parse_amount(text, decimal, spare, may_be_list);
}

static int gather_list(const struct cell *cell)
{
    char decimal = settings_of(cell)->decimal;
    struct bytes rest = cell->text;
    size_t count = 0;
    for (struct bytes item; spelling_next_item(&rest, decimal, &item); count++) {
        uint8_t spare[NUMBER_MAX_TEXT];
        bool ignored;
        struct number number = parse_given(item, decimal, spare, &ignored);
        int code = gather_number(cell, &number, cell->feature->field.dtype);
        if (code)
            return code;
    }
    if (cell->row->is_counted) {
        bool is_single = count == 1 && cell->text.data[0] != '[';
        sighting_add(&cell->feature->census.spellings[is_single ? SPELLING_NUMBER : SPELLING_LIST],
                     cell->row->cells->place, cell->text);
    }
    return TFRD_OK;
}

static int read_given_cell(const struct cell *cell, bool gathers)
{
    struct table_feature *feature = cell->feature;
    tfrd_dtype dtype = feature->field.dtype;
    if (dtype == TFRD_BYTES)
        return gathers ? gather_string(cell) : TFRD_OK;

    char decimal = settings_of(cell)->decimal;
    uint8_t spare[NUMBER_MAX_TEXT];
    bool may_be_list = false;
    struct number number = {.form = FORM_TEXT};
    if (!feature->holds_lists) {
        number = parse_given(cell->text, decimal, spare, &may_be_list);
        if (number.form == FORM_TEXT && spelling_is_list(cell->text, decimal) && learn_lists(cell))
            return cell->row->error->code;
    }
    if (!gathers)
        return TFRD_OK;
    if (feature->holds_lists)
        return gather_list(cell);
    if (may_be_list)
        return cell_fail(cell, "may be one number or a list\n  pass --decimal . or --decimal , for one, or --type %s",
                         list_option(cell).text);
    note_form(cell, &number);
    feature->type.forms |= number.form;
    return gather_number(cell, &number, dtype);
}

/* A wide range of one given type is nearly all plain numbers, of forms that have been seen. This takes those in bulk,
 * and returns the first column that needs a closer look. */
static size_t gather_plain_run(const struct table_row *row, const struct table_feature *feature, size_t column)
{
    const struct table_settings *settings = row->cells->settings;
    tfrd_dtype dtype = feature->field.dtype;
    if (!feature->field.has_dtype || feature->holds_lists || settings->missing || settings->decimal ||
        dtype == TFRD_BYTES || stored_form_of(dtype, feature->field.is_raw).dtype != dtype)
        return column;
    uint8_t values[4096];
    size_t size = 0;
    for (; column < feature->first + feature->count; column++) {
        struct number number = number_parse(row->cells->items[column]);
        if (!(feature->type.forms & number.form) || !number_store(values + size, &number, dtype))
            break;
        size += dtype_size(dtype);
        if (size == sizeof values) {
            row_gather_numbers(&row->packer->row, values, size);
            size = 0;
        }
    }
    row_gather_numbers(&row->packer->row, values, size);
    return column;
}

static int add_feature(const struct table_row *row, struct table_feature *feature)
{
    bool gathers = !row->is_sample;
    size_t end = feature->first + feature->count;
    for (size_t column = feature->first; column < end; column++) {
        if (gathers && feature->count > 1)
            column = gather_plain_run(row, feature, column);
        if (column == end)
            break;
        struct cell cell = cell_at(row, feature, column);
        if (row->is_counted)
            count_losses(&cell);
        if (!cell.value.data && feature->may_be_absent)
            return TFRD_OK;
        int code = TFRD_OK;
        if (!cell.value.data && gathers && !row->packer->must_repeat)
            code = gather_missing(&cell, table_feature_dtype(feature));
        else if (cell.value.data)
            code = feature->field.has_dtype ? read_given_cell(&cell, gathers) : read_inferred_cell(&cell, gathers);
        if (code)
            return code;
    }
    if (gathers) {
        struct stored_form form = stored_form_of(table_feature_dtype(feature), feature->field.is_raw);
        stored_form_put(form, &row->packer->row, feature->field.name);
    }
    return TFRD_OK;
}

int table_row_add(const struct table_row *row)
{
    for (size_t i = 0; i < row->table->feature_count; i++) {
        int code = add_feature(row, &row->table->features[i]);
        if (code)
            return code;
    }
    return TFRD_OK;
}
