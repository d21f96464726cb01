#include "base/likeness.h"

#include <ctype.h>

#include "base/macro.h"

#define LONGEST 64

static size_t lower(char *out, struct bytes name)
{
    size_t size = MIN(name.size, LONGEST);
    for (size_t i = 0; i < size; i++)
        out[i] = (char)tolower(name.data[i]);
    return size;
}

/* Insertions, deletions, changes and swaps of neighbours. */
static unsigned edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    uint8_t cost[LONGEST + 1][LONGEST + 1];
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            int best = (int)(i + j);
            if (i && j)
                best = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_size][b_size];
}

unsigned likeness(struct bytes typed, struct bytes known)
{
    char a[LONGEST] = "", b[LONGEST] = "";
    size_t a_size = lower(a, typed), b_size = lower(b, known);
    unsigned distance = edit_distance(a, a_size, b, b_size);
    if (distance <= MAX(a_size / 3, 1))
        return LONGEST - distance;
    return MIN(a_size, b_size) >= 3 && (memmem(a, a_size, b, b_size) || memmem(b, b_size, a, a_size));
}
