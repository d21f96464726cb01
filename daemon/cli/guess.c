#include "cli/guess.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "feature/value.h"
#include "record/image_header.h"

const char *guess_content_name(const struct schema_content *content)
{
    if (content->strings == 0)
        return NULL;
    if (content->tensors == content->strings)
        return "tensor";
    if (content->text == content->strings)
        return "text";
    if (content->images.count < content->strings)
        return "binary";
    for (enum image_format format = IMAGE_JPEG; format < IMAGE_FORMAT_COUNT; format++) {
        if (content->images.formats == 1u << format)
            return image_format_word(format);
    }
    return "image";
}

PRINTF_LIKE(2, 3) static void add_note(struct guess *guess, const char *format, ...)
{
    char sentence[sizeof guess->note];
    va_list values;
    va_start(values, format);
    vsnprintf(sentence, sizeof sentence, format, values);
    va_end(values);
    size_t size = strlen(guess->note);
    snprintf(guess->note + size, sizeof guess->note - size, "%s%.300s", size ? "; " : "", sentence);
}

static bool is_named_as_mask(const char *name)
{
    static const char *const words[] = {"mask", "segm", "label", "class", "annot", "instance", "semantic", "trimap"};
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strcasestr(name, words[i]))
            return true;
    }
    return false;
}

static void guess_decoding(struct guess *guess, const struct schema_images *images, bool is_mask)
{
    int channels = (images->channels.max >= 3 ? 3 : 1) + (images->with_alpha > 0);
    char colours[32] = "image";
    if (images->bits.max > 8)
        snprintf(colours, sizeof colours, "image(%d, uint16)", channels);
    else if (channels != 3)
        snprintf(colours, sizeof colours, "image(%d)", channels);
    snprintf(guess->steps, sizeof guess->steps, "%s", is_mask ? "image(index)" : colours);
    if (is_mask && images->palettes)
        add_note(guess, "image(index) is a guess from its name and its palette; %s gives the colours", colours);
    else if (images->palettes && (images->palettes == images->count || images->channels.min == 1))
        add_note(guess, "%s gives the palette's colours; if these are masks, image(index) gives their classes",
                 colours);
    else if (images->palettes)
        add_note(guess, "%" PRIu64 " have a palette, of which %s gives the colours and image(index) the indices",
                 images->palettes, colours);
    if (images->bits.max > 8 && images->bits.min <= 8)
        add_note(guess, "the 8-bit images among them are multiplied by 257");
}

/* Photographs of unlike sizes are nearly always resized. Masks and measurements are not for us to blend. */
static void guess_image(struct guess *guess, const struct schema_key *key)
{
    const struct schema_images *images = &key->content.images;
    bool has_indices = images->palettes == images->count ||
                       (images->channels.max == 1 && images->bits.max <= 8 && !images->with_alpha);
    bool is_mask = has_indices && is_named_as_mask(key->name) && (images->palettes || images->bits.min == 8);
    guess_decoding(guess, images, is_mask);
    if (range_is_fixed(images->height) && range_is_fixed(images->width))
        return;
    bool is_photograph = !is_mask && images->bits.max <= 8 && images->palettes < images->count;
    size_t size = strlen(guess->steps);
    snprintf(guess->steps + size, sizeof guess->steps - size, is_photograph ? " | resize(224, 224)" : " | ragged");
    add_note(guess, is_photograph
                        ? "resize(224, 224) is a guess, since the sizes differ; ragged in its place keeps every pixel"
                        : "the sizes differ; resize(h, w) or a crop in place of ragged gives one array");
}

static void guess_raw(struct guess *guess, int64_t size)
{
    static const struct {
        int64_t size;
        const char *steps;
    } wider[] = {
        {2, "raw(uint16), raw(int16) or raw(float16)"},
        {4, "raw(float32) or raw(int32)"},
        {8, "raw(float64) or raw(int64)"},
    };
    snprintf(guess->steps, sizeof guess->steps, "raw(uint8)");
    add_note(guess, "raw(uint8) is a guess, since bytes do not say their type; it may also be raw(int8)");
    for (size_t i = 0; i < ARRAY_SIZE(wider) && size % wider[i].size == 0; i++)
        add_note(guess, "or %" PRId64 " of %s", size / wider[i].size, wider[i].steps);
}

/* With a value that no record holds, so that the absent ones can still be told. */
static void guess_default(struct guess *guess, const struct schema_key *key)
{
    const char *filling = "\"\"";
    if (key->kinds == SCHEMA_FLOAT)
        filling = "nan";
    else if (key->kinds == SCHEMA_INT64 && (key->ints.min > 0 || key->ints.max < 0))
        filling = "0";
    else if (key->kinds == SCHEMA_INT64 && key->ints.min == 0)
        filling = "-1";
    else if (key->kinds == SCHEMA_INT64)
        return;
    snprintf(guess->steps, sizeof guess->steps, "default(%s)", filling);
}

struct guess guess_steps(const struct schema_key *key, uint64_t examples)
{
    const struct schema_content *content = &key->content;
    struct guess guess = {{0}};
    bool is_all_images = content->images.count == content->strings && range_is_known(content->images.height);
    if (content->strings && is_all_images)
        guess_image(&guess, key);
    else if (content->strings && content->tensors == content->strings)
        snprintf(guess.steps, sizeof guess.steps, "tensor");
    else if (content->text < content->strings && range_is_fixed(content->size))
        guess_raw(&guess, content->size.min);
    else if (!key->is_list && key->count.max == 1 && key->filled < examples)
        guess_default(&guess, key);
    if (content->images.count && content->images.count < content->strings)
        add_note(&guess,
                 "%" PRIu64
                 " of its strings are no images, so it comes as bytes; image with on_error=\"skip\" decodes the rest",
                 content->strings - content->images.count);
    return guess;
}
