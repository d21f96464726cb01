/* The steps that keep some items of the first axis: truncate, slice and random_slice. */
#include <inttypes.h>

#include "base/random.h"
#include "feature/step/list.h"

/* Sets the draws of random_slice apart from those of other random steps. Changing it changes users' batches. */
#define RANDOM_SLICE_SALT UINT64_C(0x736c696365)

/* Any start or stop beyond these means the same as these, which stand for one that was left out. */
#define BEFORE_ALL (-(INT64_C(1) << 62))
#define AFTER_ALL (INT64_C(1) << 62)

struct slice {
    int64_t start, stop, step;
};

struct random_slice {
    int64_t count, step, seed;
};

/* The items first, first + step, ... */
struct picks {
    int64_t first, count, step;
};

/* Items [start, end) of one axis. */
struct item_run {
    uint64_t start, end;
};

/* The items of axis `a` that lie under a run of the axis before it. */
static struct item_run run_below(const struct value *value, unsigned a, struct item_run run)
{
    if (value->splits[a])
        return (struct item_run){(uint64_t)value->splits[a][run.start], (uint64_t)value->splits[a][run.end]};
    return (struct item_run){run.start * (uint64_t)value->shape[a], run.end * (uint64_t)value->shape[a]};
}

/* What lies under pick `i`: items of axis `axes` - 1. */
static struct item_run run_of_pick(const struct value *value, struct picks picks, int64_t i, unsigned axes)
{
    uint64_t item = (uint64_t)(picks.first + i * picks.step);
    struct item_run run = {item, item + 1};
    for (unsigned a = 1; a < axes; a++)
        run = run_below(value, a, run);
    return run;
}

/* `result` has its final splits for the axes before `a`. */
static int pick_splits(const struct value *value, struct picks picks, unsigned a, struct value *result,
                       struct row_context *row)
{
    int64_t *splits = row_take(row, value_items(result, a) + 1, sizeof *splits);
    if (!splits)
        return TFRD_ERROR_LIMIT;
    result->splits[a] = splits;
    *splits = 0;
    for (int64_t i = 0; i < picks.count; i++) {
        struct item_run run = run_of_pick(value, picks, i, a);
        for (uint64_t item = run.start; item < run.end; item++, splits++)
            splits[1] = splits[0] + value->splits[a][item + 1] - value->splits[a][item];
    }
    return TFRD_OK;
}

static int pick(const struct op *op, struct picks picks, struct value *value, struct row_context *row)
{
    struct value result = *value;
    size_t size = element_size(value->dtype);
    result.shape[0] = picks.count;
    for (unsigned a = 1; a < value->axes; a++) {
        if (value->splits[a] && pick_splits(value, picks, a, &result, row))
            return TFRD_ERROR_LIMIT;
    }
    if (picks.count && (picks.step == 1 || picks.count == 1)) {
        result.data += run_of_pick(value, picks, 0, value->axes).start * size;
    } else if (picks.count) {
        uint8_t *out = row_place(row, op->is_final, value_count(&result), value->dtype);
        if (!out)
            return TFRD_ERROR_LIMIT;
        result.data = out;
        for (int64_t i = 0; i < picks.count; i++) {
            struct item_run run = run_of_pick(value, picks, i, value->axes);
            memcpy(out, value->data + run.start * size, (run.end - run.start) * size);
            out += (run.end - run.start) * size;
        }
    }
    *value = result;
    return TFRD_OK;
}

/* Gives the first axis its new sizes. Items that are dropped may have been the longest or the shortest lists. */
static void shrink_first_axis(struct form *form, struct range size)
{
    form->axis[0].size = size;
    for (unsigned a = 1; a < form->axes; a++)
        form->axis[a].is_loose |= form->axis[a].has_splits;
}

static int run_truncate(const struct op *op, struct value *value, struct row_context *row)
{
    (void)row;
    value->shape[0] = MIN(value->shape[0], *(const int64_t *)op->settings);
    return TFRD_OK;
}

static int compile_truncate(struct compiler *compiler)
{
    struct form *form = compiler->form;
    struct column_padding *padding = &compiler->column->padding;
    if (padding->is_left)
        return compile_fail(compiler, "truncate cannot follow pad(longest, side=left)\n  put it before");
    int64_t limit;
    list_warn_of_string(compiler);
    int code = compile_integer(compiler, 0, 0, INT32_MAX, &limit);
    if (!code)
        code = list_see_as_list(compiler, 1);
    if (code)
        return code;
    struct op *op = compile_add_op(compiler, run_truncate, sizeof limit);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = OP_TRUNCATE;
    *(int64_t *)op->settings = limit;
    padding->most = MIN(padding->most, (uint64_t)limit);

    struct range size = form->axis[0].size;
    form->axis[0].is_loose = !form_axis_is_exact(&form->axis[0]);
    if (size.max <= limit)
        compiler->facts = form_facts_after(form, STEP_KEEPS);
    else
        shrink_first_axis(form, (struct range){MIN(size.min, limit), limit});
    return TFRD_OK;
}

/* As Python's slice.indices. */
static int64_t clamp_index(int64_t index, int64_t length, int64_t step)
{
    if (index < 0)
        index += length;
    return step > 0 ? CLAMP(index, 0, length) : CLAMP(index, -1, length - 1);
}

static struct picks picks_of_slice(const struct slice *slice, int64_t length)
{
    int64_t start = clamp_index(slice->start, length, slice->step);
    int64_t stop = clamp_index(slice->stop, length, slice->step);
    int64_t span = slice->step > 0 ? stop - start : start - stop;
    int64_t count = span > 0 ? (span - 1) / imaxabs(slice->step) + 1 : 0;
    return (struct picks){start, count, slice->step};
}

static int run_slice(const struct op *op, struct value *value, struct row_context *row)
{
    return pick(op, picks_of_slice(op->settings, value->shape[0]), value, row);
}

/* As a list grows, its slice's length turns only where the start or the stop meets an end of the list. */
static struct range slice_sizes(const struct slice *slice, struct range lengths)
{
    int64_t turns[] = {lengths.min, lengths.max, imaxabs(slice->start), imaxabs(slice->stop)};
    struct range sizes = {INT64_MAX, 0};
    for (size_t i = 0; i < ARRAY_SIZE(turns); i++) {
        for (int64_t near = -1; near <= 1; near++) {
            int64_t length = CLAMP(MIN(turns[i], AFTER_ALL) + near, lengths.min, lengths.max);
            int64_t count = picks_of_slice(slice, length).count;
            sizes = (struct range){MIN(sizes.min, count), MAX(sizes.max, count)};
        }
    }
    return sizes;
}

static int read_index(struct compiler *compiler, size_t at, int64_t *value)
{
    if (!compile_has(compiler, at))
        return TFRD_OK;
    int code = compile_integer(compiler, at, INT64_MIN, INT64_MAX, value);
    *value = CLAMP(*value, BEFORE_ALL, AFTER_ALL);
    return code;
}

static int read_slice(struct compiler *compiler, struct slice *slice)
{
    const struct step *step = compiler->step;
    if (step->argument_count == 0 || (step->argument_count == 1 && !step->arguments[0].keyword.size))
        return compile_fail(compiler, "slice needs a start and a stop\n"
                                      "  write slice(start, stop), or name just one: slice(start=1), slice(stop=-1)");
    slice->step = 1;
    int code = read_index(compiler, 2, &slice->step);
    if (code)
        return code;
    if (slice->step == 0)
        return compile_fail(compiler, "the step of a slice cannot be 0\n  leave it out to take every item");
    slice->start = slice->step > 0 ? BEFORE_ALL : AFTER_ALL;
    slice->stop = -slice->start;
    code = read_index(compiler, 0, &slice->start);
    return code ? code : read_index(compiler, 1, &slice->stop);
}

static int compile_slice(struct compiler *compiler)
{
    struct form *form = compiler->form;
    struct slice slice;
    list_warn_of_string(compiler);
    int code = read_slice(compiler, &slice);
    if (!code)
        code = list_see_as_list(compiler, 1);
    if (code)
        return code;
    struct op *op = compile_add_op(compiler, run_slice, sizeof slice);
    if (!op)
        return TFRD_ERROR_LIMIT;
    *(struct slice *)op->settings = slice;

    struct form_axis *axis = &form->axis[0];
    struct range sizes = slice_sizes(&slice, axis->size);
    if (sizes.max == 0 && axis->size.max > 0)
        compile_warn(compiler,
                     "%s is empty in every record, the longest of which has %" PRId64 " values\n  "
                     "its start, stop and step are Python's",
                     op->text, axis->size.max);
    int64_t of_shortest = picks_of_slice(&slice, axis->size.min).count;
    int64_t of_longest = picks_of_slice(&slice, axis->size.max).count;
    axis->is_loose = !form_axis_is_exact(axis) || sizes.min != MIN(of_shortest, of_longest) ||
                     sizes.max != MAX(of_shortest, of_longest);
    shrink_first_axis(form, sizes);
    return TFRD_OK;
}

/* A list that is too short gives what it has, from its first item. */
static int64_t random_slice_size(const struct random_slice *slice, int64_t length)
{
    return MIN(slice->count, (int64_t)divide_up((uint64_t)length, (uint64_t)slice->step));
}

static int run_random_slice(const struct op *op, struct value *value, struct row_context *row)
{
    const struct random_slice *slice = op->settings;
    int64_t length = value->shape[0];
    int64_t span = (slice->count - 1) * slice->step + 1;
    uint64_t key = random_derive(random_derive(row->epoch_key, row->index), RANDOM_SLICE_SALT);
    struct random random = {random_derive(key, (uint64_t)slice->seed)};
    int64_t first = length > span ? (int64_t)random_below(&random, (uint64_t)(length - span + 1)) : 0;
    return pick(op, (struct picks){first, random_slice_size(slice, length), slice->step}, value, row);
}

static int compile_random_slice(struct compiler *compiler)
{
    struct form *form = compiler->form;
    struct random_slice slice = {.step = 1};
    list_warn_of_string(compiler);
    if (compile_integer(compiler, 0, 1, INT32_MAX, &slice.count) ||
        compile_integer(compiler, 1, 1, INT32_MAX, &slice.step) ||
        compile_integer(compiler, 2, 0, INT64_MAX, &slice.seed) || list_see_as_list(compiler, 1))
        return compiler->error->code;
    struct op *op = compile_add_op(compiler, run_random_slice, sizeof slice);
    if (!op)
        return TFRD_ERROR_LIMIT;
    *(struct random_slice *)op->settings = slice;
    compiler->column->draws = true;

    struct range size = form->axis[0].size;
    form->axis[0].is_loose = !form_axis_is_exact(&form->axis[0]);
    shrink_first_axis(form, (struct range){random_slice_size(&slice, size.min), random_slice_size(&slice, size.max)});
    return TFRD_OK;
}

const struct step_rule slice_steps[] = {
    {"truncate", "truncate(n)", compile_truncate, 1, {"n"}, .effect = STEP_DROPS, .follows_pad_longest = true},
    {"slice", "slice(start, stop, step=1)", compile_slice, 0, {"start", "stop", "step"}, .effect = STEP_DROPS},
    {"random_slice",
     "random_slice(n, step=1, seed=0)",
     compile_random_slice,
     1,
     {"n", "step", "seed"},
     .effect = STEP_DROPS},
    {0},
};
