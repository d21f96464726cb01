/* WebP, through libwebp. Of an animation it gives the first frame, on a canvas of transparent black. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "feature/image/codec/codec.h"

/* What libwebp allocates: a word a pixel for a lossless image or for compressed alpha, the plane of alpha, the smaller
 * images of the lossless transforms, and some rows. */
#define LIBRARY_BYTES_A_PIXEL 6
#define LIBRARY_BYTES_A_COLUMN 256

static int decode_frame(struct decoding *decoding, const WebPIterator *frame)
{
    size_t height = decoding->header.height, width = decoding->header.width;
    if ((size_t)frame->y_offset + (size_t)frame->height > height ||
        (size_t)frame->x_offset + (size_t)frame->width > width)
        return codec_fail(decoding, CODEC_CHANGED);
    struct picture canvas = {.dtype = TFRD_UINT8, .channels = decoding->picture.channels == 3 ? 3 : 4};
    uint8_t *pixels = picture_renew(&canvas, (int64_t)height, (int64_t)width, decoding->row);
    if (!pixels || !codec_set_aside(decoding, (height * LIBRARY_BYTES_A_PIXEL + LIBRARY_BYTES_A_COLUMN) * width))
        return TFRD_ERROR_LIMIT;
    if ((size_t)frame->height < height || (size_t)frame->width < width)
        memset(pixels, 0, picture_size(&canvas));

    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return error_set(decoding->row->error, TFRD_ERROR_USAGE, "libwebp is not the version that tfrd was built for");
    size_t start = (size_t)frame->y_offset * canvas.stride + (size_t)frame->x_offset * (size_t)canvas.channels;
    config.output.colorspace = canvas.channels == 3 ? MODE_RGB : MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){pixels + start, (int)canvas.stride, picture_size(&canvas) - start};
    VP8StatusCode status = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    WebPFreeDecBuffer(&config.output);
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return error_memory(decoding->row->error);
    if (status != VP8_STATUS_OK)
        return codec_fail(decoding,
                          status == VP8_STATUS_NOT_ENOUGH_DATA ? CODEC_CUT_SHORT : "its pixels are malformed");

    if (canvas.channels == decoding->picture.channels) {
        decoding->picture = canvas;
        return TFRD_OK;
    }
    uint8_t *out = codec_take_area(decoding);
    if (!out)
        return TFRD_ERROR_LIMIT;
    picture_narrow(&canvas, decoding->area);
    for (size_t y = 0; y < (size_t)canvas.height; y++)
        codec_convert(out + y * decoding->picture.stride, (size_t)decoding->picture.channels,
                      canvas.data + y * canvas.stride, 4, (size_t)canvas.width);
    return TFRD_OK;
}

int codec_webp(struct decoding *decoding)
{
    if (decoding->format.wants_index)
        return codec_fail(decoding, CODEC_NO_INDEX);
    WebPDemuxer *chunks = WebPDemux(&(WebPData){decoding->file, decoding->size});
    WebPIterator frame;
    int code;
    if (chunks && WebPDemuxGetFrame(chunks, 1, &frame)) {
        code = decode_frame(decoding, &frame);
        WebPDemuxReleaseIterator(&frame);
    } else {
        code = codec_fail(decoding, "it is cut short, or its chunks are malformed");
    }
    WebPDemuxDelete(chunks);
    return code;
}
