/* JPEG, through libjpeg-turbo, which is given scratch for its memory and is asked for no more than the area needs. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "feature/image/codec/codec.h"
#include "feature/image/codec/jpeg_scan.h"

#define MAX_SCANS 500 /* each scan of a progressive image costs a pass over all of it */
#define ROWS_AT_ONCE 16
#define ROW_ALIGNMENT 64 /* the library's vector code reads and writes whole vectors */

/* Colour is interpolated from the samples on both sides, so the outermost pixels of a partial row are wrong. */
#define CROP_MARGIN 4

struct reader {
    struct jpeg_decompress_struct codec; /* first, so that the library's pointer is ours too */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    struct decoding *decoding;
    bool may_be_flawless;
    struct jpeg_scan *scan; /* or NULL, and then the library decodes the Huffman codes */
    jmp_buf escape;
    int code; /* TFRD_AGAIN if the scan had a flaw */
};

/* The start of the library's entropy decoder, which it declares in a header that is not installed everywhere. These two
 * members have stood so since libjpeg 6. */
struct entropy_methods {
    void (*start_pass)(j_decompress_ptr codec);
    boolean (*decode_mcu)(j_decompress_ptr codec, JBLOCKROW *blocks);
};

static _Noreturn void escape(struct reader *reader, int code)
{
    reader->code = code;
    longjmp(reader->escape, 1);
}

static _Noreturn void give_up(struct reader *reader, const char *reason)
{
    escape(reader, codec_fail(reader->decoding, reason));
}

static void on_error(j_common_ptr codec)
{
    struct reader *reader = (struct reader *)codec;
    if (codec->err->msg_code == JERR_OUT_OF_MEMORY)
        escape(reader, error_memory(reader->decoding->row->error));
    char reason[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, reason);
    give_up(reader, reason);
}

/* The library goes on after damage. So do Pillow and TensorFlow, unless the file ends before its image does. */
static void on_message(j_common_ptr codec, int level)
{
    struct reader *reader = (struct reader *)codec;
    if (level >= 0)
        return;
    switch (codec->err->msg_code) {
    case JWRN_JPEG_EOF:
        give_up(reader, CODEC_CUT_SHORT);
    case JWRN_ADOBE_XFORM:
    case JWRN_JFIF_MAJOR:
    case JWRN_NOT_SEQUENTIAL:
        break;
    case JWRN_HIT_MARKER:
        reader->decoding->mending = "a JPEG's data ends early, and what is missing comes as grey";
        break;
    default:
        if (!reader->decoding->mending)
            reader->decoding->mending = "a JPEG has stray or corrupt bytes, so some of its pixels may be wrong";
    }
}

static void on_progress(j_common_ptr codec)
{
    struct reader *reader = (struct reader *)codec;
    if (reader->codec.input_scan_number > MAX_SCANS)
        give_up(reader, "it has more than 500 scans");
}

static void *take(j_common_ptr codec, uint64_t count, uint64_t size)
{
    struct reader *reader = (struct reader *)codec;
    void *data = row_take(reader->decoding->row, count, size);
    if (!data)
        escape(reader, TFRD_ERROR_LIMIT);
    return data;
}

static void *allocate(j_common_ptr codec, int pool, size_t size)
{
    (void)pool;
    return take(codec, size, 1);
}

static JSAMPARRAY allocate_samples(j_common_ptr codec, int pool, JDIMENSION width, JDIMENSION height)
{
    (void)pool;
    size_t stride = round_up(width, ROW_ALIGNMENT);
    JSAMPARRAY rows = take(codec, height, sizeof(JSAMPROW));
    JSAMPLE *samples = take(codec, height, stride);
    for (size_t y = 0; y < height; y++)
        rows[y] = samples + y * stride;
    return rows;
}

/* The coefficients of a whole image, which the library would be ready to keep on a disk. Our handle is their rows. */
static jvirt_barray_ptr request_blocks(j_common_ptr codec, int pool, boolean needs_zeros, JDIMENSION width,
                                       JDIMENSION height, JDIMENSION rows_at_once)
{
    (void)pool;
    (void)needs_zeros;
    (void)rows_at_once;
    JBLOCKARRAY rows = take(codec, height, sizeof(JBLOCKROW));
    JBLOCK *blocks = take(codec, (uint64_t)height * width, sizeof *blocks);
    memset(blocks, 0, (size_t)height * width * sizeof *blocks);
    for (size_t y = 0; y < height; y++)
        rows[y] = blocks + y * width;
    return (jvirt_barray_ptr)rows;
}

static JBLOCKARRAY access_blocks(j_common_ptr codec, jvirt_barray_ptr handle, JDIMENSION first, JDIMENSION count,
                                 boolean writes)
{
    (void)codec;
    (void)count;
    (void)writes;
    return (JBLOCKARRAY)handle + first;
}

static void use_scratch(struct jpeg_memory_mgr *memory)
{
    memory->alloc_small = allocate;
    memory->alloc_large = allocate;
    memory->alloc_sarray = allocate_samples;
    memory->request_virt_barray = request_blocks;
    memory->access_virt_barray = access_blocks;
}

static boolean decode_mcu(j_decompress_ptr codec, JBLOCKROW *blocks)
{
    struct reader *reader = (struct reader *)codec;
    if (!jpeg_scan_next(reader->scan, blocks))
        escape(reader, TFRD_AGAIN);
    return TRUE;
}

static void take_over_scan(struct reader *reader)
{
    if (jpeg_scan_new(&reader->scan, &reader->codec, reader->decoding->row))
        escape(reader, TFRD_ERROR_LIMIT);
    if (reader->scan)
        ((struct entropy_methods *)reader->codec.entropy)->decode_mcu = decode_mcu;
}

/* Pillow takes the inks to be stored inverted, as Adobe does, and rounds. TensorFlow asks for Adobe's marker, and
 * truncates. */
static void inks_to_rgba(uint8_t *line, size_t width, const struct reader *reader)
{
    bool is_fast = reader->decoding->format.is_fast;
    unsigned flip = is_fast && !reader->codec.saw_Adobe_marker ? UINT8_MAX : 0;
    unsigned rounding = is_fast ? 0 : UINT8_MAX / 2;
    for (uint8_t *pixel = line; pixel < line + 4 * width; pixel += 4) {
        for (int c = 0; c < 3; c++)
            pixel[c] = (uint8_t)(((pixel[c] ^ flip) * (pixel[3] ^ flip) + rounding) / UINT8_MAX);
        pixel[3] = UINT8_MAX;
    }
}

static J_COLOR_SPACE choose_space(const struct jpeg_decompress_struct *codec, const struct pixel_format *format)
{
    if (codec->jpeg_color_space == JCS_CMYK || codec->jpeg_color_space == JCS_YCCK)
        return JCS_CMYK;
    if (format->channels == 1 && (format->is_fast || codec->num_components == 1))
        return JCS_GRAYSCALE;
    return format->channels == 3 ? JCS_RGB : JCS_EXT_RGBA;
}

/* Once its header has been read, nothing can fail a file of one scan that has its end marker. Of a lossless one, which
 * has no coefficients, the library cannot decode a part. */
static bool is_sure_to_decode(struct jpeg_decompress_struct *codec)
{
    if (jpeg_has_multiple_scans(codec) || codec->arith_code || codec->Se == 0)
        return false;
    struct bytes rest = {codec->src->next_input_byte, codec->src->bytes_in_buffer};
    if (rest.size >= 2 && load16_big(rest.data + rest.size - 2) == 0xffd9)
        return true;
    return memmem(rest.data, rest.size, "\xff\xd9", 2) != NULL;
}

/* Some versions of the library crop the rarer kinds wrongly. */
static bool has_usual_sampling(const struct jpeg_decompress_struct *codec)
{
    const jpeg_component_info *first = codec->comp_info;
    if (first->h_samp_factor > 2 || first->v_samp_factor > first->h_samp_factor)
        return false;
    for (int c = 1; c < codec->num_components; c++) {
        if (first[c].h_samp_factor != 1 || first[c].v_samp_factor != 1)
            return false;
    }
    return true;
}

/* Narrows the library's rows to the area's, skips those above it, and returns the row to stop at. */
static JDIMENSION aim_at_area(struct reader *reader)
{
    struct jpeg_decompress_struct *codec = &reader->codec;
    struct decoding *decoding = reader->decoding;
    struct rectangle area = decoding->area;
    JDIMENSION left = (JDIMENSION)MAX(area.left - CROP_MARGIN, 0);
    JDIMENSION width = (JDIMENSION)MIN(area.left + area.width + CROP_MARGIN, (int64_t)codec->output_width) - left;
    jpeg_crop_scanline(codec, &left, &width);
    if (area.top > 0)
        jpeg_skip_scanlines(codec, (JDIMENSION)area.top);
    decoding->left = left;
    decoding->top = area.top;
    return (JDIMENSION)(area.top + area.height);
}

static void read_rows(struct reader *reader, JSAMPARRAY rows, JDIMENSION count)
{
    if (jpeg_read_scanlines(&reader->codec, rows, count) == 0)
        give_up(reader, CODEC_CUT_SHORT);
}

static void read_pixels(struct reader *reader, JDIMENSION bottom)
{
    struct jpeg_decompress_struct *codec = &reader->codec;
    struct decoding *decoding = reader->decoding;
    struct picture *picture = &decoding->picture;
    uint8_t *pixels = picture_renew(picture, bottom - decoding->top, codec->output_width, decoding->row);
    if (!pixels)
        escape(reader, TFRD_ERROR_LIMIT);
    bool is_inks = codec->out_color_space == JCS_CMYK;
    bool is_as_wanted = !is_inks && codec->output_components == picture->channels;
    uint8_t *line = is_as_wanted ? NULL : take((j_common_ptr)codec, codec->output_width, 4);

    while (codec->output_scanline < bottom) {
        uint8_t *out = pixels + (size_t)(codec->output_scanline - decoding->top) * picture->stride;
        if (is_as_wanted) {
            JSAMPROW rows[ROWS_AT_ONCE];
            JDIMENSION count = MIN(ROWS_AT_ONCE, bottom - codec->output_scanline);
            for (size_t i = 0; i < count; i++)
                rows[i] = out + i * picture->stride;
            read_rows(reader, rows, count);
            continue;
        }
        read_rows(reader, &line, 1);
        if (is_inks)
            inks_to_rgba(line, codec->output_width, reader);
        codec_convert(out, (size_t)picture->channels, line, 4, codec->output_width);
    }
}

static void read_image(struct reader *reader)
{
    struct jpeg_decompress_struct *codec = &reader->codec;
    const struct decoding *decoding = reader->decoding;
    jpeg_create_decompress(codec);
    use_scratch(codec->mem);
    codec->progress = &reader->progress;
    jpeg_mem_src(codec, decoding->file, decoding->size);
    jpeg_read_header(codec, TRUE);
    if (codec->image_height != decoding->header.height || codec->image_width != decoding->header.width)
        give_up(reader, CODEC_CHANGED);
    if (codec->data_precision != 8)
        give_up(reader, "its samples have more or fewer bits than 8");
    if (decoding->format.wants_index && codec->num_components != 1)
        give_up(reader, "it is in colour and has no palette, so image(index) does not apply");

    codec->out_color_space = choose_space(codec, &decoding->format);
    codec->dct_method = decoding->format.is_fast ? JDCT_IFAST : JDCT_ISLOW;
    codec->scale_denom = decoding->reduction;
    bool is_sure = is_sure_to_decode(codec);
    jpeg_start_decompress(codec);
    if (codec->output_height != divide_up(codec->image_height, decoding->reduction) ||
        codec->output_width != divide_up(codec->image_width, decoding->reduction))
        give_up(reader, "it is of a kind that cannot be reduced, so leave out draft");
    if (is_sure && reader->may_be_flawless)
        take_over_scan(reader);
    read_pixels(reader, is_sure && has_usual_sampling(codec) ? aim_at_area(reader) : codec->output_height);
}

/* A function of its own, so that nothing that setjmp could leave stale lives in it. */
static void try_to_read(struct reader *reader)
{
    if (setjmp(reader->escape) == 0)
        read_image(reader);
}

static int read_file(struct decoding *decoding, bool may_be_flawless)
{
    struct reader reader = {
        .progress.progress_monitor = on_progress, .decoding = decoding, .may_be_flawless = may_be_flawless};
    reader.codec.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    try_to_read(&reader);
    jpeg_destroy_decompress(&reader.codec);
    return reader.code;
}

int codec_jpeg(struct decoding *decoding)
{
    size_t mark = scratch_mark(decoding->row->scratch);
    int code = read_file(decoding, true);
    if (code != TFRD_AGAIN)
        return code;
    scratch_rewind(decoding->row->scratch, mark);
    return read_file(decoding, false);
}
