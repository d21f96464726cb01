/* The first frame of a GIF, through giflib's reader of lines, whose own memory does not grow with the image. */
#include <gif_lib.h>

#include "feature/image/codec/codec.h"

#define LIBRARY_BYTES (32 * KiB) /* giflib's tables */

struct gif {
    struct decoding *decoding;
    size_t read_at;
    GifFileType *file;
    int transparent; /* an index, or NO_TRANSPARENT_COLOR */
};

static int read_bytes(GifFileType *file, GifByteType *out, int wanted)
{
    struct gif *gif = file->UserData;
    size_t size = MIN((size_t)wanted, gif->decoding->size - gif->read_at);
    memcpy(out, gif->decoding->file + gif->read_at, size);
    gif->read_at += size;
    return (int)size;
}

static int explain(const struct decoding *decoding, int reason)
{
    if (reason == D_GIF_ERR_NOT_ENOUGH_MEM)
        return error_memory(decoding->row->error);
    if (reason == D_GIF_ERR_READ_FAILED || reason == D_GIF_ERR_EOF_TOO_SOON)
        return codec_fail(decoding, CODEC_CUT_SHORT);
    return codec_fail(decoding, "its blocks or its codes are malformed");
}

static bool read_extension(struct gif *gif)
{
    int function;
    GifByteType *block; /* its size, and then its bytes */
    if (DGifGetExtension(gif->file, &function, &block) == GIF_ERROR)
        return false;
    if (function == GRAPHICS_EXT_FUNC_CODE && block && block[0] >= 4 && block[1] & 1)
        gif->transparent = block[4];
    while (block) {
        if (DGifGetExtensionNext(gif->file, &block) == GIF_ERROR)
            return false;
    }
    return true;
}

static bool find_frame(struct gif *gif)
{
    GifRecordType type;
    while (DGifGetRecordType(gif->file, &type) == GIF_OK) {
        if (type != EXTENSION_RECORD_TYPE)
            return type == IMAGE_DESC_RECORD_TYPE && DGifGetImageDesc(gif->file) == GIF_OK;
        if (!read_extension(gif))
            return false;
    }
    return false;
}

/* Writes the frame's indices at their place on the screen. */
static bool read_frame(const struct gif *gif, uint8_t *screen, size_t stride)
{
    struct pass {
        int top, step;
    };
    static const struct pass interlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0}}, plain[] = {{0, 1}, {0}};
    const GifImageDesc *frame = &gif->file->Image;
    screen += (size_t)frame->Top * stride + (size_t)frame->Left;
    for (const struct pass *pass = frame->Interlace ? interlaced : plain; pass->step; pass++) {
        for (int y = pass->top; y < frame->Height; y += pass->step) {
            if (DGifGetLine(gif->file, screen + (size_t)y * stride, frame->Width) == GIF_ERROR)
                return false;
        }
    }
    return true;
}

/* With no table of colours, an index is a grey level. */
static void make_palette(const struct gif *gif, struct palette *palette)
{
    const ColorMapObject *map = gif->file->Image.ColorMap ? gif->file->Image.ColorMap : gif->file->SColorMap;
    palette_init(palette);
    for (int i = 0; !map && i <= UINT8_MAX; i++)
        memset(palette->entries[i], i, 3);
    for (int i = 0; map && i < map->ColorCount; i++)
        memcpy(palette->entries[i], (uint8_t[]){map->Colors[i].Red, map->Colors[i].Green, map->Colors[i].Blue}, 3);
    if (gif->transparent != NO_TRANSPARENT_COLOR)
        palette->entries[gif->transparent][3] = 0;
    palette_prepare(palette, gif->decoding);
}

static int read_image(struct gif *gif)
{
    struct decoding *decoding = gif->decoding;
    size_t height = decoding->header.height, width = decoding->header.width;
    if (!find_frame(gif))
        return explain(decoding, gif->file->Error);
    const GifImageDesc *frame = &gif->file->Image;
    if (frame->Width <= 0 || (size_t)frame->Top + (size_t)frame->Height > height ||
        (size_t)frame->Left + (size_t)frame->Width > width)
        return codec_fail(decoding, CODEC_CHANGED);
    uint8_t *screen = row_take(decoding->row, height, width);
    uint8_t *out = codec_take_area(decoding);
    if (!screen || !out)
        return TFRD_ERROR_LIMIT;
    memset(screen, MAX(gif->transparent, 0), height * width);
    if (!read_frame(gif, screen, width))
        return explain(decoding, gif->file->Error);

    struct palette palette;
    make_palette(gif, &palette);
    struct rectangle area = decoding->area;
    for (size_t y = 0; y < (size_t)area.height; y++)
        palette_apply(&palette, out + y * decoding->picture.stride, (size_t)decoding->picture.channels,
                      screen + ((size_t)area.top + y) * width + (size_t)area.left, (size_t)area.width);
    return TFRD_OK;
}

int codec_gif(struct decoding *decoding)
{
    struct gif gif = {.decoding = decoding, .transparent = NO_TRANSPARENT_COLOR};
    if (!codec_set_aside(decoding, LIBRARY_BYTES))
        return TFRD_ERROR_LIMIT;
    int reason;
    gif.file = DGifOpen(&gif, read_bytes, &reason);
    if (!gif.file)
        return explain(decoding, reason);
    int code = read_image(&gif);
    DGifCloseFile(gif.file, &reason);
    return code;
}
