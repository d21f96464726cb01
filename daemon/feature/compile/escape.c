#include "feature/compile/escape.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, SURROGATE_END = 0xe000 };

/* The number after a backslash and `letter`, or -1 if `at` does not start so. */
static long read_hexadecimal(const char *at, char letter, size_t digits)
{
    char text[5] = "";
    if (at[0] != '\\' || at[1] != letter)
        return -1;
    for (size_t i = 0; i < digits; i++) {
        if (!isxdigit((unsigned char)at[2 + i]))
            return -1;
        text[i] = at[2 + i];
    }
    return strtol(text, NULL, 16);
}

static uint8_t *write_utf8(uint8_t *out, long character)
{
    static const uint8_t marks[] = {0x00, 0xc0, 0xe0, 0xf0};
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    *out++ = (uint8_t)(marks[more] | character >> 6 * more);
    while (more-- > 0)
        *out++ = (uint8_t)(0x80 | (character >> 6 * more & 0x3f));
    return out;
}

static bool read_character(const char **at, uint8_t **out)
{
    long first = read_hexadecimal(*at, 'u', 4);
    if (first < 0)
        return false;
    long second = read_hexadecimal(*at + 6, 'u', 4);
    if (first < HIGH_SURROGATE || first >= SURROGATE_END) {
        *out = write_utf8(*out, first);
    } else if (first < LOW_SURROGATE && second >= LOW_SURROGATE && second < SURROGATE_END) {
        *out = write_utf8(*out, 0x10000 + ((first - HIGH_SURROGATE) << 10) + (second - LOW_SURROGATE));
        *at += 6;
    } else if (first >= LOW_SURROGATE + 0x80 && first <= LOW_SURROGATE + 0xff) {
        *(*out)++ = (uint8_t)first; /* how Python's surrogateescape spells a byte that is not UTF-8 */
    } else {
        return false;
    }
    *at += 6;
    return true;
}

bool escape_read(const char **at, uint8_t **out, enum escapes escapes)
{
    static const char meanings[] = "\"\\\n\t\r/\b\f";
    const char *names = escapes == ESCAPES_JSON ? "\"\\ntr/bf" : "\"\\ntr";
    char letter = (*at)[1];
    if (escapes == ESCAPES_JSON && letter == 'u')
        return read_character(at, out);
    const char *name = letter ? strchr(names, letter) : NULL;
    long byte = read_hexadecimal(*at, 'x', 2);
    if (name) {
        **out = (uint8_t)meanings[name - names];
        *at += 2;
    } else if (byte >= 0) {
        **out = (uint8_t)byte;
        *at += 4;
    } else {
        **out = '\\';
        *at += 1;
    }
    *out += 1;
    return true;
}
