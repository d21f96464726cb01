#include "record/varint_range.h"

#include "base/macro.h"

#define WIDTH 16
#define GROUP_BITS 7
#define MOST_GROUPS (VARINT_RANGE_LOOKBACK + 1)
#define MOST_STEPS 255 /* that a lane can count */

/* The compiler's own vectors, which every CPU that we run on has. A comparison gives 0xff for true. */
typedef uint8_t lanes __attribute__((vector_size(WIDTH)));

struct bounds {
    uint8_t low;
    unsigned size;           /* of the greatest number's varint */
    lanes high[MOST_GROUPS]; /* its bytes, each in every lane */
};

static inline lanes load_lanes(const uint8_t *data)
{
    lanes loaded;
    memcpy(&loaded, data, sizeof loaded);
    return loaded;
}

/* Marks each byte that ends or continues a varint which may be out of bounds. */
static inline lanes find_strays(const uint8_t *data, const struct bounds *bounds)
{
    lanes is_long = ~(lanes){0}, is_above = {0};
    for (unsigned i = 0; i < bounds->size; i++) {
        lanes group = load_lanes(data + 1 + i - bounds->size);
        is_above = (lanes)(group > bounds->high[i]) | ((lanes)(group == bounds->high[i]) & is_above);
        if (i + 1 < bounds->size)
            is_long &= (lanes)(group >= 0x80);
    }

    /* A longer varint is small only if it is padded with zeros. */
    lanes last = load_lanes(data);
    lanes may_be_small = (lanes)(load_lanes(data - 1) < 0x80) | (lanes)(last == 0);
    return (is_long & is_above) | (may_be_small & (lanes)(last < bounds->low));
}

static void bounds_init(struct bounds *bounds, uint8_t low, uint64_t high)
{
    bounds->low = low;
    bounds->size = 0;
    for (; high >= 0x80; high >>= GROUP_BITS)
        bounds->high[bounds->size++] = (lanes){0} + (uint8_t)(high | 0x80);
    bounds->high[bounds->size++] = (lanes){0} + (uint8_t)high;
}

bool varint_range_holds(struct bytes run, int64_t low, int64_t high, uint64_t *count)
{
    if (low >= 0x80 || high < 0 || high >> GROUP_BITS * MOST_GROUPS || run.size == 0 || run.data[run.size - 1] >= 0x80)
        return false;
    struct bounds bounds;
    bounds_init(&bounds, (uint8_t)MAX(low, 0), (uint64_t)high);
    const lanes places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    uint64_t found = 0;
    for (size_t at = 0; at < run.size;) {
        lanes strays = {0}, ends = {0};
        for (size_t stop = MIN(run.size, at + MOST_STEPS * WIDTH); at < stop; at += WIDTH) {
            lanes is_inside = (lanes)(places < (uint8_t)MIN(run.size - at, WIDTH));
            strays |= find_strays(run.data + at, &bounds) & is_inside;
            ends -= (lanes)(load_lanes(run.data + at) < 0x80) & is_inside;
        }
        if (load64(&strays) | load64((const uint8_t *)&strays + 8))
            return false;
        for (size_t i = 0; i < WIDTH; i++)
            found += ends[i];
    }
    *count = found;
    return true;
}
