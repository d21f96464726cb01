/* How often something worth a word was seen in a text input, and where it was first. All zeros is never. One thread. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/bytes.h"

/* Users' text, fit for a message: short, on one line, and UTF-8. Lasts until the end of the statement. */
struct excerpt {
    char text[64];
};

struct excerpt excerpt_of(struct bytes text);

/* A name as one word of a shell command, for a remedy to paste. */
struct shell_word {
    char text[256];
};

/* Gives 'NAME=VALUE'. */
struct shell_word shell_assignment(const char *name, const char *value);

struct place {
    const char *path; /* borrowed */
    uint64_t line;
};

struct sighting {
    uint64_t count;
    struct place place;
    struct excerpt example;
};

void sighting_add(struct sighting *sighting, struct place place, struct bytes text);
