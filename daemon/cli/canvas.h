/* An RGB picture to draw on, with a very small font, saved as PNG. */
#pragma once

#include <stdbool.h>

#include "proto/error.h"

#define CANVAS_LETTER_WIDTH 8
#define CANVAS_LINE_HEIGHT 13

struct canvas {
    size_t width, height;
    uint8_t *pixels;
};

/* Dark grey. Fails for want of memory. */
bool canvas_init(struct canvas *canvas, size_t width, size_t height);
void canvas_deinit(struct canvas *canvas);

/* Both leave out what falls outside the canvas. */
void canvas_square(struct canvas *canvas, size_t x, size_t y, size_t side, const uint8_t colour[3]);
void canvas_text(struct canvas *canvas, size_t x, size_t y, const char *text, size_t most_letters);

int canvas_save(const struct canvas *canvas, const char *path, tfrd_error *error);
