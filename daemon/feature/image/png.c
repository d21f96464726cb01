#include <png.h>
#include <stdio.h>
#include <stdlib.h>

#include "feature/image/decode.h"
#include "record/wire.h"

struct decoder {
    png_structp codec;
    png_infop info;
    struct wire rest;
    uint8_t *whole; /* an interlaced image as RGBA, before it is narrowed */
    char reason[160];
};

static void on_error(png_structp codec, png_const_charp message)
{
    struct decoder *decoder = png_get_error_ptr(codec);
    snprintf(decoder->reason, sizeof decoder->reason, "%s", message);
    png_longjmp(codec, 1);
}

static void on_warning(png_structp codec, png_const_charp message)
{
    (void)codec;
    (void)message;
}

static void on_read(png_structp codec, png_bytep out, size_t size)
{
    struct decoder *decoder = png_get_io_ptr(codec);
    struct bytes taken;
    if (!wire_take(&decoder->rest, size, &taken))
        png_error(codec, "it is cut short");
    memcpy(out, taken.data, size);
}

static void ask_for_indices(struct decoder *decoder)
{
    int type = png_get_color_type(decoder->codec, decoder->info);
    if ((type != PNG_COLOR_TYPE_PALETTE && type != PNG_COLOR_TYPE_GRAY) ||
        png_get_bit_depth(decoder->codec, decoder->info) > 8)
        png_error(decoder->codec, "it has neither a palette nor 8-bit grey levels, so image(index) does not apply");
    png_set_packing(decoder->codec);
}

/* Colour that must become grey is read as RGBA, since libpng's own weights are not Pillow's. */
static void ask_for_channels(struct decoder *decoder, unsigned channels)
{
    png_structp codec = decoder->codec;
    if (channels < 3 && png_get_color_type(codec, decoder->info) & PNG_COLOR_MASK_COLOR)
        channels = 4;
    png_set_expand(codec);
    png_set_strip_16(codec);
    if (channels >= 3)
        png_set_gray_to_rgb(codec);
    if (channels % 2)
        png_set_strip_alpha(codec);
    else
        png_set_add_alpha(codec, 0xffff, PNG_FILLER_AFTER);
}

static void read_image(struct decoder *decoder, const struct decode_request *request)
{
    png_structp codec = decoder->codec;
    png_set_read_fn(codec, decoder, on_read);
    png_set_user_limits(codec, request->width, request->height);
    png_set_keep_unknown_chunks(codec, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* gamma, profiles, EXIF and text */
    png_read_info(codec, decoder->info);
    if (request->wants_index)
        ask_for_indices(decoder);
    else
        ask_for_channels(decoder, request->channels);
    int passes = png_set_interlace_handling(codec);
    png_read_update_info(codec, decoder->info);

    size_t width = request->width, stride = width * request->channels;
    size_t read_stride = png_get_rowbytes(codec, decoder->info);
    if (png_get_image_height(codec, decoder->info) != request->height ||
        (read_stride != stride && read_stride != 4 * width))
        png_error(codec, "its layout is not supported");
    if (read_stride != stride && passes > 1 && !(decoder->whole = malloc(read_stride * request->height)))
        png_error(codec, "out of memory");
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < request->height; y++) {
            uint8_t *out = request->pixels + y * stride;
            uint8_t *row = read_stride == stride ? out
                           : decoder->whole      ? decoder->whole + y * read_stride
                                                 : request->row;
            png_read_row(codec, row, NULL);
            if (row != out && pass == passes - 1)
                decode_narrow(out, row, width, request->channels);
        }
    }
}

static bool try_to_read(struct decoder *decoder, const struct decode_request *request)
{
    if (setjmp(png_jmpbuf(decoder->codec)))
        return false;
    read_image(decoder, request);
    return true;
}

int decode_png(const struct decode_request *request, tfrd_error *error)
{
    struct decoder decoder = {.rest = wire_of(request->encoded)};
    decoder.codec = png_create_read_struct(PNG_LIBPNG_VER_STRING, &decoder, on_error, on_warning);
    decoder.info = decoder.codec ? png_create_info_struct(decoder.codec) : NULL;
    int code = !decoder.info ? error_memory(error)
               : try_to_read(&decoder, request)
                   ? TFRD_OK
                   : error_set(error, TFRD_ERROR_DATA, "the PNG cannot be decoded: %s", decoder.reason);
    png_destroy_read_struct(&decoder.codec, &decoder.info, NULL);
    free(decoder.whole);
    return code;
}
