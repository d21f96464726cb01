#include "pack/cells.h"

#define MAX_ROW_BYTES (256 * MiB)
#define MAX_CELLS (1 << 24)

int cells_init(struct cells *cells, struct inlet *inlet, tfrd_error *error)
{
    *cells = (struct cells){.delimiter = ','};
    csv_init(&cells->parser, 0);
    csv_set_blk_size(&cells->parser, 64 * KiB);
    return lines_init(&cells->lines, inlet, error);
}

void cells_deinit(struct cells *cells)
{
    lines_deinit(&cells->lines);
    csv_free(&cells->parser);
    buffer_deinit(&cells->list);
    buffer_deinit(&cells->unquoted);
}

static inline void add_cell(struct cells *cells, struct bytes cell)
{
    struct buffer *list = &cells->list;
    if (unlikely(list->capacity - list->size < sizeof cell) &&
        (list->size / sizeof cell > MAX_CELLS || !buffer_reserve(list, sizeof cell))) {
        cells->has_failed = true;
        return;
    }
    memcpy(list->data + list->size, &cell, sizeof cell);
    list->size += sizeof cell;
}

static inline bool is_visible(uint8_t c)
{
    return c > ' ' && c < 0x80;
}

/* With spaces as the delimiter, a run of them is one. */
static void split(struct cells *cells, struct bytes line)
{
    for (const uint8_t *at = line.data, *end = at + line.size, *next; at <= end; at = next + 1) {
        next = memchr(at, cells->delimiter, (size_t)(end - at));
        next = next ? next : end;
        struct bytes cell = {at, (size_t)(next - at)};
        if (cell.size || cells->delimiter != ' ')
            add_cell(cells, cell.size && is_visible(*at) && is_visible(next[-1]) ? cell : text_trimmed(cell));
    }
}

static void on_cell(void *data, size_t size, void *context)
{
    struct cells *cells = context;
    cells->has_failed |= !buffer_append(&cells->unquoted, data, size);
    add_cell(cells, (struct bytes){NULL, size});
}

static void on_row(int end, void *context)
{
    (void)end;
    ((struct cells *)context)->is_row_over = true;
}

/* A quoted cell may go on over further lines. */
static int parse_quoted(struct cells *cells, struct bytes line, tfrd_error *error)
{
    int code = buffer_reserve(&cells->unquoted, 1) ? TFRD_OK : error_memory(error);
    cells->unquoted.size = 0;
    cells->is_row_over = false;
    csv_set_delim(&cells->parser, (unsigned char)cells->delimiter);
    for (size_t total = 0; !code && total < MAX_ROW_BYTES; total += line.size + 1) {
        cells->has_failed |= csv_parse(&cells->parser, line.data, line.size, on_cell, on_row, cells) != line.size ||
                             csv_parse(&cells->parser, "\n", 1, on_cell, on_row, cells) != 1;
        if (cells->is_row_over || cells->has_failed)
            break;
        code = lines_next(&cells->lines, &line, error);
    }
    if (!cells->is_row_over) {
        csv_fini(&cells->parser, NULL, NULL, NULL);
        if (cells->has_failed || (code && (code != TFRD_END || cells->lines.is_sampling)))
            return code;
        return lines_fail(&cells->lines, cells->line, error,
                          "a quote opens here and is never closed\n  inside quotes, write a quote as \"\"");
    }
    const uint8_t *data = cells->unquoted.data;
    for (struct bytes *cell = (struct bytes *)cells->list.data; (uint8_t *)cell < cells->list.data + cells->list.size;
         data += cell++->size)
        cell->data = data;
    return TFRD_OK;
}

int cells_next(struct cells *cells, tfrd_error *error)
{
    for (;;) {
        struct bytes line;
        int code = lines_next(&cells->lines, &line, error);
        if (code)
            return code;
        if ((cells->line = cells->lines.number) <= cells->skipped_lines)
            continue;
        cells->list.size = 0;
        if (!memchr(line.data, '"', line.size))
            split(cells, line);
        else if ((code = parse_quoted(cells, line, error)))
            return code;
        if (cells->has_failed)
            return lines_fail(&cells->lines, cells->line, error, "the row has too many cells to hold");
        cells->items = (struct bytes *)cells->list.data;
        cells->count = cells->list.size / sizeof *cells->items;
        for (size_t i = 0; i < cells->count; i++) {
            if (text_trimmed(cells->items[i]).size)
                return TFRD_OK;
        }
    }
}

bool cell_is_missing(struct bytes cell, const char *spellings)
{
    const char *at = spellings ? spellings : "NA,N/A,n/a,#N/A,<NA>,NaN,nan,NULL,null,None,\\N";
    for (size_t size; cell.size && *at; at += size + (at[size] != '\0')) {
        size = strcspn(at, ",");
        if (size == cell.size && memcmp(at, cell.data, size) == 0)
            return true;
    }
    return cell.size == 0;
}
