/* Counts and sizes as people write them. Independent of the locale. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A whole decimal number, with nothing but spaces around it. */
bool quantity_parse_count(const char *text, uint64_t *count);

/* A number and a unit: B, then KiB to TiB (also K to T) in powers of 1024, or kB to TB in powers of 1000, in any case.
 * "1.5 GiB" is a size; a bare number is not. */
bool quantity_parse_size(const char *text, uint64_t *bytes);

struct size_text {
    char text[24];
};

/* For messages: `quantity_size(n).text` reads "1.5 GiB", and lasts until the end of the statement. */
struct size_text quantity_size(uint64_t bytes);
