/* The steps that decode images and change their geometry. A run of them is one pipeline. Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

enum image_word {
    IMAGE_WORD_FAST,
    IMAGE_WORD_DRAFT,
    IMAGE_WORD_INDEX,
    IMAGE_WORD_UINT8,
    IMAGE_WORD_UINT16,
    IMAGE_WORD_FLOAT32,
};

int compile_image(struct compiler *compiler);
