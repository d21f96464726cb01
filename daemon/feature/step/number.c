/* The steps that compute on each number: cast, add, scale, normalize and one_hot.
 *
 * A run of the first four is one operation, which takes a tile of elements through all of them while it is in the
 * first-level cache. Each step still rounds by itself, so fusing changes no result. */
#include <inttypes.h>
#include <math.h>

#include "feature/compile/compile.h"
#include "feature/convert.h"

#define TILE 1024
#define CHAIN_LINKS 8

struct link {
    enum { LINK_CAST, LINK_ADD, LINK_SCALE, LINK_NORMALIZE } kind;
    tfrd_dtype from, to;
    int64_t integer;
    double a, b;
    size_t period;           /* of the means */
    float *mean, *deviation; /* repeated to TILE + period values */
};

struct chain {
    struct link links[CHAIN_LINKS];
    size_t count;
};

struct span {
    uint8_t *out;
    const uint8_t *in;
    size_t first, count; /* in elements of the value */
    bool is_cold;
};

static int apply(const struct link *link, struct span span, struct row_context *row)
{
    struct kernel_affine affine = {(float)link->a, (float)link->b, span.is_cold};
    size_t done = span.count;
    switch (link->kind) {
    case LINK_CAST:
        done = convert(span.out, link->to, span.in, link->from, span.count);
        break;
    case LINK_ADD:
        if (dtype_is_float(link->to))
            convert_add_float(span.out, span.in, link->to, span.count, link->a);
        else
            done = convert_add_integer(span.out, span.in, link->to, span.count, link->integer);
        break;
    case LINK_SCALE:
        if (link->from == TFRD_UINT8)
            row->kernels->scale_uint8((float *)span.out, span.in, span.count, affine);
        else
            row->kernels->scale_float((float *)span.out, (const loose_float *)span.in, span.count, affine);
        break;
    case LINK_NORMALIZE:
        row->kernels->normalize((float *)span.out, (const loose_float *)span.in, span.count,
                                link->mean + span.first % link->period, link->deviation + span.first % link->period);
        break;
    }
    if (done == span.count)
        return TFRD_OK;
    return row_fail(row, "the value %s %s %s",
                    convert_describe(span.in + done * dtype_size(link->from), link->from).text,
                    link->kind == LINK_ADD ? "would leave the range of" : "does not fit", dtype_name(link->to));
}

static int run_chain(const struct op *op, struct value *value, struct row_context *row)
{
    const struct chain *chain = op->settings;
    const struct link *last = &chain->links[chain->count - 1];
    uint64_t count = value_count(value);
    uint8_t *out = row_place(row, op->is_final, count, last->to);
    if (!out)
        return TFRD_ERROR_LIMIT;
    _Alignas(64) uint8_t tiles[2][TILE * sizeof(double)];
    size_t tile = chain->count == 1 && last->kind != LINK_NORMALIZE ? count : TILE;
    for (size_t at = 0; at < count; at += tile) {
        struct span span = {
            .in = value->data + at * dtype_size(value->dtype), .first = at, .count = MIN(count - at, tile)};
        for (const struct link *link = chain->links; link <= last; link++, span.in = span.out) {
            span.out = link == last ? out + at * dtype_size(last->to) : tiles[(link - chain->links) & 1];
            span.is_cold = link == last && out == row->target && row->is_cold;
            int code = apply(link, span, row);
            if (code)
                return code;
        }
    }
    value->dtype = last->to;
    value->data = out;
    return TFRD_OK;
}

static int add_link(struct compiler *compiler, struct link link)
{
    struct form *form = compiler->form;
    struct op *op = compile_last_op(compiler, run_chain);
    /* A step that can fail starts an operation, because an error names the first step of its operation. */
    bool can_fail = !dtype_is_float(link.to);
    if (!op || can_fail || ((struct chain *)op->settings)->count == CHAIN_LINKS) {
        if (!(op = compile_add_op(compiler, run_chain, sizeof(struct chain))))
            return TFRD_ERROR_LIMIT;
        op->is_flat = true;
    }
    struct chain *chain = op->settings;
    link.from = form->dtype;
    chain->links[chain->count++] = link;
    form->dtype = link.to;
    form->raw_size = 0;
    form->content = NULL;
    if (dtype_is_float(link.to) || link.to == TFRD_BOOL)
        form->ints = RANGE_UNKNOWN;
    return TFRD_OK;
}

static int add_cast(struct compiler *compiler, tfrd_dtype to)
{
    tfrd_dtype from = compiler->form->dtype;
    if (from == TFRD_UINT8 && to == TFRD_FLOAT32)
        return add_link(compiler, (struct link){LINK_SCALE, .to = to, .a = 1});
    return from == to ? TFRD_OK : add_link(compiler, (struct link){LINK_CAST, .to = to});
}

/* Whether the schema shows that some record would fail, and that must fail the open. */
static bool is_outside(const struct compiler *compiler, __int128 shift, tfrd_dtype dtype)
{
    struct range ints = compiler->form->ints;
    return range_is_known(ints) && !compiler->request->skip &&
           !(convert_fits(ints.min + shift, dtype) && convert_fits(ints.max + shift, dtype));
}

static int compile_cast(struct compiler *compiler)
{
    tfrd_dtype to;
    int code = compile_need_numbers(compiler);
    if (code || (code = compile_dtype(compiler, 0, &to)))
        return code;
    if (!dtype_is_float(to) && to != TFRD_BOOL && is_outside(compiler, 0, to))
        return compile_fail(compiler,
                            "the values run from %" PRId64 " to %" PRId64 ", which does not fit %s\n"
                            "  cast to a wider type",
                            compiler->form->ints.min, compiler->form->ints.max, dtype_name(to));
    return add_cast(compiler, to);
}

static int compile_add(struct compiler *compiler)
{
    struct form *form = compiler->form;
    struct link link = {LINK_ADD, .to = form->dtype};
    int code = compile_need_numbers(compiler);
    if (code || (code = compile_number(compiler, 0, &link.a)))
        return code;
    if (dtype_is_float(form->dtype))
        return add_link(compiler, link);
    if (!compiler->arguments[0]->is_integer || form->dtype == TFRD_BOOL)
        return compile_fail(compiler,
                            "add keeps the type, and %s cannot hold the sum\n  use scale(1, b), or cast first",
                            dtype_name(form->dtype));
    link.integer = compiler->arguments[0]->integer;
    if (is_outside(compiler, link.integer, form->dtype))
        return compile_fail(compiler,
                            "the values run from %" PRId64 " to %" PRId64 ", so some sums do not fit %s\n"
                            "  cast to a wider type first",
                            form->ints.min, form->ints.max, dtype_name(form->dtype));
    if (!range_is_known(form->ints) || __builtin_add_overflow(form->ints.min, link.integer, &form->ints.min) ||
        __builtin_add_overflow(form->ints.max, link.integer, &form->ints.max))
        form->ints = RANGE_UNKNOWN;
    return add_link(compiler, link);
}

static int compile_scale(struct compiler *compiler)
{
    struct link link = {LINK_SCALE, .to = TFRD_FLOAT32};
    int code = compile_need_numbers(compiler);
    if (code || (code = compile_number(compiler, 0, &link.a)) || (code = compile_number(compiler, 1, &link.b)))
        return code;
    if (compiler->form->dtype != TFRD_UINT8)
        code = add_cast(compiler, TFRD_FLOAT32);
    return code ? code : add_link(compiler, link);
}

/* A list, or one number for a list of one. */
static size_t numbers_of(const struct argument *argument, const double **numbers)
{
    *numbers = argument->kind == ARGUMENT_LIST ? argument->list : &argument->number;
    return argument->kind == ARGUMENT_LIST ? argument->list_size : argument->kind == ARGUMENT_NUMBER;
}

static int compile_normalize(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    const double *means, *deviations;
    size_t mean_count = numbers_of(compiler->arguments[0], &means);
    size_t deviation_count = numbers_of(compiler->arguments[1], &deviations);
    struct link link = {LINK_NORMALIZE, .to = TFRD_FLOAT32, .period = MAX(mean_count, deviation_count)};
    int code = compile_need_numbers(compiler);
    if (code)
        return code;
    if (!mean_count || !deviation_count || (mean_count != deviation_count && MIN(mean_count, deviation_count) != 1))
        return compile_fail(compiler,
                            "normalize needs as many means as deviations\n  write normalize([means], [stds])");
    struct range last = form->axes ? form->axis[form->axes - 1].size : (struct range){1, 1};
    if (link.period != 1 && !(range_is_fixed(last) && last.min == (int64_t)link.period))
        return compile_fail(compiler, "normalize has %zu means, but the last axis has up to %" PRId64 " values\n  %s",
                            link.period, last.max,
                            form->is_planar ? "put it before chw" : "give one for each, or one for all");

    if (!(link.mean = compile_allocate(compiler, 2 * (TILE + link.period) * sizeof(float))))
        return TFRD_ERROR_LIMIT;
    link.deviation = link.mean + TILE + link.period;
    bool means_are_small = true;
    for (size_t i = 0; i < TILE + link.period; i++) {
        link.mean[i] = (float)means[i % mean_count];
        link.deviation[i] = (float)deviations[i % deviation_count];
        means_are_small &= link.mean[i] < 1;
        if (!isfinite(link.mean[i]) || !isfinite(link.deviation[i]) || link.deviation[i] == 0)
            return compile_fail(compiler, "the means and deviations must be finite, and no deviation may be 0");
    }
    if (form->dtype == TFRD_UINT8 && means_are_small)
        return compile_fail(compiler, "the means are below 1, but uint8 values run from 0 to 255\n"
                                      "  put scale(1/255) before it");
    code = add_cast(compiler, TFRD_FLOAT32);
    return code ? code : add_link(compiler, link);
}

static int run_one_hot(const struct op *op, struct value *value, struct row_context *row)
{
    int64_t classes = *(const int64_t *)op->settings;
    uint64_t count = value_count(value), total;
    if (__builtin_mul_overflow(count, classes, &total))
        total = UINT64_MAX;
    float *out = (float *)row_place(row, op->is_final, total, TFRD_FLOAT32);
    if (!out)
        return TFRD_ERROR_LIMIT;
    memset(out, 0, total * sizeof *out);
    for (uint64_t i = 0; i < count; i++) {
        int64_t label = (int64_t)load64(value->data + i * sizeof label);
        if (label < 0 || label >= classes)
            return row_fail(row, "the label %" PRId64 " is outside 0..%" PRId64, label, classes - 1);
        out[i * (uint64_t)classes + (uint64_t)label] = 1;
    }
    value->dtype = TFRD_FLOAT32;
    value->data = (const uint8_t *)out;
    value_add_axis(value, classes, NULL);
    return TFRD_OK;
}

static int compile_one_hot(struct compiler *compiler)
{
    struct form *form = compiler->form;
    struct range ints = form->ints;
    int64_t classes;
    int code = compile_need_numbers(compiler);
    if (code || (code = compile_integer(compiler, 0, 1, INT32_MAX, &classes)))
        return code;
    if (dtype_is_float(form->dtype))
        return compile_fail(compiler, "one_hot needs integers, but gets %s\n  put cast(int64) before it",
                            dtype_name(form->dtype));
    if (range_is_known(ints) && !compiler->request->skip && (ints.min < 0 || ints.max >= classes))
        return compile_fail(compiler, "the labels run from %" PRId64 " to %" PRId64 ", outside 0..%" PRId64 "\n  %s",
                            ints.min, ints.max, classes - 1,
                            ints.min == 1 && ints.max == classes
                                ? "put add(-1) before it"
                                : "give more classes, or shift the labels with add(n)");
    struct op *op = add_cast(compiler, TFRD_INT64) ? NULL : compile_add_op(compiler, run_one_hot, sizeof classes);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->is_flat = classes <= 4096;
    *(int64_t *)op->settings = classes;
    form->dtype = TFRD_FLOAT32;
    form->ints = RANGE_UNKNOWN;
    form->has_steps = form->is_image = false;
    form->multiple = form->raw_size = 0;
    return compile_add_axis(compiler, axis_of(classes, classes));
}

const struct step_rule number_steps[] = {
    {"cast", "cast(dtype)", compile_cast, 1, {"dtype"}, .follows_pad_longest = true},
    {"add", "add(n)", compile_add, 1, {"n"}, .follows_pad_longest = true},
    {"scale", "scale(a, b=0)", compile_scale, 1, {"a", "b"}, .follows_pad_longest = true},
    {"normalize", "normalize([means], [stds])", compile_normalize, 2, {"mean", "std"}, .follows_pad_longest = true},
    {"one_hot", "one_hot(n)", compile_one_hot, 1, {"n"}, .follows_pad_longest = true},
    {0},
};
