/* PNG. The chunks' data is joined, inflated in one call and unfiltered in place. That is the picture already if the
 * stored pixels are of the kind that is wanted; otherwise they are converted a row at a time. */
#include <assert.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#include "feature/image/codec/codec.h"

#define SIGNATURE_SIZE 8
#define CHUNK_OVERHEAD 12  /* the size and the type before the data, and the CRC after it */
#define INFLATE_SLACK 1024 /* so that a stream that is too long fills all rows before it runs out of room */
#define CHECKSUM_SIZE 4
#define BEST_DEFLATE 1032 /* bytes from one byte */

enum colour_type { GREY = 0, RGB = 2, INDEXED = 3, GREY_ALPHA = 4, RGBA = 6 };

struct png {
    struct decoding *decoding;
    size_t height, width;
    enum colour_type type;
    unsigned bits, samples; /* in a sample, and in a pixel */
    bool is_interlaced;

    struct palette palette; /* also for grey of at most 8 bits */
    size_t palette_size;
    bool has_transparency;
    uint16_t transparent[3]; /* the one colour that is, where there is no palette */

    struct bytes stream;    /* of zlib */
    size_t last_chunk_size; /* of those that make it up */
    uint16_t *words[2];     /* two rows of four 16-bit samples a pixel, for conversions */
};

/* The pixels from (top, left) on at these steps. A plain image is one pass, and an interlaced one seven. */
struct pass {
    uint8_t top, left, down, across;
};

struct chunk {
    char type[5];
    struct bytes data;
    bool is_intact;
};

/* Fails if the file ends first. */
static bool next_chunk(const struct decoding *decoding, size_t *at, struct chunk *chunk)
{
    const uint8_t *start = decoding->file + *at;
    if (decoding->size < *at + CHUNK_OVERHEAD || load32_big(start) > decoding->size - *at - CHUNK_OVERHEAD)
        return false;
    *chunk = (struct chunk){.data = {start + 8, load32_big(start)}};
    memcpy(chunk->type, start + 4, 4);
    chunk->is_intact = crc32_gzip_refl(0, start + 4, chunk->data.size + 4) == load32_big(start + 8 + chunk->data.size);
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    chunk->is_intact = true; /* or no mutation would get past it */
#endif
    *at += chunk->data.size + CHUNK_OVERHEAD;
    return true;
}

static bool chunk_is(const struct chunk *chunk, const char *type)
{
    return memcmp(chunk->type, type, 4) == 0;
}

static bool chunk_is_critical(const struct chunk *chunk)
{
    return !(chunk->type[0] & 0x20);
}

static int read_header(struct png *png, struct bytes data)
{
    /* For each colour type, its samples, and its depths added together. */
    static const uint8_t samples[] = {[GREY] = 1, [RGB] = 3, [INDEXED] = 1, [GREY_ALPHA] = 2, [RGBA] = 4};
    static const uint8_t depths[] = {[GREY] = 31, [RGB] = 24, [INDEXED] = 15, [GREY_ALPHA] = 24, [RGBA] = 24};
    if (data.size != 13 || png->samples)
        return codec_fail(png->decoding, "its header is malformed");
    png->width = load32_big(data.data);
    png->height = load32_big(data.data + 4);
    if (png->height != png->decoding->header.height || png->width != png->decoding->header.width)
        return codec_fail(png->decoding, CODEC_CHANGED);
    unsigned bits = data.data[8], type = data.data[9];
    bool is_known = type < ARRAY_SIZE(depths) && (bits & (bits - 1)) == 0 && (depths[type] & bits);
    if (!is_known || data.data[10] != 0 || data.data[11] != 0 || data.data[12] > 1)
        return codec_fail(png->decoding, "its header names a layout that PNG does not have");
    png->type = type;
    png->bits = bits;
    png->samples = samples[type];
    png->is_interlaced = data.data[12];
    return TFRD_OK;
}

static int read_palette(struct png *png, struct bytes data)
{
    if (png->type != INDEXED)
        return TFRD_OK;
    if (png->palette_size || data.size == 0 || data.size % 3 || data.size > 3 * ARRAY_SIZE(png->palette.entries))
        return codec_fail(png->decoding, "its palette is malformed");
    png->palette_size = MIN(data.size / 3, 1u << png->bits);
    palette_init(&png->palette);
    for (size_t i = 0; i < png->palette_size; i++)
        memcpy(png->palette.entries[i], data.data + 3 * i, 3);
    return TFRD_OK;
}

/* A chunk that does not fit the image is passed over. */
static void read_transparency(struct png *png, struct bytes data)
{
    if (png->type == INDEXED && data.size > 0 && data.size <= png->palette_size) {
        for (size_t i = 0; i < data.size; i++)
            png->palette.entries[i][3] = data.data[i];
        png->has_transparency = true;
    } else if ((png->type == GREY || png->type == RGB) && data.size == 2 * (size_t)png->samples) {
        for (size_t c = 0; c < png->samples; c++)
            png->transparent[c] = (uint16_t)(load16_big(data.data + 2 * c) & ((1u << png->bits) - 1));
        png->has_transparency = true;
    }
}

static int read_chunk(struct png *png, const struct chunk *chunk)
{
    if (!chunk->is_intact)
        return chunk_is_critical(chunk) ? codec_fail(png->decoding, "a chunk's CRC is wrong") : TFRD_OK;
    if (chunk_is(chunk, "IHDR"))
        return read_header(png, chunk->data);
    if (!png->samples)
        return codec_fail(png->decoding, "it does not start with a header");
    if (chunk_is(chunk, "PLTE"))
        return read_palette(png, chunk->data);
    if (chunk_is(chunk, "tRNS") && !png->has_transparency)
        read_transparency(png, chunk->data);
    else if (chunk_is_critical(chunk) && !chunk_is(chunk, "IDAT"))
        return codec_fail(png->decoding, chunk_is(chunk, "IEND") ? "it has no pixels" : "it has an unknown chunk");
    return TFRD_OK;
}

/* Reads up to the end of the first run of IDAT chunks, and moves their data together. */
static int read_chunks(struct png *png)
{
    struct decoding *decoding = png->decoding;
    size_t at = SIGNATURE_SIZE;
    struct chunk chunk;
    do {
        if (!next_chunk(decoding, &at, &chunk))
            return codec_fail(decoding, CODEC_CUT_SHORT);
        int code = read_chunk(png, &chunk);
        if (code)
            return code;
    } while (!chunk_is(&chunk, "IDAT"));
    if (png->type == INDEXED && !png->palette_size)
        return codec_fail(decoding, "its palette is missing");

    /* A later chunk that is damaged ends the stream, which matters only if pixels are then missing. */
    uint8_t *stream = decoding->file + (chunk.data.data - decoding->file);
    size_t size = chunk.data.size;
    png->last_chunk_size = size;
    while (next_chunk(decoding, &at, &chunk) && chunk_is(&chunk, "IDAT") && chunk.is_intact) {
        memmove(stream + size, chunk.data.data, chunk.data.size);
        size += chunk.data.size;
        png->last_chunk_size = chunk.data.size ? chunk.data.size : png->last_chunk_size;
    }
    png->stream = (struct bytes){stream, size};
    return TFRD_OK;
}

static int inflate_rows(struct png *png, uint8_t **rows, size_t size)
{
    struct decoding *decoding = png->decoding;
    const uint8_t *stream = png->stream.data;
    if (png->stream.size < 2 || size / BEST_DEFLATE > png->stream.size)
        return codec_fail(decoding, "it is cut short, or a chunk's CRC is wrong");
    bool has_dictionary = stream[1] & 0x20;
    if ((stream[0] & 0x0f) != 8 || load16_big(stream) % 31 || has_dictionary)
        return codec_fail(decoding, "its pixels are not a zlib stream");
    if (size > UINT32_MAX - INFLATE_SLACK)
        return codec_fail(decoding, "its pixels take more than 4 GiB");
    struct inflate_state *state = row_take(decoding->row, 1, sizeof *state);
    *rows = row_take(decoding->row, size + INFLATE_SLACK, 1);
    if (!state || !*rows)
        return TFRD_ERROR_LIMIT;

    isal_inflate_init(state);
    state->crc_flag = ISAL_ZLIB_NO_HDR_VER;
    state->next_in = (uint8_t *)stream + 2;
    state->avail_in = (uint32_t)png->stream.size - 2;
    state->next_out = *rows;
    state->avail_out = (uint32_t)(size + INFLATE_SLACK);
    int result = isal_inflate_stateless(state);
    size_t made = (size_t)(state->next_out - *rows);
    if (made < size && (result == ISAL_END_INPUT || result == ISAL_DECOMP_OK))
        return codec_fail(decoding, "it is cut short, or a chunk's CRC is wrong");
    if (made < size)
        return codec_fail(decoding, "its pixels do not inflate");
    /* Pillow and TensorFlow stop at the last pixel, and so miss a checksum that has a chunk of its own. */
    bool is_wrong = result != ISAL_DECOMP_OK && result != ISAL_END_INPUT;
    if (made == size && is_wrong && png->last_chunk_size > CHECKSUM_SIZE)
        return codec_fail(decoding, "the checksum of its pixels is wrong");
    if (made > size)
        decoding->mending = "a PNG has more data than its pixels need";
    else if (result != ISAL_DECOMP_OK)
        decoding->mending = "the checksum of a PNG's pixels is wrong or missing";
    return TFRD_OK;
}

static size_t pass_height(const struct png *png, struct pass pass)
{
    return (png->height + pass.down - 1 - pass.top) / pass.down;
}

static size_t pass_width(const struct png *png, struct pass pass)
{
    return (png->width + pass.across - 1 - pass.left) / pass.across;
}

/* A row is the number of its filter, and then its pixels. A pass with no columns has no rows either. */
static size_t pass_stride(const struct png *png, struct pass pass)
{
    size_t width = pass_width(png, pass);
    return width ? 1 + divide_up(width * png->samples * png->bits, 8) : 0;
}

/* Checks all rows of a pass, and unfilters the first `count`. */
static int unfilter(const struct png *png, struct pass pass, uint8_t *rows, size_t count)
{
    size_t stride = pass_stride(png, pass);
    for (size_t y = 0; y < pass_height(png, pass); y++) {
        if (rows[y * stride] > KERNEL_FILTER_PAETH)
            return codec_fail(png->decoding, "a row names a filter that PNG does not have");
    }
    uint8_t *zeros = row_take(png->decoding->row, stride, 1);
    if (!zeros)
        return TFRD_ERROR_LIMIT;
    memset(zeros, 0, stride);
    png->decoding->row->kernels->unfilter(rows, zeros, count, stride - 1, divide_up(png->samples * png->bits, 8));
    return TFRD_OK;
}

static bool wants_alpha(const struct png *png)
{
    return png->decoding->picture.channels % 2 == 0;
}

static bool is_stored_as_wanted(const struct png *png)
{
    if (png->decoding->format.wants_index)
        return png->bits == 8;
    return png->bits == 8 && png->type != INDEXED && png->samples == png->decoding->picture.channels;
}

static bool uses_palette(const struct png *png)
{
    if (png->type == GREY && png->bits == 8)
        return png->has_transparency && wants_alpha(png);
    return png->type == INDEXED || png->bits < 8;
}

static void make_grey_palette(struct png *png)
{
    unsigned white = (1u << png->bits) - 1;
    assert(white > 0 && white <= UINT8_MAX);
    palette_init(&png->palette);
    for (unsigned level = 0; level <= white; level++)
        memset(png->palette.entries[level], (int)(level * UINT8_MAX / white), 3);
    if (png->has_transparency)
        png->palette.entries[png->transparent[0]][3] = 0;
}

/* Gives a word for each sample, and after each pixel its alpha if one colour is transparent. Returns the channels. */
static size_t read_words(const struct png *png, uint16_t *out, const uint8_t *in, size_t count)
{
    size_t samples = png->samples;
    if (png->bits == 16 && !png->has_transparency) {
        for (size_t i = 0; i < count * samples; i++)
            out[i] = (uint16_t)load16_big(in + 2 * i);
        return samples;
    }
    for (size_t x = 0; x < count; x++) {
        bool is_transparent = true;
        for (size_t c = 0; c < samples; c++, in += png->bits / 8) {
            unsigned sample = png->bits == 16 ? load16_big(in) : *in;
            is_transparent &= sample == png->transparent[c];
            *out++ = (uint16_t)(png->bits == 16 ? sample : sample * 257);
        }
        *out++ = is_transparent ? 0 : UINT16_MAX;
    }
    return samples + 1;
}

/* Converts `count` pixels of a stored row, from pixel `first` on. */
static void convert_row(const struct png *png, uint8_t *out, const uint8_t *in, size_t first, size_t count)
{
    const struct picture *picture = &png->decoding->picture;
    size_t channels = (size_t)picture->channels;
    uint8_t *bytes = (uint8_t *)png->words[0];
    if (png->bits < 8) {
        codec_unpack(bytes, in, first, count, png->bits);
        palette_apply(&png->palette, out, channels, bytes, count);
        return;
    }
    in += first * png->samples * png->bits / 8;
    if (uses_palette(png)) {
        palette_apply(&png->palette, out, channels, in, count);
    } else if (png->bits == 8 && !(png->has_transparency && wants_alpha(png))) {
        codec_convert(out, channels, in, png->samples, count);
    } else if (picture->dtype == TFRD_UINT16) {
        codec_convert16((uint16_t *)out, channels, png->words[1], read_words(png, png->words[1], in, count), count);
    } else {
        size_t stored_channels = read_words(png, png->words[1], in, count);
        for (size_t i = 0; i < count * stored_channels; i++)
            bytes[i] = (uint8_t)(png->words[1][i] >> 8);
        codec_convert(out, channels, bytes, stored_channels, count);
    }
}

static int prepare_conversion(struct png *png)
{
    struct decoding *decoding = png->decoding;
    if (png->bits == 16 && decoding->format.dtype == TFRD_UINT16)
        decoding->picture.dtype = TFRD_UINT16;
    if (uses_palette(png) && png->type == GREY)
        make_grey_palette(png);
    if (uses_palette(png))
        palette_prepare(&png->palette, decoding);
    png->words[0] = row_take(decoding->row, png->width, 4 * sizeof(uint16_t));
    png->words[1] = row_take(decoding->row, png->width, 4 * sizeof(uint16_t));
    return png->words[0] && png->words[1] ? TFRD_OK : TFRD_ERROR_LIMIT;
}

static int read_plain(struct png *png)
{
    struct decoding *decoding = png->decoding;
    struct rectangle area = decoding->area;
    struct pass pass = {0, 0, 1, 1};
    size_t stride = pass_stride(png, pass);
    uint8_t *rows;
    int code = inflate_rows(png, &rows, png->height * stride);
    if (!code)
        code = unfilter(png, pass, rows, (size_t)(area.top + area.height));
    if (code)
        return code;
    if (is_stored_as_wanted(png)) {
        decoding->picture.data = rows + 1;
        decoding->picture.height = area.top + area.height;
        decoding->picture.width = (int64_t)png->width;
        decoding->picture.stride = stride;
        return TFRD_OK;
    }
    uint8_t *out = prepare_conversion(png) ? NULL : codec_take_area(decoding);
    if (!out)
        return TFRD_ERROR_LIMIT;
    for (size_t y = 0; y < (size_t)area.height; y++)
        convert_row(png, out + y * decoding->picture.stride, rows + ((size_t)area.top + y) * stride + 1,
                    (size_t)area.left, (size_t)area.width);
    return TFRD_OK;
}

/* `line` is room for one converted row. */
static void scatter_pass(const struct png *png, struct pass pass, const uint8_t *rows, uint8_t *out, uint8_t *line)
{
    const struct picture *picture = &png->decoding->picture;
    size_t pixel_size = picture_pixel_size(picture), width = pass_width(png, pass);
    for (size_t y = 0; y < pass_height(png, pass); y++) {
        uint8_t *out_row = out + (pass.top + y * pass.down) * picture->stride;
        convert_row(png, line, rows + y * pass_stride(png, pass) + 1, 0, width);
        for (size_t x = 0; x < width; x++)
            memcpy(out_row + (pass.left + x * pass.across) * pixel_size, line + x * pixel_size, pixel_size);
    }
}

static int read_interlaced(struct png *png)
{
    static const struct pass passes[] = {{0, 0, 8, 8}, {0, 4, 8, 8}, {4, 0, 8, 4}, {0, 2, 4, 4},
                                         {2, 0, 4, 2}, {0, 1, 2, 2}, {1, 0, 2, 1}};
    struct decoding *decoding = png->decoding;
    size_t size = 0;
    for (size_t i = 0; i < ARRAY_SIZE(passes); i++)
        size += pass_height(png, passes[i]) * pass_stride(png, passes[i]);
    uint8_t *rows;
    int code = inflate_rows(png, &rows, size);
    if (!code)
        code = prepare_conversion(png);
    if (code)
        return code;
    uint8_t *out = picture_renew(&decoding->picture, (int64_t)png->height, (int64_t)png->width, decoding->row);
    uint8_t *line = row_take(decoding->row, decoding->picture.stride, 1);
    if (!out || !line)
        return TFRD_ERROR_LIMIT;
    for (const struct pass *pass = passes; pass < passes + ARRAY_SIZE(passes); pass++) {
        if (pass_stride(png, *pass) == 0)
            continue;
        code = unfilter(png, *pass, rows, pass_height(png, *pass));
        if (code)
            return code;
        scatter_pass(png, *pass, rows, out, line);
        rows += pass_height(png, *pass) * pass_stride(png, *pass);
    }
    return TFRD_OK;
}

int codec_png(struct decoding *decoding)
{
    struct png png = {.decoding = decoding};
    int code = read_chunks(&png);
    if (code)
        return code;
    if (decoding->format.wants_index && (png.samples != 1 || png.bits > 8))
        return codec_fail(decoding, CODEC_NO_INDEX);
    return png.is_interlaced ? read_interlaced(&png) : read_plain(&png);
}
