#include "pack/sample.h"

#include <stdlib.h>
#include <xxhash.h>

#define LONG_CELL 256
#define USUAL_NAMES                                                                                                    \
    "id,index,key,value,name,type,kind,class,category,label,labels,tag,text,message,sentence,review,comment,title,"    \
    "description,content,word,token,question,answer,prompt,response,input,output,source,target,file,filename,path,"    \
    "image,url,status,split,date"

void sample_clear(struct sample *sample)
{
    for (size_t i = 0; i < sample->count; i++)
        free(sample->rows[i].cells);
    sample->count = 0;
    sample->usual_width = 0;
    sample->usual_rows = 0;
}

static struct cell_sketch sketch_cell(struct bytes cell, const struct number *number,
                                      const struct table_settings *settings)
{
    struct cell_sketch sketch = {.spelling = SPELLING_WORD, .hash = (uint32_t)XXH3_64bits(cell.data, cell.size)};
    if (cell_is_missing(cell, settings)) {
        sketch.sort = SORT_MISSING;
    } else if (number->form != FORM_TEXT) {
        sketch.sort = number->form & (FORM_INTEGER | FORM_DIGITS) ? SORT_INTEGER : SORT_FLOAT;
    } else if (text_is_listed(cell, "?,-,--,.,..")) {
        sketch.sort = SORT_MARKER;
    } else {
        if (cell.size <= LONG_CELL) /* under a wrong delimiter, a cell is a whole row */
            sketch.spelling = spelling_of(cell);
        else if (cell.data[0] == '[')
            sketch.spelling = SPELLING_LIST;
        sketch.sort = sketch.spelling == SPELLING_WORD || sketch.spelling == SPELLING_MEASURE ? SORT_WORD : SORT_VALUE;
    }
    return sketch;
}

static bool is_given_name(struct bytes cell, const struct pack_settings *settings)
{
    for (size_t i = 0; i < settings->field_count; i++) {
        const struct field *field = &settings->fields[i];
        const char *name = field->kind == FIELD_TYPE ? field->name : field->range;
        bool chooses_column = field->kind == FIELD_TYPE || field->kind == FIELD_RANGE;
        if (chooses_column && bytes_are(cell, name))
            return true;
    }
    return false;
}

static void look_for_names(struct row_sketch *row, const struct cells *cells)
{
    for (size_t i = 0; i < row->count; i++) {
        if (!sort_is_text(row->cells[i].sort))
            continue;
        struct bytes cell = text_trimmed(cells->items[i]);
        row->has_usual_name |= text_is_listed_in_any_case(cell, USUAL_NAMES);
        row->has_given_name |= is_given_name(cell, cells->lines.file->packer->settings);
    }
}

static bool steps_evenly(const struct cells *cells)
{
    uint64_t last = 0;
    for (size_t i = 1; i < cells->count; i++) {
        struct number number = number_parse(text_trimmed(cells->items[i]));
        if (number.form != FORM_INTEGER || (i > 1 && number.digits != last + 1))
            return false;
        last = number.digits;
    }
    return cells->count > 2;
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
        row->cells[i] = sketch_cell(cell, &number, cells->settings);
        row->hash = XXH3_64bits_withSeed(cell.data, cell.size, row->hash);
        row->filled += cell.size > 0;
        if (i == 0 && number.digits == 1)
            first = 1;
        row->counts_up &= number.form == FORM_INTEGER && number.digits == first + i;
    }
    row->steps_evenly = steps_evenly(cells);
    look_for_names(row, cells);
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
