#include "pack/layout.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "pack/number.h"

#define SAMPLE_ROWS 200
#define MAX_TITLE_ROWS 20

/* One row of the sample, and what each of its cells is. */
struct sketch {
    uint64_t line;
    size_t count, filled;
    bool counts_up; /* 0, 1, 2, ... or 1, 2, 3, ..., as a header of pandas does */
    char *kinds;
};

enum { MISSING = ' ', NUMBER = '0', WORD = 'a' };

struct sample {
    struct sketch rows[SAMPLE_ROWS];
    size_t count;
    size_t usual, usual_rows; /* the most common number of cells, and how many rows have it */
};

static void sample_clear(struct sample *sample)
{
    while (sample->count)
        free(sample->rows[--sample->count].kinds);
    sample->usual = sample->usual_rows = 0;
}

static bool sketch_row(struct sketch *sketch, const struct cells *cells)
{
    const char *spellings = cells->lines.inlet->packer->settings->missing;
    *sketch = (struct sketch){cells->line, cells->count, 0, cells->count > 1, malloc(cells->count)};
    for (size_t i = 0, start = 0; sketch->kinds && i < cells->count; i++) {
        struct bytes cell = text_trimmed(cells->items[i]);
        struct number number = number_parse(cell);
        sketch->kinds[i] = (char)(cell_is_missing(cell, spellings) ? MISSING
                                  : number.form == FORM_TEXT       ? WORD
                                                                   : NUMBER);
        sketch->filled += cell.size > 0;
        start = i == 0 ? number.digits == 1 : start;
        sketch->counts_up &= number.form == FORM_INTEGER && number.digits == start + i;
    }
    return sketch->kinds;
}

static int take_sample(struct sample *sample, struct cells *cells, char delimiter, tfrd_error *error)
{
    int code = TFRD_OK;
    sample_clear(sample);
    lines_rewind(&cells->lines, true);
    cells->delimiter = delimiter;
    while (sample->count < SAMPLE_ROWS && !(code = cells_next(cells, error))) {
        if (!sketch_row(&sample->rows[sample->count++], cells))
            return error_memory(error);
    }
    for (size_t i = 0; i < sample->count; i++) {
        size_t alike = 0;
        for (size_t j = 0; j < sample->count; j++)
            alike += sample->rows[j].count == sample->rows[i].count;
        if (alike > sample->usual_rows || (alike == sample->usual_rows && sample->rows[i].count > sample->usual)) {
            sample->usual = sample->rows[i].count;
            sample->usual_rows = alike;
        }
    }
    return code == TFRD_END ? TFRD_OK : code;
}

/* Excel reads and writes a first line of "sep=;". */
static char declared_delimiter(struct cells *cells)
{
    struct bytes line;
    tfrd_error ignored;
    lines_rewind(&cells->lines, true);
    if (lines_next(&cells->lines, &line, &ignored) || line.size != 5 ||
        strncasecmp((const char *)line.data, "sep=", 4) != 0)
        return '\0';
    cells->skipped_lines = MAX(cells->skipped_lines, 1);
    return (char)line.data[4];
}

/* The one that cuts the most rows alike, into more than one cell. Commas come late, since numbers and text hold them.
 */
static int choose_delimiter(struct sample *sample, struct cells *cells, tfrd_error *error)
{
    char best = cells->lines.inlet->packer->settings->delimiter, declared = declared_delimiter(cells);
    double best_score = 0.5;
    best = best ? best : declared;
    for (const char *candidate = best ? "" : "\t;,|"; *candidate; candidate++) {
        int code = take_sample(sample, cells, *candidate, error);
        if (code)
            return code;
        double score = sample->usual > 1 ? (double)sample->usual_rows / (double)MAX(sample->count, 1) : 0;
        /* A short table can have as many rows of title as of data. */
        score += sample->usual > 1 && sample->rows[sample->count - 1].count == sample->usual ? 0.4 : 0;
        if (score > best_score) {
            best = *candidate;
            best_score = score;
        }
    }
    return take_sample(sample, cells, best ? best : ',', error);
}

/* Counts the columns in which every row after `at` holds a number or nothing, by what row `at` has there. */
static void compare_with_rest(const struct sample *sample, size_t at, size_t *words, size_t *numbers)
{
    const struct sketch *row = &sample->rows[at];
    *words = *numbers = 0;
    for (size_t c = 0; c < row->count; c++) {
        bool has_number = false, has_word = false;
        for (const struct sketch *later = row + 1; later < sample->rows + sample->count; later++) {
            has_number |= c < later->count && later->kinds[c] == NUMBER;
            has_word |= c < later->count && later->kinds[c] == WORD;
        }
        *words += has_number && !has_word && row->kinds[c] == WORD;
        *numbers += has_number && !has_word && row->kinds[c] == NUMBER;
    }
}

static bool looks_like_header(const struct sample *sample, size_t at)
{
    size_t words, numbers;
    if (at >= sample->count || sample->rows[at].count != sample->usual)
        return false;
    compare_with_rest(sample, at, &words, &numbers);
    return words > 0 && numbers == 0;
}

/* A title is a row that fills little of the table's width, or any row of another width above what is clearly a header.
 */
static size_t count_title_rows(const struct sample *sample)
{
    size_t sparse = 0;
    for (size_t at = 0; at < MIN(sample->count - 1, MAX_TITLE_ROWS) && sample->usual > 1; at++) {
        const struct sketch *row = &sample->rows[at];
        bool is_sparse = row->filled == 1 && (row->kinds[0] != MISSING || sample->usual > 2);
        if (!is_sparse && row->count == sample->usual && 2 * row->filled > row->count)
            return looks_like_header(sample, at) || sparse == at ? at : sparse;
        sparse += is_sparse && sparse == at;
    }
    return sample->usual > 1 && sparse < sample->count &&
                   memchr(sample->rows[sparse].kinds, WORD, sample->rows[sparse].count)
               ? sparse
               : 0;
}

static int decide_header(const struct sample *sample, size_t at, const struct cells *cells, bool has_names,
                         bool *has_header, tfrd_error *error)
{
    const struct sketch *row = &sample->rows[at];
    size_t words, numbers;
    compare_with_rest(sample, at, &words, &numbers);
    bool has_word = memchr(row->kinds, WORD, row->count), has_number = memchr(row->kinds, NUMBER, row->count);
    *has_header = words > 0 || (has_word && !numbers && (!has_number || at + 1 < sample->count));
    if (*has_header && looks_like_header(sample, at + 1))
        return lines_fail(&cells->lines, row[1].line, error,
                          "this row is text above columns of numbers, so it may be the header, or a second one\n"
                          "  pass --skip-rows %" PRIu64 " if the rows above it are a title, or --header if it is data",
                          row[1].line - 1);
    if (!*has_header && (has_names || row->counts_up))
        return lines_fail(&cells->lines, row->line, error,
                          "the first row holds numbers, so it may be a header or data\n"
                          "  pass --header, or --no-header to name the columns column_0, column_1 and so on");
    return TFRD_OK;
}

static int find(struct layout *layout, struct sample *sample, struct cells *cells, bool has_names, tfrd_error *error)
{
    struct packer *packer = cells->lines.inlet->packer;
    const struct pack_settings *settings = packer->settings;
    cells->skipped_lines = (uint64_t)MAX(settings->skip_rows, 0);
    int code = choose_delimiter(sample, cells, error);
    if (code || !sample->count)
        return code ? code : TFRD_END;
    size_t at = settings->skip_rows < 0 && settings->header != 0 ? count_title_rows(sample) : 0;
    const struct sketch *row = &sample->rows[at];
    bool has_header = settings->header > 0;
    if (settings->header < 0 && (code = decide_header(sample, at, cells, has_names, &has_header, error)))
        return code;
    if (at && !has_header)
        return lines_fail(
            &cells->lines, sample->rows[0].line, error,
            "this row has %zu cells filled, and the table %zu columns: it may be a title, a header or data\n"
            "  pass --skip-rows N to pass over a title, or --skip-rows 0; --delimiter and --decimal may help too",
            sample->rows[0].filled, sample->usual);
    if (at)
        packer_note(packer, "%s: took line %" PRIu64 " for the header, and what is above it for a title",
                    cells->lines.inlet->path, row->line);
    cells->skipped_lines = row->line - 1;
    *layout = (struct layout){row->count, has_header ? row->line : 0};
    return TFRD_OK;
}

int layout_find(struct layout *layout, struct cells *cells, bool has_names, tfrd_error *error)
{
    struct sample sample = {0};
    int code = find(layout, &sample, cells, has_names, error);
    sample_clear(&sample);
    return code;
}
