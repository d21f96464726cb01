#include "pack/sample.h"

#include <stdlib.h>
#include <xxhash.h>

#include "pack/spelling.h"

#define LONG_CELL 256

void sample_clear(struct sample *sample)
{
    for (size_t i = 0; i < sample->count; i++)
        free(sample->rows[i].cells);
    sample->count = 0;
    sample->usual_width = 0;
    sample->usual_rows = 0;
}

static enum cell_sort sort_of(struct bytes cell, const struct number *number, const struct table_settings *settings)
{
    if (cell_is_missing(cell, settings))
        return SORT_MISSING;
    if (number->form != FORM_TEXT)
        return number->form & (FORM_INTEGER | FORM_DIGITS) ? SORT_INTEGER : SORT_FLOAT;
    if (text_is_listed(cell, "?,-,--,.,.."))
        return SORT_MARKER;
    if (cell.size > LONG_CELL) /* under a wrong delimiter, a whole row */
        return cell.data[0] == '[' ? SORT_VALUE : SORT_WORD;
    enum spelling spelling = spelling_of(cell);
    return spelling == SPELLING_WORD || spelling == SPELLING_MEASURE ? SORT_WORD : SORT_VALUE;
}

static bool sketch_row(struct row_sketch *row, const struct cells *cells)
{
    *row = (struct row_sketch){.place = cells->place, .count = cells->count, .counts_up = cells->count > 1};
    row->cells = calloc(cells->count, sizeof *row->cells);
    if (!row->cells)
        return false;
    uint64_t first = 0;
    for (size_t i = 0; i < cells->count; i++) {
        struct bytes cell = text_trimmed(cells->items[i]);
        struct number number = number_parse(cell);
        row->cells[i].sort = sort_of(cell, &number, cells->settings);
        row->cells[i].hash = (uint32_t)XXH3_64bits(cell.data, cell.size);
        row->hash = XXH3_64bits_withSeed(cell.data, cell.size, row->hash);
        row->filled += cell.size > 0;
        if (i == 0 && number.digits == 1)
            first = 1;
        row->counts_up &= number.form == FORM_INTEGER && number.digits == first + i;
    }
    return true;
}

static void find_usual_width(struct sample *sample)
{
    for (size_t i = 0; i < sample->count; i++) {
        size_t width = sample->rows[i].count;
        size_t alike = 0;
        for (size_t j = 0; j < sample->count; j++)
            alike += sample->rows[j].count == width;
        if (alike > sample->usual_rows || (alike == sample->usual_rows && width > sample->usual_width)) {
            sample->usual_width = width;
            sample->usual_rows = alike;
        }
    }
}

int sample_take(struct sample *sample, struct cells *cells, tfrd_error *error)
{
    sample_clear(sample);
    lines_rewind(&cells->lines, true);
    int code = TFRD_OK;
    while (sample->count < SAMPLE_MAX_ROWS) {
        code = cells_next_filled(cells, error);
        if (code)
            break;
        if (cells->settings->allows_short_rows && sample->count && !cells_pad(cells, sample->rows[0].count))
            return error_memory(error);
        if (!sketch_row(&sample->rows[sample->count], cells))
            return error_memory(error);
        sample->count++;
    }
    find_usual_width(sample);
    return code == TFRD_END ? TFRD_OK : code;
}

bool row_sketch_has(const struct row_sketch *row, bool is_wanted(enum cell_sort sort))
{
    for (size_t i = 0; i < row->count; i++) {
        if (is_wanted(row->cells[i].sort))
            return true;
    }
    return false;
}
