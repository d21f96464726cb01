#include "pack/layout.h"

#include <inttypes.h>
#include <strings.h>

#include "pack/sample.h"
#include "pack/spelling.h"

#define MAX_TITLE_ROWS 20

struct search {
    struct cells *cells;
    struct packer *packer;
    struct layout_request request;
    struct sample sample;
    const char *rival; /* a delimiter that cuts the rows as evenly as the chosen one, or NULL */
    tfrd_error *error;
};

/* How a row compares with those below it, as counts of columns. */
struct header_evidence {
    size_t text_over_numbers, number_over_numbers; /* where all below are numbers */
    size_t names;                                  /* words above what is mostly numbers or other values */
    size_t doubts;          /* integers and amounts above numbers, which may be names such as 2019 or 50% */
    size_t data_like_below; /* what no header would hold */
};

static const char *shown(const char *delimiter)
{
    return strcmp(delimiter, "\t") == 0 ? "tab" : delimiter;
}

/* Excel reads and writes a first line of "sep=;". */
static bool take_declared_delimiter(struct cells *cells)
{
    struct bytes line;
    tfrd_error ignored;
    lines_rewind(&cells->lines, true);
    if (lines_next(&cells->lines, &line, &ignored) || line.size != 5 || !line.data[4] ||
        strncasecmp((const char *)line.data, "sep=", 4) != 0)
        return false;
    cells->skipped_lines = MAX(cells->skipped_lines, 1);
    cells_set_delimiter(cells, (char[]){(char)line.data[4], '\0'});
    return true;
}

/* A wrong delimiter may well leave a quote open, so a failure here only ends the sample. */
static void try_delimiter(struct search *search, const char *delimiter)
{
    tfrd_error ignored;
    cells_set_delimiter(search->cells, delimiter);
    sample_take(&search->sample, search->cells, &ignored);
}

/* The share of rows that are cut alike, into more than one cell. */
static double evenness(const struct sample *sample)
{
    if (sample->usual_width < 2)
        return 0;
    double share = (double)sample->usual_rows / (double)sample->count;
    /* A short table can have as many rows of title as of data. */
    bool ends_evenly = sample->rows[sample->count - 1].count == sample->usual_width;
    return ends_evenly ? share + 0.4 : share;
}

/* Commas come late, since numbers and text hold them. */
static const char *infer_delimiter(struct search *search)
{
    static const char *const candidates[] = {"\t", ";", ",", "|"};
    const char *best = ",";
    double best_evenness = 0.5;
    for (size_t i = 0; i < ARRAY_SIZE(candidates); i++) {
        try_delimiter(search, candidates[i]);
        double own = evenness(&search->sample);
        if (own > best_evenness) {
            best = candidates[i];
            best_evenness = own;
            search->rival = NULL;
        } else if (own == best_evenness && own > 1) {
            search->rival = candidates[i];
        } else if (i == 0 && search->sample.count && search->sample.rows[0].count > 1) {
            best = candidates[i]; /* uneven rows, which is no reason to take them for one column */
        }
    }
    return best;
}

/* Looks for a delimiter that is too common in text to be inferred: spaces above all. */
static int check_single_column(struct search *search)
{
    static const char *const candidates[] = {";", "|", "::", "\x01", "^", "~", " "};
    const struct sample *sample = &search->sample;
    for (size_t i = 0; i < ARRAY_SIZE(candidates); i++) {
        try_delimiter(search, candidates[i]);
        if (sample->count == 0 || sample->rows[0].count < 2)
            continue;
        const struct row_sketch *first = &sample->rows[0];
        bool has_numbers = row_sketch_has(&sample->rows[sample->count - 1], sort_is_number);
        if (strcmp(candidates[i], " ") == 0 && (evenness(sample) < 1 || !has_numbers))
            continue;
        const char *option = candidates[i][0] == 1 ? "$'\\001" : "'";
        const char *rest = candidates[i][0] == 1 ? "" : candidates[i];
        if (!row_sketch_has(first, sort_is_text) && search->cells->settings->header == HEADER_INFERRED)
            return place_fail(first->place, search->error,
                              "this is a row of numbers with no usual delimiter, and no header\n"
                              "  pass --no-header, and --delimiter %s%s' to take them as columns",
                              option, rest);
        if (search->request.tells)
            place_note(first->place, search->packer,
                       "no usual delimiter was found, so the table has one column\n"
                       "  pass --delimiter %s%s' if that stands between columns, or --delimiter , if there is one",
                       option, rest);
        break;
    }
    return TFRD_OK;
}

static int choose_delimiter(struct search *search)
{
    struct cells *cells = search->cells;
    bool is_declared = take_declared_delimiter(cells);
    if (cells->settings->delimiter)
        cells_set_delimiter(cells, cells->settings->delimiter);
    if (is_declared || cells->settings->delimiter)
        return sample_take(&search->sample, cells, search->error);

    const char *delimiter = infer_delimiter(search);
    try_delimiter(search, delimiter);
    if (search->sample.usual_width == 1 && search->sample.rows[0].count == 1 && check_single_column(search))
        return search->error->code;
    cells_set_delimiter(cells, delimiter);
    return sample_take(&search->sample, cells, search->error);
}

/* Joined files repeat their header, which then says nothing against it. */
static bool is_repeat(const struct row_sketch *row, const struct row_sketch *later)
{
    return row->count > 1 && later->count == row->count && later->hash == row->hash &&
           !row_sketch_has(row, sort_is_number);
}

static void weigh_column(struct header_evidence *evidence, const struct sample *sample, size_t at, size_t column)
{
    struct cell_sketch top = sample->rows[at].cells[column];
    size_t below[SORT_WORD + 1] = {0};
    size_t repeats = 0;
    size_t spelt_alike = 0;
    for (size_t i = at + 1; i < sample->count; i++) {
        if (column < sample->rows[i].count && !is_repeat(&sample->rows[at], &sample->rows[i])) {
            below[sample->rows[i].cells[column].sort]++;
            repeats += sample->rows[i].cells[column].hash == top.hash;
            spelt_alike += sample->rows[i].cells[column].spelling == top.spelling;
        }
    }
    size_t numbers = below[SORT_INTEGER] + below[SORT_FLOAT];
    size_t texts = below[SORT_VALUE] + below[SORT_MARKER] + below[SORT_WORD];
    if (numbers && !texts) {
        evidence->text_over_numbers += sort_is_text(top.sort);
        evidence->number_over_numbers += sort_is_number(top.sort);
    }
    evidence->doubts += numbers && (top.spelling == SPELLING_AMOUNT || top.spelling == SPELLING_MEASURE);
    switch (top.sort) {
    case SORT_WORD:
        evidence->names += numbers + below[SORT_VALUE] > below[SORT_WORD] && !repeats;
        evidence->data_like_below += repeats && 10 * repeats >= numbers + texts;
        break;
    case SORT_VALUE:
        evidence->names += numbers && !texts; /* a column for each date */
        evidence->data_like_below += spelt_alike > numbers + below[SORT_WORD];
        break;
    case SORT_MARKER:
    case SORT_FLOAT:
        evidence->data_like_below += numbers > below[SORT_WORD];
        break;
    case SORT_INTEGER:
        evidence->doubts += numbers > 0;
        break;
    case SORT_MISSING:
        break;
    }
}

static struct header_evidence weigh_row(const struct sample *sample, size_t at)
{
    struct header_evidence evidence = {0};
    for (size_t column = 0; column < sample->rows[at].count; column++)
        weigh_column(&evidence, sample, at, column);
    return evidence;
}

static bool looks_like_header(const struct sample *sample, size_t at)
{
    if (at >= sample->count || sample->rows[at].count != sample->usual_width)
        return false;
    struct header_evidence evidence = weigh_row(sample, at);
    return evidence.text_over_numbers > 0 && evidence.number_over_numbers == 0;
}

/* A title is a row that fills little of the table's width, or any row of another width above a clear header. */
static size_t count_title_rows(const struct sample *sample)
{
    if (sample->usual_width < 2)
        return 0;
    size_t sparse = 0; /* rows from the top that have one cell filled */
    for (size_t at = 0; at < MIN(sample->count - 1, MAX_TITLE_ROWS); at++) {
        const struct row_sketch *row = &sample->rows[at];
        bool is_sparse = row->filled == 1 && (row->cells[0].sort != SORT_MISSING || sample->usual_width > 2);
        if (!is_sparse && row->count == sample->usual_width && 2 * row->filled > row->count)
            return looks_like_header(sample, at) ? at : sparse;
        if (is_sparse && sparse == at)
            sparse++;
    }
    return row_sketch_has(&sample->rows[sparse], sort_is_text) ? sparse : 0;
}

static int check_header(struct search *search, size_t at, const struct header_evidence *evidence)
{
    const struct row_sketch *row = &search->sample.rows[at];
    if (looks_like_header(&search->sample, at + 1))
        return place_fail(row[1].place, search->error,
                          "this row is text above columns of numbers, so it may be the header, or a second one\n"
                          "  pass --skip-rows %" PRIu64 " if the rows above it are a title, --header if it is data, "
                          "or --no-header if both are",
                          row[1].place.line - 1);
    if (row->has_given_name || !search->request.tells) /* a later part's must equal the first part's */
        return TFRD_OK;
    if (evidence->data_like_below && !evidence->names && !row->has_usual_name)
        return place_fail(row->place, search->error,
                          "the first row is like those below it, so it may be data and no header\n"
                          "  pass --no-header to name the columns column_0, column_1 and so on, or --header");
    bool is_sure = evidence->names > evidence->data_like_below + evidence->doubts;
    if (!is_sure)
        place_note(row->place, search->packer,
                   "took this row for the header, though it might be data\n"
                   "  pass --no-header if it is data, or --header to be sure");
    return TFRD_OK;
}

static int infer_header(struct search *search, size_t at, bool *has_header)
{
    const struct row_sketch *row = &search->sample.rows[at];
    struct header_evidence evidence = weigh_row(&search->sample, at);
    bool is_alone = at + 1 == search->sample.count;
    bool may_be_names = row_sketch_has(row, sort_is_text) && !evidence.number_over_numbers &&
                        !(is_alone && row_sketch_has(row, sort_is_number));
    *has_header = evidence.text_over_numbers > 0 || may_be_names;
    if (*has_header)
        return check_header(search, at, &evidence);
    bool is_below_header = at == 1 && search->sample.rows[0].count == 1 && row->count == 2;
    if (is_below_header && strcmp(search->cells->delimiter, ",") == 0)
        return place_fail(row->place, search->error,
                          "this may be one column with commas in its numbers, or two columns below a title\n"
                          "  pass --delimiter ';' for one column, or --skip-rows %" PRIu64
                          " with --no-header or --header",
                          row->place.line - 1);
    if (search->request.needs_names || row->counts_up)
        return place_fail(row->place, search->error,
                          "the first row holds numbers, so it may be a header or data\n"
                          "  pass --header, or --no-header to name the columns column_0, column_1 and so on");
    if (row->steps_evenly && !is_alone && !row[1].steps_evenly && search->request.tells)
        place_note(row->place, search->packer,
                   "took this row for data, though its numbers count up like the names of columns\n"
                   "  pass --header if it is a header, or --no-header to be sure");
    return TFRD_OK;
}

static int find_header(struct search *search, bool *has_header)
{
    const struct table_settings *settings = search->cells->settings;
    const struct sample *sample = &search->sample;
    size_t at = settings->skip_rows < 0 && settings->header != HEADER_ABSENT ? count_title_rows(sample) : 0;
    *has_header = settings->header == HEADER_PRESENT;
    if (settings->header == HEADER_INFERRED && infer_header(search, at, has_header))
        return search->error->code;
    if (at && !*has_header)
        return place_fail(
            sample->rows[0].place, search->error,
            "this row has %zu cells filled, and the table %zu columns: it may be a title, a header or data\n"
            "  pass --skip-rows N to pass over a title, or --skip-rows 0; --delimiter and --decimal may help too",
            sample->rows[0].filled, sample->usual_width);

    struct place place = sample->rows[at].place;
    bool may_be_one_column = at == 1 && sample->rows[0].count == 1;
    if (at && !search->packer->is_repeating)
        packer_note(search->packer,
                    "%s: took line %" PRIu64 " for the header, and what is above it for a title\n"
                    "  pass --skip-rows N if the header is on line N + 1%s",
                    place.path, place.line,
                    may_be_one_column ? ", or --delimiter '^^' if the table has one column" : "");
    search->cells->skipped_lines = place.line - 1;
    return TFRD_OK;
}

static int find(struct search *search, bool *has_header)
{
    struct cells *cells = search->cells;
    cells->skipped_lines = (uint64_t)MAX(cells->settings->skip_rows, 0);
    int code = choose_delimiter(search);
    if (code)
        return code;
    if (!search->sample.count && cells->lines.is_sample_cut)
        return place_fail(lines_place(&cells->lines, cells->skipped_lines + 1), search->error,
                          "no row ends in the megabytes from here on\n"
                          "  pass --quote none if quotes are plain text here, or skip fewer rows");
    if (!search->sample.count)
        return TFRD_END;
    code = find_header(search, has_header);
    if (!code && search->rival && search->request.tells)
        place_note(
            search->sample.rows[0].place, search->packer,
            "took '%s' for the delimiter, though '%s' cuts the rows as evenly\n  --delimiter names the right one",
            shown(cells->delimiter), shown(search->rival));
    return code;
}

int layout_find(struct cells *cells, struct layout_request request, bool *has_header, tfrd_error *error)
{
    struct search search = {.cells = cells, .packer = cells->lines.file->packer, .request = request, .error = error};
    int code = find(&search, has_header);
    sample_clear(&search.sample);
    return code;
}
