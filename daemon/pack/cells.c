#include "pack/cells.h"

#include <assert.h>
#include <stdio.h>

#define MAX_ROW_BYTES (256 * MiB)
#define MAX_CELLS (1 << 24)
#define USUAL_MISSING "NA,N/A,n/a,#N/A,<NA>,NaN,nan,NULL,null,None,\\N"
#define LONGEST_USUAL_MISSING 4

/* What is left of the line that is being cut up. */
struct rest {
    const uint8_t *at, *end;
};

int cells_init(struct cells *cells, struct input_file *file, tfrd_error *error)
{
    *cells = (struct cells){.settings = &file->packer->settings->table};
    cells_set_delimiter(cells, ",");
    int code = lines_init(&cells->lines, file, error);
    if (!code && !buffer_reserve(&cells->unquoted, 1))
        return error_memory(error);
    return code;
}

void cells_deinit(struct cells *cells)
{
    lines_deinit(&cells->lines);
    buffer_deinit(&cells->list);
    buffer_deinit(&cells->unquoted);
}

void cells_set_delimiter(struct cells *cells, const char *delimiter)
{
    cells->delimiter_size = strlen(delimiter);
    assert(cells->delimiter_size > 0 && cells->delimiter_size <= CELLS_MAX_DELIMITER);
    snprintf(cells->delimiter, sizeof cells->delimiter, "%s", delimiter);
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

static bool merges_delimiters(const struct cells *cells)
{
    return cells->delimiter[0] == ' ' && cells->delimiter_size == 1;
}

/* The next delimiter, or `end`. */
static inline const uint8_t *find_delimiter(const struct cells *cells, const uint8_t *at, const uint8_t *end)
{
    const uint8_t *found;
    if (cells->delimiter_size == 1)
        found = memchr(at, cells->delimiter[0], (size_t)(end - at));
    else
        found = memmem(at, (size_t)(end - at), cells->delimiter, cells->delimiter_size);
    return found ? found : end;
}

static bool is_at_delimiter(const struct cells *cells, struct rest rest)
{
    return (size_t)(rest.end - rest.at) >= cells->delimiter_size && *rest.at == (uint8_t)cells->delimiter[0] &&
           memcmp(rest.at, cells->delimiter, cells->delimiter_size) == 0;
}

static inline bool is_visible(uint8_t c)
{
    return c > ' ' && c < 0x80;
}

/* Says that the cell which is added next has lost spaces. */
static void mark_trimmed(struct cells *cells)
{
    cells->first_trimmed = MIN(cells->first_trimmed, cells->list.size / sizeof(struct bytes));
}

static void add_trimmed_cell(struct cells *cells, struct bytes cell)
{
    struct bytes trimmed = cells->settings->keeps_spaces ? cell : text_trimmed(cell);
    if (trimmed.size < cell.size)
        mark_trimmed(cells);
    add_cell(cells, trimmed);
}

/* For a line with no quote or escape, whose cells need no copy. */
static void split_plain(struct cells *cells, struct bytes line)
{
    const uint8_t *at = line.data;
    const uint8_t *end = at + line.size;
    bool keeps_empty = !merges_delimiters(cells);
    for (;;) {
        const uint8_t *next = find_delimiter(cells, at, end);
        struct bytes cell = {at, (size_t)(next - at)};
        if (cell.size && !(is_visible(*at) && is_visible(next[-1])))
            add_trimmed_cell(cells, cell);
        else if (cell.size || keeps_empty)
            add_cell(cells, cell);
        if (next == end)
            return;
        at = next + cells->delimiter_size;
    }
}

static size_t plain_width(const struct cells *cells, struct bytes line)
{
    const uint8_t *end = line.data + line.size;
    size_t width = 1;
    for (const uint8_t *at = find_delimiter(cells, line.data, end); at < end; width++)
        at = find_delimiter(cells, at + cells->delimiter_size, end);
    return width;
}

static void keep(struct cells *cells, const uint8_t *from, const uint8_t *to)
{
    cells->has_failed |= !buffer_append(&cells->unquoted, from, (size_t)(to - from));
}

static bool is_space(uint8_t c)
{
    return c == ' ' || c == '\t';
}

static struct rest after_spaces(const struct cells *cells, struct rest rest)
{
    while (rest.at < rest.end && is_space(*rest.at) && !is_at_delimiter(cells, rest))
        rest.at++;
    return rest;
}

/* An escape before anything else is plain text, as in \N. */
static bool take_escaped(struct cells *cells, struct rest *rest)
{
    uint8_t escape = (uint8_t)cells->settings->escape;
    if (!escape || rest->end - rest->at < 2 || rest->at[0] != escape)
        return false;
    uint8_t next = rest->at[1];
    if (next != escape && next != (uint8_t)cells->settings->quote && next != (uint8_t)cells->delimiter[0])
        return false;
    keep(cells, rest->at + 1, rest->at + 2);
    rest->at += 2;
    return true;
}

static void take_unquoted_cell(struct cells *cells, struct rest *rest)
{
    struct buffer *text = &cells->unquoted;
    size_t start = text->size;
    const uint8_t *first = rest->at;
    if (!cells->settings->keeps_spaces)
        *rest = after_spaces(cells, *rest);
    if (rest->at > first)
        mark_trimmed(cells);
    while (rest->at < rest->end && !is_at_delimiter(cells, *rest)) {
        if (take_escaped(cells, rest))
            continue;
        const uint8_t *next = cells->settings->escape ? rest->at + 1 : find_delimiter(cells, rest->at, rest->end);
        cells->quotes.has_bare |= memchr(rest->at, cells->settings->quote, (size_t)(next - rest->at)) != NULL;
        keep(cells, rest->at, next);
        rest->at = next;
    }
    while (!cells->settings->keeps_spaces && text->size > start && is_space(text->data[text->size - 1])) {
        text->size--;
        mark_trimmed(cells);
    }
}

/* `rest` is at a quote inside a quoted cell. Returns whether that closes the cell. */
static bool take_quote(struct cells *cells, struct rest *rest)
{
    const uint8_t *quote = rest->at++;
    if (rest->at < rest->end && *rest->at == *quote) {
        cells->quotes.is_needed = true;
        keep(cells, quote, rest->at++);
        return false;
    }
    struct rest after = after_spaces(cells, *rest);
    if (after.at == after.end || is_at_delimiter(cells, after)) {
        *rest = after;
        return true;
    }
    const struct buffer *text = &cells->unquoted;
    cells->quotes.has_stray = true;
    cells->quotes.has_backslash |= text->size && text->data[text->size - 1] == '\\';
    keep(cells, quote, rest->at);
    return false;
}

static int take_next_line(struct cells *cells, struct bytes *line, tfrd_error *error)
{
    struct quote_use *quotes = &cells->quotes;
    if (quotes->more_lines++ == 0)
        quotes->first_width = plain_width(cells, *line);
    keep(cells, cells->lines.end.data, cells->lines.end.data + cells->lines.end.size);
    int code = cells->unquoted.size < MAX_ROW_BYTES ? lines_next(&cells->lines, line, error) : TFRD_END;
    if (code == TFRD_END && !cells->lines.is_sample_cut)
        return place_fail(
            cells->place, error,
            "a quote opens here and is never closed\n"
            "  pass --quote none if quotes are plain text here, or --escape '\\' if they are written \\\"%s",
            quotes->has_stray ? "; or name the delimiter, as in --delimiter ' '" : "");
    if (code)
        return code;
    quotes->lines_as_wide += plain_width(cells, *line) == quotes->first_width;
    quotes->is_indented |= text_starts_with(*line, "\t");
    return TFRD_OK;
}

static int take_quoted_cell(struct cells *cells, struct bytes *line, struct rest *rest, tfrd_error *error)
{
    uint8_t quote = (uint8_t)cells->settings->quote;
    uint8_t escape = cells->settings->escape ? (uint8_t)cells->settings->escape : quote;
    const uint8_t *opening = rest->at++;
    cells->quotes.is_quoted = true;
    while (!cells->has_failed) {
        const uint8_t *start = rest->at;
        while (rest->at < rest->end && *rest->at != quote && *rest->at != escape)
            rest->at++;
        keep(cells, start, rest->at);
        if (rest->at == rest->end) {
            int code = take_next_line(cells, line, error);
            if (code)
                return code;
            *rest = (struct rest){line->data, line->data + line->size};
            opening = NULL;
        } else if (*rest->at != quote) {
            if (!take_escaped(cells, rest)) {
                keep(cells, rest->at, rest->at + 1);
                rest->at++;
            }
        } else if (take_quote(cells, rest)) {
            break;
        }
    }
    if (opening && !cells->quotes.is_needed)
        cells->quotes.is_needed = find_delimiter(cells, opening, rest->at) < rest->at;
    return TFRD_OK;
}

/* The cells are copied one after another, and get their addresses when the copy can no longer move. */
static int split_with_quotes(struct cells *cells, struct bytes line, tfrd_error *error)
{
    bool has_quoting = cells->settings->quoting != QUOTING_NONE;
    struct rest rest = {line.data, line.data + line.size};
    cells->unquoted.size = 0;
    for (;;) {
        size_t start = cells->unquoted.size;
        const uint8_t *first = after_spaces(cells, rest).at;
        bool is_quoted = has_quoting && first < rest.end && *first == (uint8_t)cells->settings->quote;
        if (is_quoted) {
            rest.at = first;
            int code = take_quoted_cell(cells, &line, &rest, error);
            if (code)
                return code;
        } else {
            take_unquoted_cell(cells, &rest);
        }
        if (is_quoted || cells->unquoted.size > start || !merges_delimiters(cells))
            add_cell(cells, (struct bytes){NULL, cells->unquoted.size - start});
        if (rest.at == rest.end || cells->has_failed)
            break;
        rest.at += cells->delimiter_size;
    }
    struct bytes *items = (struct bytes *)cells->list.data;
    const uint8_t *data = cells->unquoted.data;
    for (size_t i = 0; i < cells->list.size / sizeof *items; i++) {
        items[i].data = data;
        data += items[i].size;
    }
    return TFRD_OK;
}

static bool is_plain(const struct table_settings *settings, struct bytes line)
{
    if (settings->quoting != QUOTING_NONE && memchr(line.data, settings->quote, line.size))
        return false;
    return !settings->escape || !memchr(line.data, settings->escape, line.size);
}

static void show_list(struct cells *cells)
{
    cells->items = (struct bytes *)cells->list.data;
    cells->count = cells->list.size / sizeof *cells->items;
}

int cells_next(struct cells *cells, tfrd_error *error)
{
    struct bytes line;
    do {
        int code = lines_next(&cells->lines, &line, error);
        if (code)
            return code;
    } while (cells->lines.number <= cells->skipped_lines || lines_is_comment(&cells->lines, line));

    cells->place = lines_place(&cells->lines, cells->lines.number);
    cells->is_blank =
        !line.size || (!is_visible(line.data[0]) && !text_trimmed(line).size && !memchr(line.data, '\t', line.size));
    cells->quotes = (struct quote_use){0};
    cells->first_trimmed = SIZE_MAX;
    cells->list.size = 0;
    if (is_plain(cells->settings, line)) {
        split_plain(cells, line);
    } else {
        int code = split_with_quotes(cells, line, error);
        if (code)
            return code;
    }
    if (cells->has_failed)
        return place_fail(cells->place, error, "the row has too many cells to hold");
    show_list(cells);
    return TFRD_OK;
}

bool cells_are_empty(const struct cells *cells)
{
    for (size_t i = 0; i < cells->count; i++) {
        struct bytes cell = cells->items[i];
        if (cell.size && (is_visible(cell.data[0]) || text_trimmed(cell).size))
            return false;
    }
    return true;
}

int cells_next_filled(struct cells *cells, tfrd_error *error)
{
    int code;
    do {
        code = cells_next(cells, error);
    } while (!code && cells_are_empty(cells));
    return code;
}

bool cells_pad(struct cells *cells, size_t count)
{
    for (size_t i = cells->count; i < count; i++)
        add_cell(cells, bytes_of(""));
    show_list(cells);
    return !cells->has_failed;
}

bool cell_is_missing(struct bytes cell, const struct table_settings *settings)
{
    if (cell.size == 0)
        return true;
    if (settings->missing)
        return text_is_listed(cell, settings->missing);
    return cell.size <= LONGEST_USUAL_MISSING && text_is_listed(cell, USUAL_MISSING);
}
