/* Any bytes as an image file. The first five choose the pixels' format and an area. That area, decoded with this CPU's
 * kernels, must equal its part of the whole image, decoded with the plain ones; and both must fail or neither. */
#include "feature/image/decode.h"
#include "fuzz.h"

#define CHOICES 5
#define SCRATCH_BYTES (64 * MiB)

static int decode(struct decoding *decoding, struct bytes file)
{
    decoding->size = file.size;
    decoding->file = row_take(decoding->row, file.size, 1);
    memcpy(decoding->file, file.data, file.size);
    return decode_image(decoding);
}

static struct pixel_format choose_format(uint8_t choice)
{
    if (choice % 16 == 0)
        return (struct pixel_format){.channels = 1, .dtype = TFRD_UINT8, .wants_index = true};
    if (choice % 16 == 1)
        return (struct pixel_format){.channels = 1, .dtype = TFRD_FLOAT32};
    return (struct pixel_format){choice % 4 + 1, choice % 16 < 12 ? TFRD_UINT8 : TFRD_UINT16, .is_fast = choice & 16};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct scratch scratch;
    struct kernels plain;
    tfrd_error error;
    struct row_context row = {.kernels = &plain, .limits = &FUZZ_LIMITS, .scratch = &scratch, .error = &error};
    struct decoding whole = {.reduction = 1, .row = &row};
    if (size < CHOICES)
        return 0;
    struct bytes file = {data + CHOICES, size - CHOICES};
    if (decode_header(&whole.header, file, &row) || !scratch_prepare(&scratch, SCRATCH_BYTES, SCRATCH_BYTES))
        return 0;
    kernels_init(&plain, CPU_PLAIN);
    whole.format = choose_format(data[0]);
    if (whole.header.format == IMAGE_JPEG)
        whole.reduction = 1u << (data[0] >> 6);
    int64_t height = (int64_t)divide_up(whole.header.height, whole.reduction);
    int64_t width = (int64_t)divide_up(whole.header.width, whole.reduction);
    whole.area = (struct rectangle){0, 0, height, width};
    struct decoding part = whole;
    part.area.top = data[1] % height;
    part.area.left = data[2] % width;
    part.area.height = 1 + data[3] % (height - part.area.top);
    part.area.width = 1 + data[4] % (width - part.area.left);

    int whole_code = decode(&whole, file);
    row.kernels = kernels_best();
    int part_code = decode(&part, file);
    if (whole_code == TFRD_ERROR_LIMIT || part_code == TFRD_ERROR_LIMIT)
        return 0;
    assert(whole_code == part_code);
    if (whole_code)
        return 0;
    picture_narrow(&whole.picture, part.area);
    for (size_t y = 0; y < (size_t)part.area.height; y++)
        assert(memcmp(whole.picture.data + y * whole.picture.stride, part.picture.data + y * part.picture.stride,
                      picture_row_size(&part.picture)) == 0);
    return 0;
}
