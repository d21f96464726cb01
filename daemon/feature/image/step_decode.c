/* The step `image`, which starts a pipeline. */
#include <inttypes.h>
#include <xxhash.h>

#include "feature/image/pipeline.h"
#include "feature/image/step.h"

#define DECODE_NS_A_PIXEL 3
#define DECODE_NS_AN_IMAGE 5000
#define TYPICAL_PIXELS 200000 /* where the sizes vary */

static bool has_word(const struct compiler *compiler, enum image_word word)
{
    return compiler->words >> word & 1;
}

/* Of the source and the steps before the one in hand. */
static uint64_t hash_so_far(const struct compiler *compiler)
{
    const struct expression *expression = compiler->expression;
    const char *start = expression->text, *end = (const char *)compiler->step->text.data;
    if (expression->source == SOURCE_KEY && compiler->step == expression->steps)
        return XXH3_64bits_withSeed(expression->key.data, expression->key.size, compiler->column->is_list);
    return XXH3_64bits_withSeed(start, (size_t)(end - start), 2);
}

static int read_format(struct compiler *compiler, struct pixel_format *format)
{
    bool wants_index = has_word(compiler, IMAGE_WORD_INDEX), wants_float = has_word(compiler, IMAGE_WORD_FLOAT32);
    bool wants_words = has_word(compiler, IMAGE_WORD_UINT16);
    if (wants_index + wants_float + wants_words > 1)
        return compile_fail(compiler, "index, uint16 and float32 exclude each other\n  give one of them");
    if (wants_index && has_word(compiler, IMAGE_WORD_DRAFT))
        return compile_fail(compiler, "draft blends pixels, which would make up new indices\n  leave it out");
    bool is_single = wants_index || wants_float;
    int64_t channels = is_single ? 1 : 3;
    int code = compile_integer(compiler, 0, 1, is_single ? 1 : 4, &channels);
    *format = (struct pixel_format){(unsigned)channels, TFRD_UINT8, wants_index, has_word(compiler, IMAGE_WORD_FAST)};
    if (wants_words)
        format->dtype = TFRD_UINT16;
    if (wants_float)
        format->dtype = TFRD_FLOAT32;
    return code;
}

/* Single bad images fail their batch, which names the record. */
static int check_content(struct compiler *compiler, const struct schema_content *content,
                         const struct pixel_format *format)
{
    const struct schema_images *images = &content->images;
    if (images->count == 0 && content->strings > 1 && content->size.max > 0 && range_is_fixed(content->size))
        return compile_fail(compiler,
                            "no string is a JPEG or a PNG, nor a BMP, GIF or WebP, and each holds %" PRId64 " bytes\n"
                            "  for plain pixels, write raw(uint8) | reshape(h, w, c)",
                            content->size.min);
    if (images->count == 0 && content->strings > 0)
        compile_warn(compiler, "no string is a JPEG, PNG, BMP, GIF or WebP, so none will decode; "
                               "`tfrd inspect` says what they hold");
    for (enum image_format kind = IMAGE_JPEG; kind < IMAGE_FORMAT_COUNT; kind++) {
        if (images->formats >> kind & 1 && !decode_has_format(kind) && !compiler->request->is_subset)
            return compile_fail(
                compiler, "some images are %s files, and this tfrd was built without that format\n" DECODE_BUILD_ADVICE,
                image_format_name(kind));
    }
    if (!range_is_known(images->channels))
        return TFRD_OK;
    if (format->wants_index && images->palettes == 0 && images->channels.min > 1)
        return compile_fail(compiler,
                            "the images have neither a palette nor plain grey levels, so they have no indices\n"
                            "  write image for their colours");
    if (format->wants_index && images->bits.min > 8)
        return compile_fail(compiler, "the images have 16 bits a sample, and indices have at most 8\n"
                                      "  write image(1, uint16), and give a resize the filter nearest");
    if (format->dtype == TFRD_UINT8 && !format->wants_index && images->bits.max == 16 &&
        !has_word(compiler, IMAGE_WORD_UINT8))
        compile_warn(compiler,
                     "%s images have 16 bits a sample, of which only the high 8 are kept; "
                     "write image(%u, uint16) for all 16, or image(%u, uint8) if 8 are meant",
                     images->bits.min == 16 ? "the" : "some", format->channels, format->channels);
    return TFRD_OK;
}

static bool is_resized_later(const struct compiler *compiler)
{
    const struct expression *expression = compiler->expression;
    for (const struct step *step = compiler->step; step < expression->steps + expression->step_count; step++) {
        if (bytes_are(step->name, "resize") || bytes_are(step->name, "random_resized_crop"))
            return true;
    }
    return false;
}

static void estimate_costs(struct compiler *compiler, const struct schema_content *content,
                           const struct pixel_format *format)
{
    struct column *column = compiler->column;
    uint64_t least = TYPICAL_PIXELS, most = TYPICAL_PIXELS, stored_pixel_size = 4, file_size = 0;
    if (content && range_is_known(content->images.pixels)) {
        const struct schema_images *images = &content->images;
        least = (uint64_t)images->pixels.min;
        most = MIN((uint64_t)images->pixels.max, compiler->request->limits->pixels);
        stored_pixel_size = images->bits.max > 8 ? 8 : 4;
        file_size = (uint64_t)content->size.max;
    }
    uint64_t typical = MAX(least, MIN(most, TYPICAL_PIXELS));
    struct range count = form_count(compiler->form);
    uint64_t images = (uint64_t)MAX(count.min, MIN(count.max, 1000) / 2);
    column->cost_ns += MAX(images, 1) * (DECODE_NS_AN_IMAGE + DECODE_NS_A_PIXEL * typical);

    /* One giant among small images waits for its memory when it comes, and is not provided for all along. */
    uint64_t provided = MIN(most, 8 * typical);
    column->working_bytes +=
        2 * MIN(file_size, provided * stored_pixel_size) + decode_working_bytes(format, provided, stored_pixel_size);
}

static int add_image_axes(struct compiler *compiler, const struct schema_content *content, unsigned channels)
{
    /* With no header to go by, every record fails when it is read, whatever size is assumed here. */
    struct range height = {1, content ? 1 : INT32_MAX}, width = height;
    if (content && range_is_known(content->images.height) && range_is_known(content->images.width)) {
        height = content->images.height;
        width = content->images.width;
    }
    uint64_t limit = compiler->request->limits->pixels;
    if ((uint64_t)height.min * (uint64_t)width.min > limit)
        return error_set(compiler->error, TFRD_ERROR_LIMIT,
                         "every image claims at least %" PRId64 " x %" PRId64 " pixels, above the limit of %" PRIu64
                         "\n  if that is meant, raise max_pixels in the daemon's configuration",
                         height.min, width.min, limit);
    int code = compile_add_axis(compiler, (struct form_axis){.size = height, .is_loose = !content});
    if (!code)
        code = compile_add_axis(compiler, (struct form_axis){.size = width, .is_loose = !content});
    return code ? code : compile_add_axis(compiler, axis_of(channels, channels));
}

int compile_image(struct compiler *compiler)
{
    struct form *form = compiler->form;
    if (form->dtype != TFRD_BYTES)
        return compile_fail(compiler,
                            "image needs byte strings, but gets %s numbers\n"
                            "  leave it out; resize and the crops work on any [h, w, c] array",
                            dtype_name(form->dtype));
    const struct schema_content *content = form->facts.content;
    struct pixel_format format;
    int code = read_format(compiler, &format);
    if (!code && content)
        code = check_content(compiler, content, &format);
    if (code)
        return code;
    bool is_draft = has_word(compiler, IMAGE_WORD_DRAFT);
    if (is_draft && !is_resized_later(compiler))
        compile_warn(compiler, "draft does nothing unless resize or random_resized_crop follows it");

    struct op *op = compile_add_op(compiler, pipeline_run, sizeof(struct pipeline));
    if (!op)
        return TFRD_ERROR_LIMIT;
    struct pipeline *pipeline = op->settings;
    *pipeline = (struct pipeline){.decodes = true, .format = format, .is_draft = is_draft, .lead = form->axes};
    uint64_t identity[] = {format.channels, format.dtype, format.wants_index, format.is_fast};
    pipeline->recipes[0] = XXH3_64bits_withSeed(identity, sizeof identity, hash_so_far(compiler));
    estimate_costs(compiler, content, &format);
    code = add_image_axes(compiler, content, format.channels);
    if (code)
        return code;
    form->dtype = format.dtype;
    form->has_steps = false;
    form->is_image = true;
    compiler->column->decodes = true;
    pipeline->result = *form;
    return TFRD_OK;
}
