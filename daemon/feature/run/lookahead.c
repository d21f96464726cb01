#include "feature/run/lookahead.h"

#include <assert.h>

#include "base/macro.h"

#define FETCHED_BYTES 2048 /* of a record; the CPU's own prefetcher follows longer ones */
#define TOUCHED_AT_ONCE 32
#define TOUCHED_BYTES (32 * KiB) /* of a record */
#define SMALLEST_PAGE (4 * KiB)
#define SHORTEST_PIECE 256 /* less than this of a record is checked with the piece before it */

/* Asks for a line in every `step` bytes of a payload, from `from` up to `to` or its end. */
static ALWAYS_INLINE void fetch_bytes(const struct fill_row *row, size_t from, size_t to, size_t step)
{
    const uint8_t *payload = row->frame + FRAME_HEADER;
    to = MIN(row->length, to);
    for (size_t at = from; at < to; at += step)
        __builtin_prefetch(payload + at);
    __builtin_prefetch(payload + to);
}

/* Nearly every shuffled record misses the TLB, and the CPU overlaps only page walks that come close together. So the
 * pages of many records are touched in one burst, some time before the rest of each is asked for. */
static ALWAYS_INLINE void fetch_row(const struct lookahead *ahead, size_t number, size_t from)
{
    if (number >= ahead->count)
        return;
    if (number % TOUCHED_AT_ONCE == 0) {
        size_t end = MIN(number + 2 * TOUCHED_AT_ONCE, ahead->count);
        for (size_t i = number ? number + TOUCHED_AT_ONCE : 0; i < end; i++)
            fetch_bytes(&ahead->rows[i], 0, TOUCHED_BYTES, SMALLEST_PAGE);
    }
    fetch_bytes(&ahead->rows[number], from, FETCHED_BYTES, CACHE_LINE);
}

void lookahead_init(struct lookahead *ahead, const struct fill_row *rows, size_t count, size_t distance)
{
    *ahead = (struct lookahead){rows, count, distance};
    for (size_t i = 0; i < distance; i++)
        fetch_row(ahead, i, 0);
}

/* Moves on from a row of which kernels have fetched `fetched` bytes of the one at the distance. */
static ALWAYS_INLINE void leave_row(struct lookahead *ahead, size_t fetched)
{
    fetch_row(ahead, ahead->row + ahead->distance, fetched);
    ahead->row++;
    ahead->checked = 0;
    ahead->crc = 0;
}

static ALWAYS_INLINE bool rest_is_good(const struct lookahead *ahead)
{
    const struct fill_row *row = &ahead->rows[ahead->row];
    const uint8_t *payload = row->frame + FRAME_HEADER;
    return crc_mask(kernels_best()->crc(ahead->crc, payload + ahead->checked, row->length - ahead->checked)) ==
           row->crc;
}

size_t lookahead_check(struct lookahead *ahead, size_t count)
{
    assert(count <= ahead->count - ahead->asked);
    struct lookahead local = *ahead; /* so that it stays in registers */
    size_t first = local.asked;
    while (local.row < first + count) {
        bool is_good = rest_is_good(&local);
        leave_row(&local, local.checked);
        if (unlikely(!is_good)) {
            *ahead = local;
            ahead->asked = local.row;
            return local.row - 1 - first;
        }
    }
    *ahead = local;
    ahead->asked += count;
    return count;
}

void lookahead_step(struct lookahead *ahead, size_t bytes)
{
    if (!ahead || ahead->row >= MIN(ahead->count, ahead->asked + ahead->distance + 1))
        return;
    const struct fill_row *row = &ahead->rows[ahead->row];
    if (row->length - ahead->checked >= bytes + SHORTEST_PIECE) {
        ahead->crc = kernels_best()->crc(ahead->crc, row->frame + FRAME_HEADER + ahead->checked, bytes);
        ahead->checked += bytes;
    } else if (rest_is_good(ahead)) {
        leave_row(ahead, ahead->checked + bytes);
    }
}
