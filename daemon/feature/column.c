#include "feature/column.h"

#include <stdlib.h>

#include "proto/quantity.h"

void column_deinit(struct column *column)
{
    for (size_t i = 0; i < column->owned_count; i++)
        free(column->owned[i]);
    free(column->owned);
    free(column->ops);
    free(column->keys);
}

uint64_t column_memory(const struct column *column)
{
    return sizeof *column + column->owned_bytes + column->op_count * sizeof *column->ops +
           column->key_count * sizeof *column->keys;
}

int column_apply_range(const struct column *column, size_t first, size_t end, struct value *value,
                       struct row_context *row)
{
    for (size_t i = first; i < end; i++) {
        const struct op *op = &column->ops[i];
        if (value->is_absent && !op->sees_absent)
            continue;
        int code = op->run(op, value, row);
        if (unlikely(code)) {
            error_prepend(row->error, "%s: ", op->text);
            return code;
        }
    }
    return TFRD_OK;
}

void *row_take(struct row_context *row, uint64_t count, uint64_t size)
{
    void *data = scratch_take(row->scratch, count, size);
    if (!data)
        error_write(row->error, TFRD_ERROR_LIMIT,
                    "one record needs more than %s of working memory\n"
                    "  ask for a smaller result, or raise client_memory in the daemon's configuration",
                    quantity_size(row->scratch->ceiling).text);
    return data;
}

uint8_t *row_place(struct row_context *row, bool is_final, uint64_t count, tfrd_dtype dtype)
{
    uint64_t bytes;
    if (is_final && row->target && !__builtin_mul_overflow(count, element_size(dtype), &bytes) &&
        bytes == row->target_bytes)
        return row->target;
    return row_take(row, count, element_size(dtype));
}
