#include "cli/canvas.h"

#include <ctype.h>
#include <png.h>
#include <stdlib.h>

#define DOT 2 /* pixels a side */

/* Three dots by five. Each octal digit is a row, from the top. */
static const uint16_t glyphs[128] = {
    ['0'] = 075557, ['1'] = 026227, ['2'] = 071747, ['3'] = 071317, ['4'] = 055711, ['5'] = 074717, ['6'] = 074757,
    ['7'] = 071122, ['8'] = 075757, ['9'] = 075717, ['A'] = 025755, ['B'] = 065656, ['C'] = 034443, ['D'] = 065556,
    ['E'] = 074647, ['F'] = 074644, ['G'] = 034553, ['H'] = 055755, ['I'] = 072227, ['J'] = 011152, ['K'] = 055655,
    ['L'] = 044447, ['M'] = 057755, ['N'] = 065555, ['O'] = 025552, ['P'] = 065644, ['Q'] = 025563, ['R'] = 065655,
    ['S'] = 034216, ['T'] = 072222, ['U'] = 055557, ['V'] = 055552, ['W'] = 055775, ['X'] = 055255, ['Y'] = 055222,
    ['Z'] = 071247, ['-'] = 000700, ['+'] = 002720, ['.'] = 000002, [','] = 000024, ['_'] = 000007, ['/'] = 011244,
    [':'] = 002020, ['='] = 007070, ['@'] = 075643, ['?'] = 061202,
};

bool canvas_init(struct canvas *canvas, size_t width, size_t height)
{
    *canvas = (struct canvas){width, height, malloc(3 * width * height)};
    return canvas->pixels && memset(canvas->pixels, 40, 3 * width * height);
}

void canvas_deinit(struct canvas *canvas)
{
    free(canvas->pixels);
}

void canvas_square(struct canvas *canvas, size_t x, size_t y, size_t side, const uint8_t colour[3])
{
    for (size_t row = y; row < y + side && row < canvas->height; row++) {
        for (size_t column = x; column < x + side && column < canvas->width; column++)
            memcpy(canvas->pixels + 3 * (row * canvas->width + column), colour, 3);
    }
}

void canvas_text(struct canvas *canvas, size_t x, size_t y, const char *text, size_t most_letters)
{
    static const uint8_t white[] = {255, 255, 255};
    for (size_t i = 0; text[i] && i < most_letters; i++, x += CANVAS_LETTER_WIDTH) {
        int letter = toupper((unsigned char)text[i]);
        unsigned glyph = letter == ' ' || (letter < 128 && glyphs[letter]) ? glyphs[letter] : glyphs['?'];
        for (size_t dot = 0; dot < 15; dot++) {
            if (glyph >> (14 - dot) & 1)
                canvas_square(canvas, x + dot % 3 * DOT, y + dot / 3 * DOT, DOT, white);
        }
    }
}

int canvas_save(const struct canvas *canvas, const char *path, tfrd_error *error)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)canvas->width,
                       .height = (png_uint_32)canvas->height,
                       .format = PNG_FORMAT_RGB};
    if (png_image_write_to_file(&image, path, 0, canvas->pixels, 0, NULL))
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_ACCESS, "cannot write %s: %s", path, image.message);
}
