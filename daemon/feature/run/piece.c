#include "feature/run/piece.h"

#include "feature/run/stored.h"

/* Items [start, end) of the `total` along a value's first axis. */
struct item_range {
    uint32_t start, end, total;
};

/* Along a last axis of a fixed size, even a flat operation may go by the place, as normalize does. */
static bool treats_items_alone(const struct op *op)
{
    if (op->kind == OP_FLAT)
        return op->input.axes > 1 || (op->input.axes == 1 && !range_is_fixed(op->input.axis[0].size));
    return op->kind == OP_AS_LIST || op->kind == OP_PREPEND || op->kind == OP_APPEND;
}

void piece_plan(struct column *column)
{
    struct column_piece piece = {.first_op = column->op_count};
    while (piece.first_op > 0 && treats_items_alone(&column->ops[piece.first_op - 1])) {
        piece.first_op--;
        piece.prepended += column->ops[piece.first_op].kind == OP_PREPEND;
        piece.appended += column->ops[piece.first_op].kind == OP_APPEND;
    }
    column->piece = piece;
}

/* The range keeps at least one item, so that the value is never absent. Fails if the record has none. */
static bool find_range(const struct column_piece *piece, const struct fill_cut *cut, struct item_range *range)
{
    int64_t total = (int64_t)cut->length - piece->prepended - piece->appended;
    if (total <= 0)
        return false;
    int64_t first = (int64_t)cut->start - piece->prepended;
    int64_t start = CLAMP(first, 0, total - 1);
    int64_t end = CLAMP(first + cut->count, start + 1, total);
    *range = (struct item_range){(uint32_t)start, (uint32_t)end, (uint32_t)total};
    return true;
}

static void move_cut(struct row_context *row, struct item_range range)
{
    uint32_t left_out = range.total - (range.end - range.start);
    row->moved_cut = (struct fill_cut){row->cut->start - range.start, row->cut->count, row->cut->length - left_out};
    row->cut = &row->moved_cut;
}

bool piece_read(const struct column *column, struct value *value, struct row_context *row)
{
    struct item_range range;
    if (column->piece.first_op > 0 || column->source != SOURCE_KEY || !find_range(&column->piece, row->cut, &range))
        return false;
    if (!stored_read_integers(&column->keys[0], range.start, range.end - range.start, value, row))
        return false;
    move_cut(row, range);
    return true;
}

void piece_narrow(const struct column *column, struct value *value, struct row_context *row)
{
    struct item_range range;
    if (value->is_absent || value->axes == 0 || !find_range(&column->piece, row->cut, &range))
        return;
    if (value->shape[0] != range.total)
        return; /* the cut reports it */
    for (unsigned a = 1; a < value->axes; a++) {
        if (value->splits[a])
            return;
    }
    uint64_t item_bytes = value_count(value) / range.total * element_size(value->dtype);
    value->data += range.start * item_bytes;
    value->shape[0] = range.end - range.start;
    move_cut(row, range);
}
