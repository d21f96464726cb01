#include "pack/csv.h"

#include "pack/layout.h"
#include "pack/table_report.h"
#include "pack/table_row.h"

#define TOTAL_LABELS                                                                                                   \
    "total,totals,grand total,subtotal,sum,all,overall,average,mean,summe,gesamt,insgesamt,totale,totaal,suma"
#define FOOTNOTE_WORDS "source,sources,note,notes,footnote,footnotes,copyright,©,generated,downloaded"
#define MAX_LABEL 12

/* One pass over one input. */
struct reading {
    struct cells cells;
    struct table_row row;
    bool has_header;
    struct sighting blank_lines; /* since the last row, in a table of one column */
    struct sighting footer;      /* if the last row so far looks like one */
    bool has_line_feeds;         /* at the end of a row so far */
    uint64_t after_lone_return;  /* the line after the last row since then that ended with only a CR, or 0 */
};

/* Where rows end with LF, a CR by itself is more likely part of a cell. Returns whether one began or ended this row. */
static bool watch_line_ends(struct reading *reading)
{
    const struct lines *lines = &reading->cells.lines;
    bool follows_one = reading->cells.place.line == reading->after_lone_return;
    if (follows_one && reading->row.is_counted)
        sighting_add(&reading->row.table->census.after_lone_return, reading->cells.place, bytes_of(""));
    reading->has_line_feeds |= text_ends_with(lines->end, "\n");
    if (!reading->has_line_feeds || !text_ends_with(lines->end, "\r"))
        return follows_one;
    reading->after_lone_return = lines->number + 1;
    return true;
}

static const char *quote_advice(const struct quote_use *quotes)
{
    if (quotes->has_backslash)
        return "; pass --escape '\\' if \\\" stands for a quote";
    return quotes->is_quoted ? "; pass --quote none if quotes are plain text here" : "";
}

static int check_width(struct reading *reading, bool has_lone_return)
{
    struct cells *cells = &reading->cells;
    size_t wanted = reading->row.table->column_count;
    while (cells->count > wanted && !cells->items[cells->count - 1].size)
        cells->count--;
    if (cells->count == wanted)
        return TFRD_OK;
    if (cells->count < wanted && cells->settings->allows_short_rows)
        return cells_pad(cells, wanted) ? TFRD_OK : error_memory(reading->row.error);
    const char *advice = "a cell that holds the delimiter needs quotes; --delimiter or --skip-rows may help";
    if (cells->count == wanted + 1 && reading->has_header && cells->place.line == cells->skipped_lines + 2)
        advice = "a cell that holds the delimiter needs quotes, and R's row names need a delimiter before the header; "
                 "--delimiter or --skip-rows may help";
    if (cells->count < wanted)
        advice = "pass --short-rows if its last cells are missing, or --skip-footer N if the table has ended";
    if (cells->count < wanted && has_lone_return)
        advice = "a carriage return with no line feed ends a line here: remove it, or put quotes round its cell";
    if (text_starts_with(cells->items[0], "#") || reading->row.table->names[0][0] == '#')
        advice = "pass --comment '#' if lines that start so are comments, or else --short-rows or --delimiter";
    return place_fail(cells->place, reading->row.error, "the row has %zu cells, and the %s has %zu\n  %s%s",
                      cells->count, reading->has_header ? "header" : "first row", wanted, advice,
                      quote_advice(&cells->quotes));
}

/* A quote that is plain text can swallow the rows up to the next one. Real cells of several lines seldom look like
 * whole rows, so that is refused where the quotes are ill-formed too, or whole rows of tabs lie between them. */
static int check_quotes(struct reading *reading)
{
    const struct cells *cells = &reading->cells;
    const struct quote_use *quotes = &cells->quotes;
    if (!quotes->is_quoted && !quotes->has_bare)
        return TFRD_OK;
    bool may_be_merged = quotes->lines_as_wide && quotes->first_width == reading->row.table->column_count;
    bool has_rows_of_tabs = cells->delimiter[0] == '\t' && quotes->first_width > 1 && quotes->more_lines > 1 &&
                            quotes->lines_as_wide == quotes->more_lines && !quotes->is_needed && !quotes->is_indented;
    if (may_be_merged && (quotes->has_stray || has_rows_of_tabs) && cells->settings->quoting == QUOTING_INFERRED)
        return place_fail(cells->place, reading->row.error,
                          "a quote opens here, and its cell would take in the next %zu lines, which look like rows\n"
                          "  pass --quote none if quotes are plain text here, or --quote '\"' if this is one row",
                          quotes->more_lines);
    if (!reading->row.is_counted)
        return TFRD_OK;

    struct row_census *census = &reading->row.table->census;
    const struct {
        bool is_seen;
        struct sighting *sighting;
    } facts[] = {
        {quotes->is_quoted, &census->quoted},       {quotes->is_needed, &census->needed_quotes},
        {quotes->has_stray, &census->stray_quotes}, {quotes->has_backslash, &census->backslash_quotes},
        {quotes->has_bare, &census->bare_quotes},   {may_be_merged, &census->merged},
    };
    for (size_t i = 0; i < ARRAY_SIZE(facts); i++) {
        if (facts[i].is_seen)
            sighting_add(facts[i].sighting, cells->place, bytes_of(""));
    }
    return TFRD_OK;
}

/* A row of totals, or a footnote that a spreadsheet has padded to the table's width. */
static bool looks_like_footer(const struct cells *cells, struct bytes label)
{
    if (label.size > 0 && label.size <= MAX_LABEL && text_is_listed_in_any_case(label, TOTAL_LABELS))
        return true;
    struct bytes word = {label.data, 0};
    while (word.size < MIN(label.size, MAX_LABEL) && label.data[word.size] != ' ' && label.data[word.size] != ':')
        word.size++;
    if (text_is_listed_in_any_case(word, "total,totals"))
        return true;
    bool is_alone = label.data == cells->items[0].data && !cells->items[1].size && !cells->items[cells->count - 1].size;
    return is_alone && (text_is_listed_in_any_case(word, FOOTNOTE_WORDS) || text_starts_with(label, "*"));
}

/* Each row replaces the verdict on the one before, since only the last counts. */
static void watch_for_footer(struct reading *reading)
{
    const struct cells *cells = &reading->cells;
    size_t first = 0;
    while (first + 1 < cells->count && !cells->items[first].size)
        first++;
    struct bytes label = cells->items[first];
    reading->footer.count = 0;
    bool is_number = label.size && label.data[0] >= '+' && label.data[0] <= '9';
    if (cells->count > 1 && !is_number && looks_like_footer(cells, label))
        sighting_add(&reading->footer, cells->place, label);
}

static void add_sightings(struct sighting *all, struct sighting *more)
{
    if (!all->count)
        *all = *more;
    else
        all->count += more->count;
    more->count = 0;
}

static int add_row(struct reading *reading)
{
    struct table_row *row = &reading->row;
    int code = table_row_add(row);
    if (code || row->is_sample)
        return code;
    return packer_emit(row->packer, row->error);
}

/* A blank line is an empty row only in a table of one column, and not after its last row. */
static int read_empty_row(struct reading *reading)
{
    struct cells *cells = &reading->cells;
    struct table *table = reading->row.table;
    if (cells->is_blank && table->column_count > 1)
        return TFRD_OK;
    if (cells->settings->keeps_empty_rows)
        return cells_pad(cells, table->column_count) ? add_row(reading) : error_memory(reading->row.error);
    if (reading->row.is_counted)
        sighting_add(cells->is_blank ? &reading->blank_lines : &table->census.empty, cells->place, bytes_of(""));
    return TFRD_OK;
}

static int read_filled_row(struct reading *reading)
{
    struct table *table = reading->row.table;
    int code = check_quotes(reading);
    if (!code)
        code = check_width(reading, watch_line_ends(reading));
    if (code)
        return code;
    if (reading->has_header && table->column_count > 1 && table_is_header(table, &reading->cells))
        return place_fail(reading->cells.place, reading->row.error,
                          "the header comes again, as if files had been joined\n"
                          "  remove the line, or give the files one by one");
    if (reading->blank_lines.count)
        add_sightings(&table->census.empty, &reading->blank_lines);
    if (reading->row.is_counted)
        watch_for_footer(reading);
    return add_row(reading);
}

static int read_rows(struct reading *reading, bool is_sample)
{
    struct cells *cells = &reading->cells;
    struct table_row *row = &reading->row;
    row->is_sample = is_sample;
    row->is_counted = !is_sample && !row->packer->is_repeating;
    lines_rewind(&cells->lines, is_sample);
    int code = reading->has_header ? cells_next_filled(cells, row->error) : TFRD_OK;
    reading->has_line_feeds = reading->has_header && !code && text_ends_with(cells->lines.end, "\n");
    reading->after_lone_return = 0;
    while (!code) {
        code = cells_next(cells, row->error);
        if (!code)
            code = cells_are_empty(cells) ? read_empty_row(reading) : read_filled_row(reading);
    }
    add_sightings(&row->table->census.footer, &reading->footer);
    return code == TFRD_END ? TFRD_OK : code;
}

/* The first input makes the table, and its sample gives the types to start with. */
static int start_table(struct reading *reading)
{
    struct table_row *row = &reading->row;
    int code = table_new(&row->table, &reading->cells, reading->has_header, row->error);
    row->packer->learnt = row->table;
    return code ? code : read_rows(reading, true);
}

static int read_table(struct reading *reading)
{
    struct cells *cells = &reading->cells;
    struct table_row *row = &reading->row;
    struct layout_request request = {.needs_names = !fields_are_numbered(row->packer->settings), .tells = !row->table};
    int code = layout_find(cells, request, &reading->has_header, row->error);
    if (!code) {
        lines_rewind(&cells->lines, true);
        code = cells_next_filled(cells, row->error);
    }
    if (code)
        return code == TFRD_END ? TFRD_OK : code;

    if (!row->table)
        code = start_table(reading);
    else if (reading->has_header && !table_is_header(row->table, cells))
        code = place_fail(cells->place, row->error,
                          "the header differs from the first input's\n"
                          "  give every input the same columns, or pass --no-header if none has a header");
    return code ? code : read_rows(reading, false);
}

static int read_file(struct input_file *file, tfrd_error *error)
{
    struct reading reading = {.row = {.packer = file->packer, .table = file->packer->learnt, .error = error}};
    reading.row.cells = &reading.cells;
    int code = cells_init(&reading.cells, file, error);
    if (!code)
        code = read_table(&reading);
    cells_deinit(&reading.cells);
    return code;
}

static int finish(struct packer *packer, tfrd_error *error)
{
    return table_report(packer->learnt, packer, error);
}

const struct input_format csv_format = {.read = read_file, .finish = finish, .forget = table_free};
