#include "pack/sighting.h"

#include <stdio.h>

#include "record/wire.h"

struct excerpt excerpt_of(struct bytes text)
{
    struct excerpt excerpt = {""};
    size_t size = MIN(text.size, sizeof excerpt.text - sizeof "...");
    while (size > 0 && size < text.size && (text.data[size] & 0xc0) == 0x80)
        size--;
    bool is_utf8 = wire_is_utf8((struct bytes){text.data, size});
    for (size_t i = 0; i < size; i++) {
        uint8_t c = text.data[i];
        if (c < ' ' || c == 0x7f)
            c = ' ';
        else if (c >= 0x80 && !is_utf8)
            c = '?';
        excerpt.text[i] = (char)c;
    }
    if (size < text.size)
        memcpy(excerpt.text + size, "...", sizeof "...");
    return excerpt;
}

struct shell_word shell_assignment(const char *name, const char *value)
{
    struct shell_word word = {"'"};
    size_t size = 1;
    for (; *name && size < sizeof word.text - 32; name++) {
        if (*name == '\'')
            size += (size_t)snprintf(word.text + size, sizeof word.text - size, "'\\''");
        else
            word.text[size++] = (char)((uint8_t)*name < ' ' ? ' ' : *name);
    }
    snprintf(word.text + size, sizeof word.text - size, "=%s'", value);
    return word;
}

void sighting_add(struct sighting *sighting, struct place place, struct bytes text)
{
    if (sighting->count++ > 0)
        return;
    sighting->place = place;
    sighting->example = excerpt_of(text);
}
