/* The geometric steps, each of which adds a stage to a pipeline; and the rules of all image steps. */
#include <inttypes.h>
#include <xxhash.h>

#include "feature/image/pipeline.h"
#include "feature/image/step.h"

#define MAX_SIDE 65535
#define MAX_COLOURS 4

static bool is_few(struct range size)
{
    return range_is_fixed(size) && size.min <= MAX_COLOURS;
}

/* [3, 32, 32] is far more often three planes than an image of three rows. */
static void warn_of_planes(struct compiler *compiler, const struct form_axis axis[3])
{
    if (is_few(axis[0].size) && axis[1].size.max > MAX_COLOURS && axis[2].size.max > MAX_COLOURS)
        compile_warn(compiler,
                     "%.*s takes the array for %" PRId64 " rows of pixels with %" PRId64 " channels each; "
                     "if its channels come first, put transpose(%s) before it",
                     (int)compiler->step->name.size, compiler->step->name.data, axis[0].size.min, axis[2].size.max,
                     compiler->form->axes == 3 ? "1, 2, 0" : "...");
}

/* The pipeline that the last step made, or a new one over the last three axes, or the only two. */
static struct pipeline *find_pipeline(struct compiler *compiler)
{
    struct form *form = compiler->form;
    struct op *op = compile_last_op(compiler, pipeline_run);
    if (op)
        return op->settings;
    unsigned lead = form->axes - MIN(form->axes, 3);
    bool is_array = form->dtype != TFRD_BYTES && form->axes >= 2;
    for (unsigned a = lead; a < form->axes; a++)
        is_array &= !form->axis[a].has_splits;
    if (!is_array || form->is_planar) {
        compile_write_error(compiler, "%.*s needs [height, width, channels] or [height, width]\n  %s",
                            (int)compiler->step->name.size, compiler->step->name.data,
                            form->is_planar ? "put it before chw"
                                            : "put image, or raw(dtype) | reshape(h, w, c), before it");
        return NULL;
    }
    if (form->axes >= 3 && !form->is_image)
        warn_of_planes(compiler, form->axis + lead);
    op = compile_add_op(compiler, pipeline_run, sizeof(struct pipeline));
    if (!op)
        return NULL;
    struct pipeline *pipeline = op->settings;
    pipeline->lead = lead;
    return pipeline;
}

/* Whether the values come from image(index). */
static bool comes_from_indices(const struct compiler *compiler)
{
    const struct column *column = compiler->column;
    for (const struct op *op = column->ops; op < column->ops + column->op_count; op++) {
        if (op->run == pipeline_run && ((const struct pipeline *)op->settings)->format.wants_index)
            return true;
    }
    return false;
}

/* Half way between class 0 and class 20 is not class 10. */
static enum filter choose_filter(struct compiler *compiler)
{
    bool is_named = compiler->word >= 0;
    enum filter filter = is_named ? (enum filter)compiler->word : FILTER_ANTIALIAS;
    tfrd_dtype dtype = compiler->form->dtype;
    if (comes_from_indices(compiler) && !dtype_is_float(dtype)) {
        if (is_named && filter != FILTER_NEAREST)
            compile_warn(compiler,
                         "%.*s blends the indices of image(index), and so makes up classes; leave the filter out",
                         (int)compiler->step->text.size, compiler->step->text.data);
        return is_named ? filter : FILTER_NEAREST;
    }
    if (!is_named && (dtype == TFRD_INT64 || dtype == TFRD_INT32 || comes_from_indices(compiler)))
        compile_warn(compiler,
                     "%.*s blends %s values, which makes up classes if they are a mask; "
                     "give it the filter nearest, or antialias if blending is meant",
                     (int)compiler->step->name.size, compiler->step->name.data, dtype_name(dtype));
    return filter;
}

static void resize_axes(const struct stage *stage, struct form_axis *height, struct form_axis *width)
{
    bool is_known = range_is_fixed(height->size) && range_is_fixed(width->size) && height->size.min && width->size.min;
    if (stage->kind == STAGE_RESIZE_SHORTER && !is_known) {
        height->size = width->size = (struct range){stage->height, INT32_MAX};
        height->is_loose = width->is_loose = true;
        return;
    }
    struct frame least = {height->size.min, width->size.min, 1}, most = {height->size.max, width->size.max, 1};
    stage_reframe(stage, &least);
    stage_reframe(stage, &most);
    height->size = (struct range){least.height, most.height};
    width->size = (struct range){least.width, most.width};
    height->is_loose &= !range_is_fixed(height->size);
    width->is_loose &= !range_is_fixed(width->size);
}

static int check_stage(struct compiler *compiler, const struct stage *stage, const struct form_axis *axis)
{
    if (stage->kind == STAGE_BGR && (compiler->form->axes < 3 || axis[2].size.min < 3 || axis[2].size.max > 4))
        return compile_fail(compiler, "bgr needs 3 or 4 channels");
    if (axis[0].size.max > UINT32_MAX || axis[1].size.max > UINT32_MAX)
        return compile_fail(compiler, "the array is too long to be an image");
    if (stage->kind != STAGE_RANDOM_CROP)
        return TFRD_OK;
    int64_t height = stage->height - 2 * stage->padding, width = stage->width - 2 * stage->padding;
    if (axis[0].size.max < height || axis[1].size.max < width)
        return compile_fail(compiler, "the crop is larger than every image\n  put a resize before it, or give padding");
    bool is_exact = !axis[0].is_loose && !axis[1].is_loose && compile_is_strict(compiler);
    if (is_exact && (axis[0].size.min < height || axis[1].size.min < width))
        compile_warn(compiler,
                     "the crop is larger than some images, whose heights start at %" PRId64 " and widths at %" PRId64
                     ", and their batches will fail; put a resize before it, or give padding",
                     axis[0].size.min, axis[1].size.min);
    return TFRD_OK;
}

/* Where sizes vary, this goes by the least. */
static void estimate_costs(struct compiler *compiler, const struct form_axis *axis, unsigned lead)
{
    const struct form *form = compiler->form;
    uint64_t pixels = (uint64_t)MIN(axis[0].size.min, MAX_SIDE) * (uint64_t)MIN(axis[1].size.min, MAX_SIDE);
    uint64_t channels = form->axes > lead + 2 ? (uint64_t)MIN(axis[2].size.min, MAX_SIDE) : 1;
    compiler->column->cost_ns += 200 + (form->dtype == TFRD_UINT8 ? pixels / 4 : pixels * channels * 4);
    compiler->column->working_bytes += 64 * KiB + 2 * pixels * channels * dtype_size(form->dtype);
}

static int add_stage(struct compiler *compiler, struct stage stage)
{
    struct form *form = compiler->form;
    struct pipeline *pipeline = find_pipeline(compiler);
    if (!pipeline)
        return compiler->error->code;
    struct form_axis *axis = form->axis + pipeline->lead;
    int code = check_stage(compiler, &stage, axis);
    if (code)
        return code;
    if (stage_resamples(&stage))
        stage.filter = choose_filter(compiler);

    int64_t identity[] = {stage.kind, stage.filter, stage.height, stage.width};
    pipeline->recipes[pipeline->stage_count + 1] =
        XXH3_64bits_withSeed(identity, sizeof identity, pipeline->recipes[pipeline->stage_count]);
    pipeline->stages[pipeline->stage_count++] = stage;
    resize_axes(&stage, &axis[0], &axis[1]);
    estimate_costs(compiler, axis, pipeline->lead);
    compiler->column->draws |= stage_is_random(&stage);
    compiler->facts.pixel_max = form->facts.pixel_max;
    form->has_steps = false;
    pipeline->result = *form;
    return TFRD_OK;
}

/* One size makes a square. */
static int read_size(struct compiler *compiler, struct stage *stage)
{
    int code = compile_integer(compiler, 0, 1, MAX_SIDE, &stage->height);
    stage->width = stage->height;
    return code ? code : compile_integer(compiler, 1, 1, MAX_SIDE, &stage->width);
}

static int read_seed(struct compiler *compiler, size_t at, struct stage *stage)
{
    return compile_integer(compiler, at, 0, INT64_MAX, &stage->seed);
}

static int compile_resize(struct compiler *compiler)
{
    struct stage stage = {.kind = compile_has(compiler, 1) ? STAGE_RESIZE : STAGE_RESIZE_SHORTER};
    int code = read_size(compiler, &stage);
    return code ? code : add_stage(compiler, stage);
}

static int compile_center_crop(struct compiler *compiler)
{
    struct stage stage = {.kind = STAGE_CENTER_CROP};
    int code = read_size(compiler, &stage);
    return code ? code : add_stage(compiler, stage);
}

static int compile_random_crop(struct compiler *compiler)
{
    struct stage stage = {.kind = STAGE_RANDOM_CROP};
    int code = read_size(compiler, &stage);
    if (!code)
        code = compile_integer(compiler, 2, 0, MAX_SIDE, &stage.padding);
    if (!code)
        code = read_seed(compiler, 3, &stage);
    return code ? code : add_stage(compiler, stage);
}

static int read_range(struct compiler *compiler, size_t at, double most, double range[2])
{
    if (!compile_has(compiler, at))
        return TFRD_OK;
    const struct argument *argument = compiler->arguments[at];
    const double *ends = argument->list;
    if (argument->list_size != 2 || !ends || !(0.001 <= ends[0] && ends[0] <= ends[1] && ends[1] <= most))
        return compile_fail(compiler, "the argument %s must be [low, high], from 0.001 to %g", compiler->parameters[at],
                            most);
    memcpy(range, ends, 2 * sizeof *range);
    return TFRD_OK;
}

static int compile_random_resized_crop(struct compiler *compiler)
{
    struct stage stage = {.kind = STAGE_RANDOM_RESIZED_CROP, .area = {0.08, 1}, .ratio = {3.0 / 4, 4.0 / 3}};
    int code = read_size(compiler, &stage);
    if (!code)
        code = read_range(compiler, 2, 1, stage.area);
    if (!code)
        code = read_range(compiler, 3, 1000, stage.ratio);
    if (!code)
        code = read_seed(compiler, 4, &stage);
    return code ? code : add_stage(compiler, stage);
}

enum flip_word { FLIP_HORIZONTAL, FLIP_VERTICAL };

static int compile_random_flip(struct compiler *compiler)
{
    bool is_vertical = compiler->word == FLIP_VERTICAL;
    struct stage stage = {.kind = is_vertical ? STAGE_RANDOM_FLIP_VERTICAL : STAGE_RANDOM_FLIP, .chance = 0.5};
    int code = compile_number(compiler, 0, &stage.chance);
    if (!code)
        code = read_seed(compiler, 1, &stage);
    if (code)
        return code;
    if (stage.chance < 0 || stage.chance > 1)
        return compile_fail(compiler, "the chance of a flip must be from 0 to 1");
    return add_stage(compiler, stage);
}

static int compile_bgr(struct compiler *compiler)
{
    return add_stage(compiler, (struct stage){.kind = STAGE_BGR});
}

/* The crops take a filter too, and pay it no heed. */
#define FILTER_WORDS                                                                                                   \
    [FILTER_ANTIALIAS] = "antialias", [FILTER_BILINEAR] = "bilinear", [FILTER_NEAREST] = "nearest",                    \
    [FILTER_BICUBIC] = "bicubic"
#define FILTER_USAGE ", perhaps with antialias, bilinear, bicubic or nearest last"

const struct step_rule image_steps[] = {
    {
        .name = "image",
        .usage = "image(channels), perhaps with fast, draft or uint16 last; image(index); or image(1, float32)",
        .compile = compile_image,
        .parameters = {"channels"},
        .words = {[IMAGE_WORD_FAST] = "fast",
                  [IMAGE_WORD_DRAFT] = "draft",
                  [IMAGE_WORD_INDEX] = "index",
                  [IMAGE_WORD_UINT8] = "uint8",
                  [IMAGE_WORD_UINT16] = "uint16",
                  [IMAGE_WORD_FLOAT32] = "float32"},
        .takes_many_words = true,
    },
    {
        .name = "resize",
        .usage = "resize(h, w) or resize(shorter side)" FILTER_USAGE,
        .compile = compile_resize,
        .required = 1,
        .parameters = {"h", "w"},
        .words = {FILTER_WORDS},
    },
    {
        .name = "center_crop",
        .usage = "center_crop(h, w)",
        .compile = compile_center_crop,
        .required = 1,
        .parameters = {"h", "w"},
        .words = {FILTER_WORDS},
    },
    {
        .name = "random_crop",
        .usage = "random_crop(h, w, padding=0, seed=0)",
        .compile = compile_random_crop,
        .required = 1,
        .parameters = {"h", "w", "padding", "seed"},
        .words = {FILTER_WORDS},
    },
    {
        .name = "random_resized_crop",
        .usage = "random_resized_crop(h, w, scale=[0.08, 1], ratio=[3/4, 4/3], seed=0)" FILTER_USAGE,
        .compile = compile_random_resized_crop,
        .required = 1,
        .parameters = {"h", "w", "scale", "ratio", "seed"},
        .words = {FILTER_WORDS},
    },
    {
        .name = "random_flip",
        .usage = "random_flip(p=0.5, seed=0), perhaps with vertical last",
        .compile = compile_random_flip,
        .parameters = {"p", "seed"},
        .words = {[FLIP_HORIZONTAL] = "horizontal", [FLIP_VERTICAL] = "vertical"},
    },
    {.name = "bgr", .usage = "bgr", .compile = compile_bgr},
    {0},
};
