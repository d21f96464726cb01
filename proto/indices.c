#include "proto/indices.h"

#include <stdlib.h>
#include <string.h>

#define DIGIT_BITS 8
#define DIGITS (1 << DIGIT_BITS)

static void sort_by_digit(const uint64_t *from, uint64_t *to, size_t count, unsigned shift)
{
    size_t places[DIGITS] = {0};
    for (size_t i = 0; i < count; i++)
        places[(from[i] >> shift) % DIGITS]++;
    for (size_t digit = 0, place = 0; digit < DIGITS; digit++) {
        size_t size = places[digit];
        places[digit] = place;
        place += size;
    }
    for (size_t i = 0; i < count; i++)
        to[places[(from[i] >> shift) % DIGITS]++] = from[i];
}

uint64_t *numbers_sort(uint64_t *numbers, uint64_t *spare, size_t count, unsigned low_bit)
{
    uint64_t differences = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        differences |= numbers[i] ^ numbers[0];
        is_sorted &= numbers[i - 1] <= numbers[i];
    }
    for (unsigned shift = low_bit; !is_sorted && shift < 64; shift += DIGIT_BITS) {
        if ((differences >> shift) % DIGITS == 0)
            continue;
        sort_by_digit(numbers, spare, count, shift);
        uint64_t *sorted = spare;
        spare = numbers;
        numbers = sorted;
    }
    return numbers;
}

/* With no `out`, only finds the size. */
static size_t write_distances(const uint64_t *sorted, size_t count, uint8_t *out)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t distance = sorted[i] - (i ? sorted[i - 1] : 0);
        for (; distance >= 0x80; distance >>= 7, size++) {
            if (out)
                out[size] = (uint8_t)(distance | 0x80);
        }
        if (out)
            out[size] = (uint8_t)distance;
        size++;
    }
    return size;
}

uint8_t *indices_encode(const int64_t *values, size_t count, size_t *size)
{
    uint64_t *numbers = calloc(count + 1, 2 * sizeof *numbers);
    if (!numbers)
        return NULL;
    if (count)
        memcpy(numbers, values, count * sizeof *values);
    const uint64_t *sorted = numbers_sort(numbers, numbers + count, count, 0);
    *size = write_distances(sorted, count, NULL);
    uint8_t *bytes = malloc(*size + 1);
    if (bytes)
        write_distances(sorted, count, bytes);
    free(numbers);
    return bytes;
}
