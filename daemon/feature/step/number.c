/* The steps that compute on each number: cast, add, scale, normalize, clip and log1p. Each is a link of a chain. */
#include "feature/step/number.h"

#include <inttypes.h>
#include <math.h>

#include "feature/convert.h"
#include "feature/step/chain.h"

#define FLOAT16_LIMIT 65520 /* from here on, a number rounds to infinity */
#define UNIT_PIXEL_MAX 2.5  /* pixels that end below this have been scaled to about 0..1 or -1..1 */

int number_add_cast(struct compiler *compiler, tfrd_dtype to)
{
    tfrd_dtype from = compiler->form->dtype;
    if (from == to)
        return TFRD_OK;
    if (from == TFRD_UINT8 && to == TFRD_FLOAT32)
        return chain_add(compiler, (struct link){LINK_SCALE, .to = to, .a = 1});
    return chain_add(compiler, (struct link){LINK_CAST, .to = to});
}

/* What 255 has become, if the values are or were uint8 that may be pixels; else 0. */
static double pixel_max_of(const struct form *form)
{
    if (form->dtype != TFRD_UINT8)
        return form->facts.pixel_max;
    return range_is_known(form->facts.ints) && form->facts.ints.max <= 1 ? 0 : UINT8_MAX;
}

static bool are_unit_pixels(const struct form *form)
{
    return pixel_max_of(form) > 0 && pixel_max_of(form) < UNIT_PIXEL_MAX;
}

/* Whether the facts show values that an integer type cannot hold once they are shifted. */
static bool is_outside(struct range ints, __int128 shift, tfrd_dtype dtype)
{
    return range_is_known(ints) && !(convert_fits(ints.min + shift, dtype) && convert_fits(ints.max + shift, dtype));
}

static void check_cast_to_float(struct compiler *compiler, tfrd_dtype to)
{
    const struct form_facts *facts = &compiler->form->facts;
    struct range ints = facts->ints;
    if (to == TFRD_FLOAT16 && range_is_known(ints) && facts->certainty != FACTS_LOOSE &&
        (ints.min <= -FLOAT16_LIMIT || ints.max >= FLOAT16_LIMIT))
        compile_warn(compiler,
                     "the values run from %" PRId64 " to %" PRId64
                     ", and float16 turns those past 65504 into infinity\n"
                     "  scale them first, or cast to float32",
                     ints.min, ints.max);
}

static int check_cast_to_integer(struct compiler *compiler, tfrd_dtype to)
{
    struct range ints = compiler->form->facts.ints;
    if (are_unit_pixels(compiler->form))
        compile_warn(compiler,
                     "the values have been scaled to about 0..1, and cast(%s) cuts off their fractions\n"
                     "  leave out the scale or the cast",
                     dtype_name(to));
    if (!is_outside(ints, 0, to))
        return TFRD_OK;
    bool is_only_the_sign = ints.min < 0 && !convert_fits(-1, to);
    return compile_misfit(compiler, "the values run from %" PRId64 " to %" PRId64 ", which does not fit %s\n  %s",
                          ints.min, ints.max, dtype_name(to),
                          is_only_the_sign ? "cast to a signed type that holds them" : "cast to a wider type");
}

static int compile_cast(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    tfrd_dtype to;
    if (compile_need_numbers(compiler) || compile_dtype(compiler, 0, &to))
        return compiler->error->code;
    if (dtype_is_float(to)) {
        check_cast_to_float(compiler, to);
        compiler->facts.pixel_max = pixel_max_of(form);
    } else if (to != TFRD_BOOL) {
        int code = check_cast_to_integer(compiler, to);
        if (code)
            return code;
        compiler->facts.ints = form->facts.ints;
        compiler->facts.pixel_max = are_unit_pixels(form) ? 0 : pixel_max_of(form);
    }
    return number_add_cast(compiler, to);
}

static int compile_add(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    struct link link = {LINK_ADD, .to = form->dtype};
    if (compile_need_numbers(compiler) || compile_number(compiler, 0, &link.a))
        return compiler->error->code;
    if (dtype_is_float(form->dtype))
        return chain_add(compiler, link);
    if (!compiler->arguments[0]->is_integer || form->dtype == TFRD_BOOL)
        return compile_fail(compiler,
                            "add keeps the type, and %s cannot hold the sum\n  use scale(1, b), or cast first",
                            dtype_name(form->dtype));
    link.integer = compiler->arguments[0]->integer;
    struct range ints = form->facts.ints, sums;
    if (is_outside(ints, link.integer, form->dtype) &&
        compile_misfit(compiler, "the values run from %" PRId64 " to %" PRId64 ", so some sums do not fit %s\n  %s",
                       ints.min, ints.max, dtype_name(form->dtype),
                       form->dtype == TFRD_INT64 ? "cast to float64 first" : "cast to a wider type first"))
        return TFRD_ERROR_USAGE;
    if (range_is_known(ints) && !__builtin_add_overflow(ints.min, link.integer, &sums.min) &&
        !__builtin_add_overflow(ints.max, link.integer, &sums.max))
        compiler->facts.ints = sums;
    return chain_add(compiler, link);
}

static int compile_scale(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    struct link link = {LINK_SCALE, .to = TFRD_FLOAT32};
    if (compile_need_numbers(compiler) || compile_number(compiler, 0, &link.a) || compile_number(compiler, 1, &link.b))
        return compiler->error->code;
    if (are_unit_pixels(form) && link.a > 1.0 / 257 && link.a < 1.0 / 254)
        compile_warn(compiler, "the values have been scaled to about 0..1 already\n  leave out one of the two scales");
    double pixel_max = pixel_max_of(form) * link.a;
    compiler->facts.pixel_max = pixel_max > 0 && pixel_max < UNIT_PIXEL_MAX && fabs(link.b) <= 1 ? pixel_max : 0;
    if (form->dtype != TFRD_UINT8 && number_add_cast(compiler, TFRD_FLOAT32))
        return TFRD_ERROR_LIMIT;
    return chain_add(compiler, link);
}

/* A list, or one number for a list of one. */
static size_t numbers_of(const struct argument *argument, const double **numbers)
{
    *numbers = argument->kind == ARGUMENT_LIST ? argument->list : &argument->number;
    return argument->kind == ARGUMENT_LIST ? argument->list_size : argument->kind == ARGUMENT_NUMBER;
}

/* Published means and deviations of pixels are for the range 0..1 or for 0..255, and are easily used for the other. */
static int check_pixel_range(struct compiler *compiler, const struct link *link)
{
    const struct form *form = compiler->form;
    bool are_small = true, are_large = true, is_identity = true;
    for (size_t i = 0; i < link->period; i++) {
        are_small &= link->mean[i] < 1 && link->deviation[i] <= 1;
        are_large &= link->mean[i] > 10 && link->deviation[i] >= 1;
        is_identity &= link->mean[i] == 0 && link->deviation[i] == 1;
    }
    bool needs_scale = pixel_max_of(form) == UINT8_MAX && are_small && !is_identity;
    if (needs_scale && form->dtype == TFRD_UINT8)
        return compile_fail(compiler, "the means are below 1, but uint8 values run from 0 to 255\n"
                                      "  put scale(1/255) before it, or scale(1) if that is meant");
    if (needs_scale)
        compile_warn(compiler, "the means of normalize are below 1, but the values were uint8 and run from 0 to 255\n"
                               "  put scale(1/255) before it, or scale(1) if that is meant");
    if (are_unit_pixels(form) && are_large)
        compile_warn(compiler, "the means of normalize suit values from 0 to 255, but those have been scaled to about "
                               "0..1\n  leave out the scale");
    return TFRD_OK;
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
    if (link.period != 1 && form->axes == 1 && compiler->column->padding.multiple > 1)
        return compile_fail(compiler, "normalize has a mean for each value, but none for the padding\n"
                                      "  put it before pad");

    size_t size = CHAIN_TILE + link.period;
    link.mean = compile_allocate(compiler, 2 * size * sizeof(float));
    if (!link.mean)
        return TFRD_ERROR_LIMIT;
    link.deviation = link.mean + size;
    for (size_t i = 0; i < size; i++) {
        link.mean[i] = (float)means[i % mean_count];
        link.deviation[i] = (float)deviations[i % deviation_count];
        if (!isfinite(link.mean[i]) || !isfinite(link.deviation[i]) || link.deviation[i] == 0)
            return compile_fail(compiler, "the means and deviations must be finite, and no deviation may be 0");
    }
    if (check_pixel_range(compiler, &link) || number_add_cast(compiler, TFRD_FLOAT32))
        return compiler->error->code;
    return chain_add(compiler, link);
}

/* `number` is the bound as it was written, or `unbounded`. In `element` it stops at the ends of the type. */
static int read_bound(struct compiler *compiler, size_t at, double unbounded, double *number, union element *element)
{
    const struct argument *argument = compile_has(compiler, at) ? compiler->arguments[at] : NULL;
    tfrd_dtype dtype = compiler->form->dtype;
    if (argument && (argument->kind != ARGUMENT_NUMBER || isnan(argument->number)))
        return compile_fail(compiler, "the bounds of clip must be numbers\n  write None for one that is left out");
    *number = argument ? argument->number : unbounded;
    if (dtype_is_float(dtype)) {
        convert(element, dtype, number, TFRD_FLOAT64, 1);
        return TFRD_OK;
    }
    if (*number != trunc(*number))
        return compile_fail(compiler, "clip keeps the type, and %s cannot hold %g\n  put cast(float32) before it",
                            dtype_name(dtype), *number);
    __int128 whole = argument && argument->is_integer ? argument->integer : (__int128)CLAMP(*number, -0x1p65, 0x1p65);
    bool is_beyond_all = !convert_fits(whole, dtype) && (whole < 0) != (unbounded < 0);
    if (is_beyond_all)
        return compile_fail(compiler, "clip keeps the type, and %s cannot hold %g\n  cast to a wider type first",
                            dtype_name(dtype), *number);
    convert_nearest(element, dtype, whole);
    return TFRD_OK;
}

static int compile_clip(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    struct link link = {LINK_CLIP, .to = form->dtype};
    double low, high;
    if (compile_need_numbers(compiler) || read_bound(compiler, 0, -INFINITY, &low, &link.low) ||
        read_bound(compiler, 1, INFINITY, &high, &link.high))
        return compiler->error->code;
    if (!compile_has(compiler, 0) && !compile_has(compiler, 1))
        return compile_fail(compiler, "clip needs a bound\n  write clip(low, high), clip(low) or clip(high=h)");
    if (low > high)
        return compile_fail(compiler, "the low bound of clip is above the high one\n  write clip(low, high)");

    struct range ints = form->facts.ints, bounds;
    if (!dtype_is_float(form->dtype) && range_is_known(ints) &&
        convert(&bounds.min, TFRD_INT64, &link.low, form->dtype, 1) &&
        convert(&bounds.max, TFRD_INT64, &link.high, form->dtype, 1))
        compiler->facts.ints =
            (struct range){CLAMP(ints.min, bounds.min, bounds.max), CLAMP(ints.max, bounds.min, bounds.max)};
    return chain_add(compiler, link);
}

static int compile_log1p(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    int code = compile_need_numbers(compiler);
    if (code)
        return code;
    if (range_is_known(form->facts.ints) && form->facts.ints.min < 0 && form->facts.certainty == FACTS_EXACT &&
        !compiler->request->is_subset)
        compile_warn(compiler,
                     "the values go down to %" PRId64 ", whose log1p is not a finite number\n"
                     "  put clip(0) before it",
                     form->facts.ints.min);
    tfrd_dtype to = form->dtype == TFRD_FLOAT64 ? TFRD_FLOAT64 : TFRD_FLOAT32;
    code = number_add_cast(compiler, to);
    return code ? code : chain_add(compiler, (struct link){LINK_LOG1P, .to = to});
}

const struct step_rule number_steps[] = {
    {"cast", "cast(dtype)", compile_cast, 1, {"dtype"}, .effect = STEP_MAPS},
    {"add", "add(n)", compile_add, 1, {"n"}, .effect = STEP_MAPS},
    {"scale", "scale(a, b=0)", compile_scale, 1, {"a", "b"}, .effect = STEP_MAPS},
    {"normalize", "normalize([means], [stds])", compile_normalize, 2, {"mean", "std"}, .effect = STEP_MAPS},
    {"clip", "clip(low, high)", compile_clip, 0, {"low", "high"}, .effect = STEP_MAPS},
    {"log1p", "log1p", compile_log1p, .effect = STEP_MAPS},
    {0},
};
