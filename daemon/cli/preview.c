#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macro.h"
#include "cli/canvas.h"
#include "cli/loader_flags.h"
#include "feature/convert.h"

#define MAX_SHOWN 8 /* images, and labels, for one record */
#define GAP 6
#define LEAST_SIDE 96 /* to which small images are enlarged */
#define MAX_PIXELS (256 * MiB)

struct image {
    tfrd_tensor tensor;
    size_t height, width, channels, zoom;
    bool is_planar;
    double low, high; /* the values shown as black and white */
};

struct sheet {
    size_t rows;
    struct image images[MAX_SHOWN];
    tfrd_tensor labels[MAX_SHOWN];
    size_t image_count, label_count;
    size_t cell_width, image_height;
};

static double value_at(const tfrd_tensor *tensor, size_t at)
{
    double value;
    convert(&value, TFRD_FLOAT64, (const uint8_t *)tensor->data + at * dtype_size(tensor->dtype), tensor->dtype, 1);
    return value;
}

/* Colour bytes are shown as they are. Anything else, a mask too, is stretched over the batch's range. */
static void find_range(struct image *image)
{
    const tfrd_tensor *tensor = &image->tensor;
    image->low = INFINITY;
    image->high = -INFINITY;
    for (size_t at = 0; at < tensor->size / dtype_size(tensor->dtype); at++) {
        double value = value_at(tensor, at);
        image->low = isfinite(value) ? MIN(image->low, value) : image->low;
        image->high = isfinite(value) ? MAX(image->high, value) : image->high;
    }
    if (tensor->dtype == TFRD_UINT8 && (image->channels > 1 || image->high > 63)) {
        image->low = 0;
        image->high = 255;
    }
}

static void add_output(struct sheet *sheet, tfrd_tensor tensor)
{
    const int64_t *shape = tensor.shape;
    bool is_planar = tensor.axes == 4 && shape[3] > 4 && shape[1] <= 4;
    bool is_image =
        !tensor.levels && tensor.size && (tensor.axes == 3 || is_planar || (tensor.axes == 4 && shape[3] <= 4));
    if (!is_image && sheet->label_count < MAX_SHOWN && tensor.levels <= 1 && tensor.axes <= 2)
        sheet->labels[sheet->label_count++] = tensor;
    if (!is_image || sheet->image_count == MAX_SHOWN)
        return;
    struct image *image = &sheet->images[sheet->image_count++];
    *image = (struct image){tensor, (size_t)shape[1 + is_planar], (size_t)shape[2 + is_planar],
                            tensor.axes == 3 ? 1 : (size_t)shape[is_planar ? 1 : 3], .is_planar = is_planar};
    image->zoom = divide_up(LEAST_SIDE, MAX(image->height, image->width));
    find_range(image);
    sheet->cell_width += image->width * image->zoom + GAP;
    sheet->image_height = MAX(sheet->image_height, image->height * image->zoom);
}

static void draw_image(struct canvas *canvas, const struct image *image, size_t row, size_t left, size_t top)
{
    size_t pixels = image->height * image->width, first = row * pixels * image->channels;
    for (size_t pixel = 0; pixel < pixels; pixel++) {
        uint8_t colour[3];
        for (size_t c = 0; c < 3; c++) {
            size_t channel = image->channels < 3 ? 0 : c;
            double value = value_at(&image->tensor, first + (image->is_planar ? channel * pixels + pixel
                                                                              : pixel * image->channels + channel));
            double share = (value - image->low) / (image->high - image->low);
            colour[c] = (uint8_t)(share > 0 ? MIN(share, 1) * 255 + 0.5 : 0);
        }
        canvas_square(canvas, left + pixel % image->width * image->zoom, top + pixel / image->width * image->zoom,
                      image->zoom, colour);
    }
}

/* A one-hot row is shown as its class. */
static void format_label(char *text, size_t size, const tfrd_tensor *label, size_t row)
{
    size_t each = label->axes == 2 ? (size_t)label->shape[1] : 1;
    size_t first = each * (label->levels ? (size_t)label->offsets[0][row] : row);
    size_t count = each * (label->levels ? (size_t)label->offsets[0][row + 1] : row + 1) - first, ones = 0, zeros = 0,
           hot = 0;
    if (label->dtype == TFRD_BYTES) {
        snprintf(text, size, "%.*s", (int)MIN(count, size), (const char *)label->data + first);
        return;
    }
    *text = '\0';
    for (size_t i = 0, used = 0; i < count; i++, used = strlen(text)) {
        double value = value_at(label, first + i);
        zeros += value == 0;
        ones += value == 1;
        hot = value == 1 ? i : hot;
        snprintf(text + used, size - used, dtype_is_float(label->dtype) ? "%s%.4g" : "%s%.0f", i ? " " : "", value);
    }
    if (label->dtype == TFRD_FLOAT32 && count > 1 && ones == 1 && zeros == count - 1)
        snprintf(text, size, "%zu", hot);
}

static int draw(const struct sheet *sheet, const char *path, tfrd_error *error)
{
    size_t columns = (size_t)ceil(sqrt((double)sheet->rows / (double)sheet->image_count));
    size_t cell_height = sheet->image_height + sheet->label_count * CANVAS_LINE_HEIGHT + GAP + 3;
    size_t width = columns * sheet->cell_width + GAP, height = divide_up(sheet->rows, columns) * cell_height + GAP;
    struct canvas canvas;
    if (width > MAX_PIXELS / height || !canvas_init(&canvas, width, height))
        return error_set(error, TFRD_ERROR_LIMIT,
                         "a sheet of %zu x %zu pixels is too large\n  lower -b, or add a resize", height, width);
    for (size_t row = 0; row < sheet->rows; row++) {
        size_t left = GAP + row % columns * sheet->cell_width, top = GAP + row / columns * cell_height;
        for (size_t i = 0, x = left; i < sheet->image_count;
             x += sheet->images[i].width * sheet->images[i].zoom + GAP, i++)
            draw_image(&canvas, &sheet->images[i], row, x, top);
        for (size_t i = 0; i < sheet->label_count; i++) {
            char value[128], text[256];
            size_t letters = (sheet->cell_width - GAP) / CANVAS_LETTER_WIDTH;
            format_label(value, sizeof value, &sheet->labels[i], row);
            snprintf(text, sizeof text, "%.64s=%s", sheet->labels[i].name, value);
            canvas_text(&canvas, left, top + sheet->image_height + 3 + i * CANVAS_LINE_HEIGHT,
                        strlen(text) <= letters ? text : value, letters);
        }
    }
    int code = canvas_save(&canvas, path, error);
    canvas_deinit(&canvas);
    return code;
}

static int preview(tfrd_loader *loader, const char *path, tfrd_error *error)
{
    tfrd_batch *batch;
    tfrd_batch_info info;
    int code = tfrd_next_with_info(loader, &batch, &info, -1, error);
    if (code)
        return code;
    struct sheet sheet = {info.rows};
    tfrd_tensor tensor;
    for (size_t i = 0; tfrd_batch_tensor_at(batch, i, &tensor, error) == TFRD_OK; i++)
        add_output(&sheet, tensor);
    code = sheet.image_count ? draw(&sheet, path, error)
                             : error_set(error, TFRD_ERROR_USAGE,
                                         "no output is an image of one size: [h, w], [h, w, c] or [c, h, w]\n"
                                         "  add one, as in -f 'image=KEY | image | resize(128, 128)'");
    if (!code)
        printf("%s shows %zu records\n", path, sheet.rows);
    tfrd_batch_release(batch);
    return code;
}

static int open_and_preview(tfrd_loader **loader, tfrd_options *options, int argc, char **argv, tfrd_error *error)
{
    struct own_flag output = {"output", 'o'};
    if (tfrd_options_set(options, "prefetch", "1", error) ||
        loader_flags_read(options, &command_preview, argc, argv, &output, error))
        return error->code;
    if (!output.value)
        return error_set(error, TFRD_ERROR_USAGE, "name the picture to write, with -o FILE.png");
    if (loader_open_with_progress(loader, options, error))
        return error->code;
    return preview(*loader, output.value, error);
}

static int run(int argc, char **argv)
{
    tfrd_error error;
    tfrd_options *options = tfrd_options_new();
    tfrd_loader *loader = NULL;
    int code = open_and_preview(&loader, options, argc, argv, &error);
    tfrd_close(loader);
    tfrd_options_free(options);
    return code ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_preview = {
    "preview",
    "draw one batch as a contact sheet",
    "usage: tfrd preview SOURCE... -f NAME=EXPR... -o FILE.png [-b N]\n\n"
    "Shows what the model will see. Outputs that are images stand side by side, and the others are their labels.\n"
    "Floats and masks are stretched over the batch's range.\n\n"
    "  -f NAME=EXPR   an output, as in -f 'x=image | image | random_resized_crop(224, 224)' -f label\n"
    "  -o, --output FILE.png\n"
    "                 the picture to write\n"
    "  -b N           how many records (default: 32)\n" LOADER_FLAGS_HELP,
    run,
};
