#include "pack/table_report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define MAX_COLUMN_NOTES 20

struct report {
    const struct table *table;
    struct packer *packer;
    const struct table_settings *settings;
    size_t column_notes;
};

static const char *name_of(const struct report *report, const struct table_feature *feature)
{
    return feature->count == 1 ? report->table->names[feature->first] : feature->field.name;
}

static struct shell_word type_option(const struct report *report, const struct table_feature *feature, const char *type)
{
    return shell_assignment(name_of(report, feature), type);
}

PRINTF_LIKE(4, 5)
static void note_column(struct report *report, const struct table_feature *feature, const struct sighting *sighting,
                        const char *format, ...)
{
    if (report->column_notes++ >= MAX_COLUMN_NOTES)
        return;
    char text[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    place_note(sighting->place, report->packer, "column %zu (\"%s\") %s", feature->first,
               excerpt_of(bytes_of(name_of(report, feature))).text, text);
}

static bool holds_numbers(const struct table_feature *feature)
{
    return table_feature_dtype(feature) != TFRD_BYTES;
}

/* Why a column's decimal marks allow two readings, or NULL. */
static const char *find_doubt(const struct table *table, unsigned forms, bool table_has_commas)
{
    if (forms & FORM_GROUPED)
        return "has numbers with separators of thousands";
    if (forms & FORMS_POINT && forms & FORMS_COMMA)
        return "has both decimal points and decimal commas";
    if (forms & FORM_COMMA_3 && !(forms & FORM_COMMA) && !table->has_semicolons)
        return "has numbers like 1,500, whose comma may mark decimals or thousands";
    if (forms & FORM_POINT_3 && !(forms & FORM_POINT) && table_has_commas)
        return "has numbers like 1.500 in a table with decimal commas, so the point may mark thousands";
    return NULL;
}

static int check_decimal_marks(struct report *report, tfrd_error *error)
{
    const struct table *table = report->table;
    const struct table_feature *with_commas = NULL;
    for (size_t i = 0; !with_commas && i < table->feature_count; i++) {
        if (holds_numbers(&table->features[i]) && table->features[i].type.forms & FORMS_COMMA)
            with_commas = &table->features[i];
    }
    for (size_t i = 0; i < table->feature_count; i++) {
        const struct table_feature *feature = &table->features[i];
        const char *doubt = holds_numbers(feature) ? find_doubt(table, feature->type.forms, with_commas) : NULL;
        const struct sighting *form = &feature->census.newest_form;
        if (doubt)
            return place_fail(form->place, error,
                              "column %zu (\"%s\") %s: \"%s\"\n"
                              "  pass --decimal . or --decimal , or keep it as text with --type %s",
                              feature->first, excerpt_of(bytes_of(name_of(report, feature))).text, doubt,
                              form->example.text, type_option(report, feature, "bytes").text);
    }
    if (with_commas && (!table->has_semicolons || !(with_commas->type.forms & FORM_COMMA)))
        note_column(report, with_commas, &with_commas->census.newest_form,
                    "has commas, which were taken for decimal marks\n"
                    "  pass --decimal , to be sure, --decimal . if they mark thousands, or --type %s for lists",
                    type_option(report, with_commas, "int64:list").text);
    return TFRD_OK;
}

/* A spreadsheet that puts semicolons between cells writes 1200 as 1.200, and a table of such counts has no comma. */
static void note_points(struct report *report)
{
    const struct table *table = report->table;
    const struct table_feature *doubtful = NULL;
    for (size_t i = 0; table->has_semicolons && i < table->feature_count; i++) {
        const struct table_feature *feature = &table->features[i];
        if (holds_numbers(feature) && feature->type.forms & FORM_POINT)
            return;
        if (!doubtful && holds_numbers(feature) && feature->type.forms & FORM_POINT_3)
            doubtful = feature;
    }
    if (doubtful)
        note_column(report, doubtful, &doubtful->census.newest_form,
                    "has numbers like 1.500, whose points were taken for decimal marks\n"
                    "  pass --decimal . to be sure, or --decimal , if they mark thousands");
}

static void note_digits(struct report *report, const struct table_feature *feature)
{
    const struct cell_census *census = &feature->census;
    if (census->too_long.count)
        note_column(report, feature, &census->too_long,
                    "is stored as text, since int64 cannot hold %s\n"
                    "  --type %s keeps numbers up to 2^64 - 1, --type %s rounds any, and --type %s is as now",
                    census->too_long.example.text, type_option(report, feature, "uint64:raw").text,
                    type_option(report, feature, "float64").text, type_option(report, feature, "bytes").text);
    else if (census->padded.count)
        note_column(
            report, feature, &census->padded,
            "is stored as text, to keep the leading zero of %s\n  --type %s stores numbers, and --type %s is as now",
            census->padded.example.text, type_option(report, feature, "int64").text,
            type_option(report, feature, "bytes").text);
}

/* For a column in which most cells hold numbers, in one spelling or another. */
static void note_spelling(struct report *report, const struct table_feature *feature, enum spelling spelling)
{
    const struct sighting *sighting = &feature->census.spellings[spelling];
    const char *example = sighting->example.text;
    struct shell_word as_text = type_option(report, feature, "bytes");
    if (spelling == SPELLING_AMOUNT)
        note_column(report, feature, sighting,
                    "is stored as text, but holds numbers written like \"%s\"\n"
                    "  --type %s reads them, with $2 as 2, (2) as -2 and 2%% as 0.02; float64 keeps more digits, and "
                    "--type %s is as now",
                    example, type_option(report, feature, "float32").text, as_text.text);
    else if (spelling == SPELLING_BOOLEAN)
        note_column(
            report, feature, sighting,
            "is stored as text, but holds booleans\n  --type %s stores them as 1 and 0, and --type %s is as now",
            type_option(report, feature, "bool").text, as_text.text);
    else if (spelling == SPELLING_LIST)
        note_column(report, feature, sighting,
                    "is stored as text, but holds lists of numbers like \"%s\"\n"
                    "  --type %s stores them as lists, and --type %s is as now",
                    example, type_option(report, feature, strchr(example, '.') ? "float32" : "int64").text,
                    as_text.text);
    else
        note_column(report, feature, sighting,
                    "is stored as text, but holds numbers with more to them, like \"%s\"\n"
                    "  take that out of the file, or list such cells with --na; --type %s is as now",
                    example, as_text.text);
}

static void note_text_column(struct report *report, const struct table_feature *feature)
{
    const struct cell_census *census = &feature->census;
    const struct sighting *seen = census->spellings;
    uint64_t texts = seen[SPELLING_WORD].count + seen[SPELLING_DATE].count;
    uint64_t numbers = seen[SPELLING_NUMBER].count;
    enum spelling commonest = SPELLING_AMOUNT;
    for (enum spelling spelling = SPELLING_AMOUNT; spelling <= SPELLING_LIST; spelling++) {
        numbers += seen[spelling].count;
        if (seen[spelling].count > seen[commonest].count)
            commonest = spelling;
    }
    bool has_only_markers = seen[SPELLING_NUMBER].count && census->different_words <= TABLE_FEW_WORDS;
    if (numbers == 0 || (numbers < texts && !has_only_markers))
        return;

    if (seen[commonest].count)
        note_spelling(report, feature, commonest);
    else if (!texts)
        note_digits(report, feature);
    if (!texts)
        return;
    const struct sighting *text = &seen[seen[SPELLING_WORD].count ? SPELLING_WORD : SPELLING_DATE];
    note_column(report, feature, text,
                "is %s numbers, but is stored as text because of \"%s\"\n"
                "  mend such cells, or list them with --na; --type %s is as now",
                numbers < texts ? "partly" : "mostly", text->example.text, type_option(report, feature, "bytes").text);
}

static void note_feature(struct report *report, const struct table_feature *feature)
{
    const struct cell_census *census = &feature->census;
    if (!holds_numbers(feature) && !feature->field.has_dtype)
        note_text_column(report, feature);
    if (holds_numbers(feature) && census->padded.count)
        note_column(report, feature, &census->padded,
                    "is stored as numbers, so %s lost its leading zero\n"
                    "  --type %s keeps codes as text, and --type %s is as now",
                    census->padded.example.text, type_option(report, feature, "bytes").text,
                    type_option(report, feature, dtype_name(table_feature_dtype(feature))).text);
    const struct sighting *rounded = &feature->type.rounded;
    if (feature->field.has_dtype && rounded->count)
        note_column(report, feature, rounded,
                    "is stored as float32, which rounds %s\n  end its --field with :float64:raw to keep it exact",
                    rounded->example.text);
    bool has_no_value = !feature->field.has_dtype && !feature->type.forms;
    if ((!holds_numbers(feature) || has_no_value) && census->missing.count && !report->settings->missing)
        note_column(report, feature, &census->missing,
                    "has %" PRIu64 " cells like \"%s\", which were taken for missing\n"
                    "  --na '' keeps them as text, and --na LIST says what is missing",
                    census->missing.count, census->missing.example.text);

    if (!holds_numbers(feature) && census->trimmed.count && !report->table->is_spaced)
        note_column(report, feature, &census->trimmed,
                    "has spaces round its text, which were dropped\n  --keep-spaces keeps them");

    const struct sighting *lists = &census->spellings[SPELLING_LIST];
    if (feature->holds_lists && !feature->field.is_list && lists->count < census->spellings[SPELLING_NUMBER].count)
        note_column(
            report, feature, lists,
            "mostly holds one number, but was read as lists because of \"%s\"\n"
            "  mend such cells, or pass --type %s to be sure",
            lists->example.text,
            type_option(report, feature, dtype_is_float(feature->field.dtype) ? "float32:list" : "int64:list").text);
}

static void note_quotes(const struct report *report)
{
    const struct row_census *census = &report->table->census;
    struct packer *packer = report->packer;
    if (census->backslash_quotes.count)
        place_note(
            census->backslash_quotes.place, packer,
            "a quoted cell holds \\\", which was kept as it is\n  pass --escape '\\' if that stands for a quote");
    if (report->settings->quoting != QUOTING_INFERRED)
        return;
    const char *remedy = "pass --quote none if quotes are plain text here, or --quote '\"' to be sure";
    if (census->stray_quotes.count && !census->backslash_quotes.count)
        place_note(census->stray_quotes.place, packer,
                   "a cell has quotes round it and single ones inside, and the outer were dropped\n  %s", remedy);
    else if (census->merged.count && (census->bare_quotes.count || !census->needed_quotes.count))
        place_note(census->merged.place, packer,
                   "a quoted cell runs on over lines that could be rows of their own\n  %s", remedy);
    else if (census->quoted.count && census->bare_quotes.count && !census->needed_quotes.count)
        place_note(census->quoted.place, packer,
                   "the quotes round a cell were dropped, though line %" PRIu64 " has quotes as plain text\n  %s",
                   census->bare_quotes.place.line, remedy);

    struct bytes first_name = bytes_of(report->table->names[0]);
    if (first_name.size > 2 && text_starts_with(first_name, "'") && text_ends_with(first_name, "'"))
        packer_note(packer, "the first column is named %s, with its quotes\n  pass --quote \"'\" to drop such quotes",
                    excerpt_of(first_name).text);
}

static void note_rows(const struct report *report)
{
    const struct row_census *census = &report->table->census;
    if (census->empty.count)
        place_note(census->empty.place, report->packer,
                   "left out this row, whose cells are all empty (%" PRIu64 " such rows in all)\n"
                   "  --keep-empty-rows makes a record of each",
                   census->empty.count);
    if (census->after_lone_return.count)
        place_note(census->after_lone_return.place, report->packer,
                   "a carriage return with no line feed was taken to start this row (%" PRIu64 " such rows in all)\n"
                   "  if it is part of a cell, remove it, or put quotes round the cell",
                   census->after_lone_return.count);
    if (census->footer.count)
        place_note(census->footer.place, report->packer,
                   "the last row starts with \"%s\", and was stored like the others\n"
                   "  if it is a total or a footnote, leave it out with --skip-footer %" PRIu64,
                   census->footer.example.text, report->settings->skip_footer + 1);
}

static void add_hint(struct packer *packer, const struct table_feature *feature)
{
    const struct field *field = &feature->field;
    if (!field->is_raw || field->dtype == TFRD_BYTES)
        return;
    if (feature->holds_lists)
        packer_hint(packer, field->name, "raw(%s)", dtype_name(field->dtype));
    else
        packer_hint(packer, field->name, "raw(%s) | reshape(%zu)", dtype_name(field->dtype), feature->count);
}

int table_report(const struct table *table, struct packer *packer, tfrd_error *error)
{
    struct report report = {.table = table, .packer = packer, .settings = &packer->settings->table};
    if (!report.settings->decimal && check_decimal_marks(&report, error))
        return error->code;
    if (!report.settings->decimal)
        note_points(&report);
    note_quotes(&report);
    note_rows(&report);

    struct rounding_note rounding = {0};
    for (size_t i = 0; i < table->feature_count; i++) {
        const struct table_feature *feature = &table->features[i];
        note_feature(&report, feature);
        add_hint(packer, feature);
        if (!feature->field.has_dtype)
            rounding_note_add(&rounding, name_of(&report, feature), &feature->type);
    }
    if (report.column_notes > MAX_COLUMN_NOTES)
        packer_note(packer, "and %zu more such remarks on later columns", report.column_notes - MAX_COLUMN_NOTES);
    rounding_note_tell(&rounding, packer);
    return TFRD_OK;
}
