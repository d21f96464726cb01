#include "proto/quantity.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

/* Returns what follows the digits, or NULL if there are none or they overflow. */
static const char *read_digits(const char *text, uint64_t *value)
{
    const char *at = text;
    for (*value = 0; *at >= '0' && *at <= '9'; at++) {
        if (__builtin_mul_overflow(*value, 10, value) || __builtin_add_overflow(*value, *at - '0', value))
            return NULL;
    }
    return at == text ? NULL : at;
}

bool quantity_parse_count(const char *text, uint64_t *count)
{
    const char *rest = read_digits(skip_spaces(text), count);
    return rest && !*skip_spaces(rest);
}

/* The bytes in one `text`, or 0 if it is no unit. */
static uint64_t read_unit(const char *text)
{
    static const char prefixes[] = "kmgt";
    size_t length = strcspn(text, " \t");
    if (length == 0 || *skip_spaces(text + length))
        return 0;
    if (length == 1 && (*text | 0x20) == 'b')
        return 1;

    const char *prefix = strchr(prefixes, *text | 0x20);
    bool binary = length == 1 || (length == 3 && strncasecmp(text + 1, "ib", 2) == 0);
    if (!prefix || !(binary || (length == 2 && (text[1] | 0x20) == 'b')))
        return 0;
    uint64_t unit = 1;
    for (const char *p = prefixes; p <= prefix; p++)
        unit *= binary ? 1024 : 1000;
    return unit;
}

bool quantity_parse_size(const char *text, uint64_t *bytes)
{
    uint64_t whole = 0, millionths = 0;
    const char *at = read_digits(skip_spaces(text), &whole);
    if (!at)
        return false;
    if (*at == '.') {
        uint64_t place = 100000;
        for (at++; *at >= '0' && *at <= '9'; at++, place /= 10)
            millionths += place * (uint64_t)(*at - '0');
    }
    uint64_t unit = read_unit(skip_spaces(at));
    return unit && !__builtin_mul_overflow(whole, unit, bytes) &&
           !__builtin_add_overflow(*bytes, millionths * unit / 1000000, bytes);
}

struct size_text quantity_size(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct size_text size;
    if (bytes < 1024) {
        snprintf(size.text, sizeof size.text, "%" PRIu64 " B", bytes);
        return size;
    }
    int power = (63 - __builtin_clzll(bytes)) / 10;
    unsigned tenths = (unsigned)(((bytes >> (10 * (power - 1))) * 10 + 512) / 1024);
    if (tenths % 10 == 0)
        snprintf(size.text, sizeof size.text, "%u %s", tenths / 10, units[power - 1]);
    else
        snprintf(size.text, sizeof size.text, "%u.%u %s", tenths / 10, tenths % 10, units[power - 1]);
    return size;
}
