/* The steps that decode images and change their geometry. A run of them is one pipeline. */
#include <inttypes.h>
#include <xxhash.h>

#include "feature/compile/compile.h"
#include "feature/image/pipeline.h"

#define MAX_SIDE 65535
#define DECODE_NS_A_PIXEL 4

enum { WORD_FAST, WORD_INDEX };

/* Of the source and the steps before the one in hand. */
static uint64_t hash_so_far(const struct compiler *compiler)
{
    const struct expression *expression = compiler->expression;
    uint64_t hash = XXH3_64bits_withSeed(expression->key.data, expression->key.size,
                                         2 * expression->source + compiler->column->is_list);
    for (const struct step *step = expression->steps; step < compiler->step; step++)
        hash = XXH3_64bits_withSeed(step->text.data, step->text.size, hash);
    return hash;
}

static int check_content(struct compiler *compiler, const struct schema_content *content)
{
    if (compiler->form->dtype != TFRD_BYTES)
        return compile_fail(compiler,
                            "image needs byte strings, but gets %s numbers\n"
                            "  leave it out; resize and the crops work on any [h, w, c] array",
                            dtype_name(compiler->form->dtype));
    /* Single bad images fail their batch, which names the record. */
    if (content && content->strings && content->jpeg + content->png == 0 && content->size.max > 0 &&
        range_is_fixed(content->size) && content->strings > 1)
        return compile_fail(compiler,
                            "no string is a JPEG or a PNG, and each holds %" PRId64 " bytes\n"
                            "  for plain pixels, write raw(uint8) | reshape(h, w, c)",
                            content->size.min);
    return TFRD_OK;
}

static int compile_image(struct compiler *compiler)
{
    struct form *form = compiler->form;
    const struct schema_content *content = form->dtype == TFRD_BYTES ? form->content : NULL;
    int64_t channels = compiler->word == WORD_INDEX ? 1 : 3;
    int code = check_content(compiler, content);
    if (code || (code = compile_integer(compiler, 0, 1, compiler->word == WORD_INDEX ? 1 : 4, &channels)))
        return code;
    struct op *op = compile_add_op(compiler, pipeline_run, sizeof(struct pipeline));
    if (!op)
        return TFRD_ERROR_LIMIT;
    struct pipeline *pipeline = op->settings;
    *pipeline = (struct pipeline){true, (unsigned)channels, compiler->word == WORD_FAST, compiler->word == WORD_INDEX,
                                  form->axes};
    pipeline->recipes[0] = hash_so_far(compiler) + (uint64_t)(8 * channels + compiler->word);

    /* With no header to go by, every record fails when it is read, whatever size is assumed here. */
    struct range height = {1, content ? 1 : INT32_MAX}, width = height;
    if (content && range_is_known(content->height) && range_is_known(content->width)) {
        height = content->height;
        width = content->width;
    }
    uint64_t least = (uint64_t)height.min * (uint64_t)width.min, limit = compiler->request->limits->pixels;
    if (least > limit)
        return error_set(compiler->error, TFRD_ERROR_LIMIT,
                         "every image claims at least %" PRId64 " x %" PRId64 " pixels, above the limit of %" PRIu64
                         "\n  if that is meant, raise max_pixels in the daemon's configuration",
                         height.min, width.min, limit);
    compiler->column->cost_ns +=
        20000 + DECODE_NS_A_PIXEL * MAX(least, MIN((uint64_t)height.max * (uint64_t)width.max, 200000));
    if ((code = compile_add_axis(compiler, (struct form_axis){height})) ||
        (code = compile_add_axis(compiler, (struct form_axis){width})) ||
        (code = compile_add_axis(compiler, axis_of(channels, channels))))
        return code;
    form->dtype = TFRD_UINT8;
    form->content = NULL;
    form->has_steps = false;
    form->is_image = compiler->column->decodes = true;
    pipeline->result = *form;
    return TFRD_OK;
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
    if (!(op = compile_add_op(compiler, pipeline_run, sizeof(struct pipeline))))
        return NULL;
    ((struct pipeline *)op->settings)->lead = lead;
    return op->settings;
}

static void resize_form(const struct stage *stage, struct range *height, struct range *width)
{
    if (stage->kind == STAGE_RESIZE_SHORTER &&
        !(range_is_fixed(*height) && range_is_fixed(*width) && height->min && width->min)) {
        *height = *width = (struct range){stage->height, INT32_MAX};
        return;
    }
    stage_resize(stage, &height->min, &width->min);
    stage_resize(stage, &height->max, &width->max);
}

static int add_stage(struct compiler *compiler, struct stage stage)
{
    struct form *form = compiler->form;
    struct pipeline *pipeline = find_pipeline(compiler);
    if (!pipeline)
        return compiler->error->code;
    struct form_axis *axis = form->axis + pipeline->lead;
    if (stage.kind == STAGE_BGR && (form->axes < 3 || axis[2].size.min < 3 || axis[2].size.max > 4))
        return compile_fail(compiler, "bgr needs 3 or 4 channels");
    if (stage.kind == STAGE_RANDOM_CROP &&
        (axis[0].size.max + 2 * stage.padding < stage.height || axis[1].size.max + 2 * stage.padding < stage.width))
        return compile_fail(compiler, "the crop is larger than every image\n  put a resize before it, or give padding");
    if (axis[0].size.max > UINT32_MAX || axis[1].size.max > UINT32_MAX)
        return compile_fail(compiler, "the array is too long to be an image");

    stage.filter = (enum filter)MAX(compiler->word, 0);
    int64_t identity[] = {stage.kind, stage.filter, stage.height, stage.width};
    pipeline->recipes[pipeline->stage_count + 1] =
        XXH3_64bits_withSeed(identity, sizeof identity, pipeline->recipes[pipeline->stage_count]);
    pipeline->stages[pipeline->stage_count++] = stage;
    resize_form(&stage, &axis[0].size, &axis[1].size);
    compiler->column->cost_ns +=
        200 + 2 * (uint64_t)MIN(axis[0].size.min, MAX_SIDE) * (uint64_t)MIN(axis[1].size.min, MAX_SIDE);
    form->ints = RANGE_UNKNOWN;
    form->multiple = form->raw_size = 0;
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
    struct stage stage = {compiler->arguments[1] ? STAGE_RESIZE : STAGE_RESIZE_SHORTER};
    int code = read_size(compiler, &stage);
    return code ? code : add_stage(compiler, stage);
}

static int compile_center_crop(struct compiler *compiler)
{
    struct stage stage = {STAGE_CENTER_CROP};
    int code = read_size(compiler, &stage);
    return code ? code : add_stage(compiler, stage);
}

static int compile_random_crop(struct compiler *compiler)
{
    struct stage stage = {STAGE_RANDOM_CROP};
    int code = read_size(compiler, &stage);
    if (code || (code = compile_integer(compiler, 2, 0, MAX_SIDE, &stage.padding)) ||
        (code = read_seed(compiler, 3, &stage)))
        return code;
    return add_stage(compiler, stage);
}

static int read_range(struct compiler *compiler, size_t at, double most, double range[2])
{
    const struct argument *argument = compiler->arguments[at];
    if (!argument)
        return TFRD_OK;
    if (argument->list_size != 2 || !(argument->list[0] >= 0.001 && argument->list[0] <= argument->list[1]) ||
        !(argument->list[1] <= most))
        return compile_fail(compiler, "argument %zu must be [low, high], from 0.001 to %g", at + 1, most);
    memcpy(range, argument->list, 2 * sizeof *range);
    return TFRD_OK;
}

static int compile_random_resized_crop(struct compiler *compiler)
{
    struct stage stage = {STAGE_RANDOM_RESIZED_CROP, .area = {0.08, 1}, .ratio = {3.0 / 4, 4.0 / 3}};
    int code = read_size(compiler, &stage);
    if (code || (code = read_range(compiler, 2, 1, stage.area)) ||
        (code = read_range(compiler, 3, 1000, stage.ratio)) || (code = read_seed(compiler, 4, &stage)))
        return code;
    return add_stage(compiler, stage);
}

static int compile_random_flip(struct compiler *compiler)
{
    struct stage stage = {STAGE_RANDOM_FLIP, .chance = 0.5};
    int code = compile_number(compiler, 0, &stage.chance);
    if (code || (code = read_seed(compiler, 1, &stage)))
        return code;
    if (stage.chance < 0 || stage.chance > 1)
        return compile_fail(compiler, "the chance of a flip must be from 0 to 1");
    return add_stage(compiler, stage);
}

static int compile_bgr(struct compiler *compiler)
{
    return add_stage(compiler, (struct stage){STAGE_BGR});
}

#define FILTERS                                                                                                        \
    {                                                                                                                  \
        [FILTER_ANTIALIAS] = "antialias", [FILTER_BILINEAR] = "bilinear", [FILTER_NEAREST] = "nearest"                 \
    }
#define FILTER_USAGE ", perhaps with antialias, bilinear or nearest last"

const struct step_rule image_steps[] = {
    {"image",
     "image, image(channels), image(channels, fast) or image(index)",
     compile_image,
     0,
     {"channels"},
     {[WORD_FAST] = "fast", [WORD_INDEX] = "index"}},
    {"resize", "resize(h, w) or resize(shorter side)" FILTER_USAGE, compile_resize, 1, {"h", "w"}, FILTERS},
    {"center_crop", "center_crop(h, w)", compile_center_crop, 1, {"h", "w"}, FILTERS},
    {"random_crop",
     "random_crop(h, w, padding=0, seed=0)",
     compile_random_crop,
     1,
     {"h", "w", "padding", "seed"},
     FILTERS},
    {"random_resized_crop",
     "random_resized_crop(h, w, scale=[0.08, 1], ratio=[3/4, 4/3], seed=0)" FILTER_USAGE,
     compile_random_resized_crop,
     1,
     {"h", "w", "scale", "ratio", "seed"},
     FILTERS},
    {"random_flip", "random_flip(p=0.5, seed=0)", compile_random_flip, 0, {"p", "seed"}},
    {"bgr", "bgr", compile_bgr},
    {0},
};
