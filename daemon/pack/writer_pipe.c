#include "pack/writer_pipe.h"

#include "pack/column_encoder.h"

#define END_OF_INPUT UINT64_MAX
#define SIZE_BITS 56

enum message_kind { MESSAGE_ROW, MESSAGE_RECORD, MESSAGE_COLUMNS };

struct head {
    struct bytes name;
    enum example_kind kind;
    uint64_t count;
};

static int refuse_message(tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_DATA, "the rows are malformed, or their writer stopped before its end");
}

static size_t number_size(enum example_kind kind)
{
    return kind == EXAMPLE_FLOAT ? sizeof(float) : sizeof(int64_t);
}

static bool read_head(struct wire *wire, struct head *head)
{
    struct bytes fixed;
    if (!wire_take(wire, 12, &fixed) || !wire_take(wire, load32(fixed.data), &head->name))
        return false;
    uint32_t kind = load32(fixed.data + 4);
    head->kind = (enum example_kind)kind;
    head->count = load32(fixed.data + 8);
    return kind <= EXAMPLE_INT64 && (kind != EXAMPLE_NULL || head->count == 0) && wire_is_utf8(head->name) &&
           !memchr(head->name.data, '\0', head->name.size);
}

static bool read_feature(struct row *row, struct wire *wire)
{
    struct head head;
    struct bytes size, data;
    if (!read_head(wire, &head))
        return false;
    if (head.kind != EXAMPLE_BYTES) {
        if (!wire_take(wire, head.count * number_size(head.kind), &data))
            return false;
        row_put_numbers(row, head.name, head.kind, data.data, head.count);
        return true;
    }
    for (uint64_t i = 0; i < head.count; i++) {
        if (!wire_take(wire, 4, &size) || !wire_take(wire, load32(size.data), &data))
            return false;
        row_gather_string(row, data);
    }
    row_put_gathered(row, head.name, EXAMPLE_BYTES);
    return true;
}

static int add_row(struct packer *packer, struct bytes body, tfrd_error *error)
{
    struct wire wire = wire_of(body);
    while (wire_left(&wire)) {
        if (!read_feature(&packer->row, &wire))
            return refuse_message(error);
    }
    return packer_emit(packer, error);
}

static bool read_run(struct wire *wire, struct bytes *run)
{
    struct bytes size;
    return wire_take(wire, sizeof(uint64_t), &size) && wire_take(wire, load64(size.data), run);
}

static bool offsets_are_valid(struct bytes offsets, uint64_t limit)
{
    size_t count = offsets.size / sizeof(uint64_t);
    for (size_t i = 1; i < count; i++) {
        if (offset_at(offsets, i) < offset_at(offsets, i - 1))
            return false;
    }
    return count > 0 && offset_at(offsets, count - 1) <= limit;
}

static bool read_column(struct wire *wire, uint64_t rows, struct value_column *column)
{
    struct head head;
    if (!read_head(wire, &head))
        return false;
    *column = (struct value_column){.name = head.name, .kind = head.kind, .width = head.count};
    if (!read_run(wire, &column->presence) || !read_run(wire, &column->row_offsets) ||
        !read_run(wire, &column->string_offsets) || !read_run(wire, &column->data))
        return false;
    if (column->presence.size && column->presence.size != rows)
        return false;

    uint64_t values = 0;
    if (column->kind == EXAMPLE_BYTES) {
        if (!offsets_are_valid(column->string_offsets, column->data.size))
            return false;
        values = column->string_offsets.size / sizeof(uint64_t) - 1;
    } else if (column->kind != EXAMPLE_NULL) {
        values = column->data.size / number_size(column->kind);
    }
    if (!column->row_offsets.size)
        return rows * column->width <= values;
    return column->row_offsets.size == (rows + 1) * sizeof(uint64_t) && offsets_are_valid(column->row_offsets, values);
}

static int add_rows_of_columns(struct packer *packer, const struct buffer *list, uint64_t rows, tfrd_error *error)
{
    const struct value_column *columns = (const struct value_column *)list->data;
    struct buffer space = {0};
    int code = TFRD_OK;
    for (uint64_t row = 0; !code && row < rows; row++) {
        struct bytes payload;
        if (columns_encode_row(columns, list->size / sizeof *columns, row, &space, &payload))
            code = packer_write(packer, payload, error);
        else
            code = error_memory(error);
    }
    buffer_deinit(&space);
    return code;
}

static int add_columns(struct packer *packer, struct bytes body, tfrd_error *error)
{
    struct wire wire = wire_of(body);
    struct bytes field;
    if (!wire_take(&wire, sizeof(uint64_t), &field) || load64(field.data) > UINT32_MAX)
        return refuse_message(error);
    uint64_t rows = load64(field.data);

    struct buffer list = {0};
    int code = TFRD_OK;
    while (!code && wire_left(&wire)) {
        struct value_column column;
        if (!read_column(&wire, rows, &column))
            code = refuse_message(error);
        else if (!buffer_append(&list, &column, sizeof column))
            code = error_memory(error);
    }
    if (!code)
        code = add_rows_of_columns(packer, &list, rows, error);
    buffer_deinit(&list);
    return code;
}

static int add_message(struct packer *packer, uint64_t kind, struct bytes body, tfrd_error *error)
{
    switch (kind) {
    case MESSAGE_ROW:
        return add_row(packer, body, error);
    case MESSAGE_RECORD:
        return packer_write(packer, body, error);
    case MESSAGE_COLUMNS:
        return add_columns(packer, body, error);
    default:
        return refuse_message(error);
    }
}

static int read_messages(struct input_file *file, tfrd_error *error)
{
    for (;;) {
        struct bytes bytes;
        int code = input_file_peek(file, sizeof(uint64_t), &bytes, error);
        if (code)
            return code;
        if (bytes.size < sizeof(uint64_t))
            return refuse_message(error);
        uint64_t start = load64(bytes.data);
        if (start == END_OF_INPUT)
            return TFRD_OK;

        uint64_t size = start & ((UINT64_C(1) << SIZE_BITS) - 1);
        if (size > file->packer->limits.record_bytes)
            return error_set(error, TFRD_ERROR_LIMIT, "a row is larger than 1 GiB\n  split it into smaller ones");
        code = input_file_peek(file, sizeof start + size, &bytes, error);
        if (code)
            return code;
        if (bytes.size < sizeof start + size)
            return refuse_message(error);
        code = add_message(file->packer, start >> SIZE_BITS, (struct bytes){bytes.data + sizeof start, size}, error);
        if (code)
            return code;
        input_file_skip(file, sizeof start + size);
    }
}

const struct input_format writer_pipe_format = {.read = read_messages};
