#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "base/macro.h"
#include "feature/image/decode.h"

#define MAX_SCANS 500 /* each scan of a progressive image costs a pass over all of it */
#define ROWS_AT_ONCE 16

struct decoder {
    struct jpeg_decompress_struct codec;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    char reason[JMSG_LENGTH_MAX];
};

static _Noreturn void give_up(struct decoder *decoder, const char *reason)
{
    snprintf(decoder->reason, sizeof decoder->reason, "%s", reason);
    longjmp(decoder->escape, 1);
}

static void on_error(j_common_ptr codec)
{
    char reason[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, reason);
    give_up((struct decoder *)codec, reason);
}

/* libjpeg only warns of missing data, and paints the rest grey. */
static void on_message(j_common_ptr codec, int level)
{
    if (level < 0 && (codec->err->msg_code == JWRN_JPEG_EOF || codec->err->msg_code == JWRN_HIT_MARKER))
        give_up((struct decoder *)codec, "it is cut short");
}

static void on_progress(j_common_ptr codec)
{
    if (((j_decompress_ptr)codec)->input_scan_number > MAX_SCANS)
        give_up((struct decoder *)codec, "it has more than 500 scans");
}

/* Adobe's files store the inks inverted. TensorFlow truncates where Pillow rounds. */
static void inks_to_rgba(uint8_t *row, size_t width, bool is_inverted, bool truncates)
{
    unsigned flip = is_inverted ? 0 : 255;
    for (uint8_t *pixel = row; pixel < row + 4 * width; pixel += 4) {
        for (int c = 0; c < 3; c++)
            pixel[c] = (uint8_t)(((pixel[c] ^ flip) * (pixel[3] ^ flip) + (truncates ? 0 : 127)) / 255);
        pixel[3] = 255;
    }
}

static J_COLOR_SPACE choose_space(const struct jpeg_decompress_struct *codec, const struct decode_request *request)
{
    if (codec->jpeg_color_space == JCS_CMYK || codec->jpeg_color_space == JCS_YCCK)
        return JCS_CMYK;
    if (request->channels == 1 && (request->is_fast || codec->num_components == 1))
        return JCS_GRAYSCALE;
    return request->channels == 3 ? JCS_RGB : JCS_EXT_RGBA;
}

static void read_image(struct decoder *decoder, const struct decode_request *request)
{
    struct jpeg_decompress_struct *codec = &decoder->codec;
    jpeg_create_decompress(codec);
    codec->progress = &decoder->progress;
    jpeg_mem_src(codec, request->encoded.data, request->encoded.size);
    jpeg_read_header(codec, TRUE);
    if (codec->image_height != request->height || codec->image_width != request->width)
        give_up(decoder, "its headers disagree on its size");
    if (request->wants_index && codec->num_components != 1)
        give_up(decoder, "it is in colour and has no palette, so image(index) does not apply");
    codec->out_color_space = choose_space(codec, request);
    codec->dct_method = request->is_fast ? JDCT_IFAST : JDCT_ISLOW;
    jpeg_start_decompress(codec);

    size_t stride = (size_t)request->width * request->channels;
    bool is_direct = codec->out_color_space != JCS_CMYK && codec->output_components == (int)request->channels;
    while (codec->output_scanline < codec->output_height) {
        uint8_t *out = request->pixels + codec->output_scanline * stride;
        JSAMPROW rows[ROWS_AT_ONCE] = {request->row};
        unsigned count = is_direct ? MIN(ROWS_AT_ONCE, codec->output_height - codec->output_scanline) : 1;
        for (unsigned i = 0; is_direct && i < count; i++)
            rows[i] = out + i * stride;
        if (jpeg_read_scanlines(codec, rows, count) == 0)
            give_up(decoder, "it is cut short");
        if (codec->out_color_space == JCS_CMYK)
            inks_to_rgba(request->row, request->width, codec->saw_Adobe_marker, request->is_fast);
        if (!is_direct)
            decode_narrow(out, request->row, request->width, request->channels);
    }
}

static bool try_to_read(struct decoder *decoder, const struct decode_request *request)
{
    if (setjmp(decoder->escape))
        return false;
    read_image(decoder, request);
    return true;
}

int decode_jpeg(const struct decode_request *request, tfrd_error *error)
{
    struct decoder decoder = {.progress.progress_monitor = on_progress};
    decoder.codec.err = jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = on_error;
    decoder.errors.emit_message = on_message;
    bool ok = try_to_read(&decoder, request);
    jpeg_destroy_decompress(&decoder.codec);
    if (!ok && decoder.errors.msg_code == JERR_OUT_OF_MEMORY)
        return error_memory(error);
    return ok ? TFRD_OK : error_set(error, TFRD_ERROR_DATA, "the JPEG cannot be decoded: %s", decoder.reason);
}
