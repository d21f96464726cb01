#include "feature/compile/output.h"

#include <inttypes.h>

#define MAX_ROW_BYTES 0x1p44
#define TYPICAL_AXIS 256  /* caps the guess at an axis that varies */
#define TYPICAL_STRING 64 /* bytes */

static int refuse_variation(struct compiler *compiler, unsigned a)
{
    const struct form *form = compiler->form;
    struct range size = form->axis[a].size;
    if (compiler->request->wants_one_value)
        return compile_fail(compiler, "the number of values varies between records, and one is needed\n"
                                      "  add a step that gives one, such as length");
    if (form->is_image && a + 3 >= form->axes)
        return compile_fail(compiler, "the images are of unlike sizes\n"
                                      "  add resize(h, w), center_crop(h, w) or random_resized_crop(h, w)");
    if (size.max >= INT32_MAX)
        return compile_fail(compiler,
                            "only reading can tell the size of axis %u\n"
                            "  add reshape(d, ...) if all records are alike, or else ragged%s",
                            a, a == 0 ? ", pad(n) or pad(longest)" : "");
    if (a + 1 < form->axes && !range_is_fixed(form->axis[a + 1].size))
        return compile_fail(compiler, "the sizes of axes %u and %u vary between records\n  add ragged%s", a, a + 1,
                            form_has_splits(form) ? "" : ", or for pictures resize(h, w)");
    if (a > 0)
        return compile_fail(compiler, "the size of axis %u varies from %" PRId64 " to %" PRId64 "\n  add ragged%s", a,
                            size.min, size.max,
                            form->has_steps && size.min == 0 ? ", or default(v) after the key" : "");
    return compile_fail(compiler,
                        "the number of %s varies from %" PRId64 " to %" PRId64 " between records\n"
                        "  add ragged, pad(%" PRId64 "), pad(longest), or truncate(n) | pad(n)%s",
                        form->has_steps ? "steps" : "values", form->is_optional ? 0 : size.min, size.max, size.max,
                        form->is_optional ? "; default(v) fills only the records that have none" : "");
}

/* Spelled for the type that the value has at the end, since that is where the advice puts it. */
static const char *usual_default(tfrd_dtype dtype)
{
    if (dtype == TFRD_BYTES)
        return "\"\"";
    return dtype_is_float(dtype) ? "0.0" : "0";
}

static int refuse_absence(struct compiler *compiler)
{
    const struct schema_key *key = compiler->key;
    uint64_t records = compiler->request->schema->records;
    uint64_t missing = records - (key->is_list ? key->records : key->filled);
    return compile_fail(compiler,
                        "the key is absent, null or empty in %" PRIu64 " of %" PRIu64 " records\n"
                        "  add default(%s) to fill those in, or pad(n), or ragged",
                        missing, records, usual_default(compiler->form->dtype));
}

int output_describe(struct compiler *compiler)
{
    struct column *column = compiler->column;
    const struct form *form = compiler->form;
    struct output *output = &column->output;
    bool is_padded = column->padding.is_wanted;
    output->dtype = form->dtype;
    column->row_bytes = form->dtype == TFRD_BYTES ? TYPICAL_STRING : dtype_size(form->dtype);
    for (unsigned a = 0; a < form->axes; a++) {
        struct range size = form->axis[a].size;
        bool varies = !range_is_fixed(size) && !(a == 0 && is_padded);
        if (varies && (!form->allows_ragged || is_padded))
            return refuse_variation(compiler, a);
        if (varies || (form->axis[a].is_ragged && !is_padded))
            output->levels = a + 1;
        double bytes = (double)column->row_bytes * (double)MIN(size.max, MAX(size.min, TYPICAL_AXIS));
        column->row_bytes = (uint64_t)MIN(bytes, MAX_ROW_BYTES);
    }
    if (form->is_optional && !compiler->request->is_subset)
        return refuse_absence(compiler);
    if (form->dtype == TFRD_BYTES)
        output->levels = form->axes + 1;
    if (output->levels > TFRD_MAX_AXES)
        return compile_fail(compiler, "the result would have more than %d axes", TFRD_MAX_AXES);
    for (unsigned a = output->levels; a < form->axes; a++)
        output->shape[output->axes++] = a == 0 && is_padded ? -1 : form->axis[a].size.min;
    return TFRD_OK;
}

/* The first operation from `first` on that is not of this kind. */
static size_t skip_ops(const struct column *column, size_t first, enum op_kind kind)
{
    while (first < column->op_count && column->ops[first].kind == kind)
        first++;
    return first;
}

static bool is_one_value(const struct column_key *key)
{
    return !key->is_list && key->form.axes == 0 && !key->form.is_optional;
}

static bool try_scalars(struct column *column)
{
    if (column->source == SOURCE_RECORD || output_is_variable(&column->output))
        return false;
    for (size_t k = 0; k < column->source_keys; k++) {
        if (!is_one_value(&column->keys[k]))
            return false;
    }
    return skip_ops(column, 0, OP_FLAT) == column->op_count;
}

static bool is_plain_key(const struct column *column)
{
    return column->source == SOURCE_KEY && !column->is_list && column->key_count == 1;
}

static bool try_arrays(struct column *column)
{
    bool is_raw = column->op_count && column->ops[0].kind == OP_RAW && column->stored.axes == 0;
    if (!is_plain_key(column) || output_is_variable(&column->output) ||
        !(is_raw || column->stored.dtype == TFRD_FLOAT32))
        return false;
    size_t from = is_raw;
    struct range count = form_count(column_form_before(column, from));
    while (from < column->op_count && op_is_view(&column->ops[from]))
        from++;
    for (size_t i = from; i < column->op_count; i++) {
        if (column->ops[i].kind != OP_FLAT && !op_is_view(&column->ops[i]))
            return false;
    }
    if (!range_is_fixed(count) || count.min == 0 || form_count(column_form_before(column, from)).min != count.min)
        return false;
    column->path_count = (uint64_t)count.min;
    column->path_from = from;
    return true;
}

static bool try_lists(struct column *column)
{
    const struct output *output = &column->output;
    if (!is_plain_key(column) || !output_is_variable(output) || column->stored.dtype == TFRD_BYTES ||
        column->form.axes != 1)
        return false;
    size_t from = skip_ops(column, 0, OP_AS_LIST);
    uint64_t most = UINT64_MAX;
    if (from < column->op_count && column->ops[from].kind == OP_TRUNCATE)
        most = (uint64_t) * (const int64_t *)column->ops[from++].settings;
    for (size_t i = from; i < column->op_count; i++) {
        const struct op *op = &column->ops[i];
        bool keeps_lengths = op->kind == OP_FLAT && op->input.axes == column_form_before(column, i + 1)->axes;
        if (!keeps_lengths && op->kind != OP_AS_LIST)
            return false;
    }
    column->path_count = most;
    column->path_from = from;
    return true;
}

static bool try_strings(const struct column *column)
{
    return is_plain_key(column) && is_one_value(&column->keys[0]) && column->op_count == 0 &&
           column->stored.dtype == TFRD_BYTES;
}

static enum fill_path find_path(struct column *column)
{
    if (try_scalars(column))
        return PATH_SCALARS;
    if (try_arrays(column))
        return PATH_ARRAYS;
    if (try_lists(column))
        return PATH_LISTS;
    return try_strings(column) ? PATH_STRINGS : PATH_CELLS;
}

void output_choose_path(struct column *column)
{
    size_t last = column->op_count;
    while (last && op_is_view(&column->ops[last - 1]))
        last--;
    if (last)
        column->ops[last - 1].is_final = true;

    column->path = find_path(column);
    uint64_t cells = MAX(column->source_keys, 1);
    if (column->path == PATH_SCALARS || column->path == PATH_STRINGS)
        column->cost_ns += 5 * cells;
    else
        column->cost_ns += 40 * cells + column->row_bytes / 12;
}
