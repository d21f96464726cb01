/* Fetches a task's records from memory, and checks their CRCs, ahead of the rows that are being written.
 *
 * Memory takes writes to a cold slot more slowly than the CPU issues them, and the CPU can hold back only a kilobyte or
 * two. So the writer of a long array stops that often, and a later record is checked while the writes drain. It belongs
 * to one worker, which holds the SIGBUS guard. */
#pragma once

#include "feature/run/row.h"

#define LOOKAHEAD_STEP 768 /* bytes for a plain copy to write between two steps */

struct lookahead {
    const struct fill_row *rows;
    size_t count;
    size_t distance; /* in rows, from the one that is checked to the one that is fetched */
    size_t asked;    /* rows that lookahead_check has answered for */

    /* Rows from `asked` to before `row` are good, and `crc` covers the first `checked` bytes of that one. */
    size_t row, checked;
    uint32_t crc;
};

void lookahead_init(struct lookahead *ahead, const struct fill_row *rows, size_t count, size_t distance);

/* Checks the next `count` rows, and returns how many were good. If that is fewer, the row after those lacks the CRC
 * that the scan saw, and the next call goes on after it. */
size_t lookahead_check(struct lookahead *ahead, size_t count);

/* For the writer of a cold target: the bytes that its kernel should fetch while it takes those at `in`. */
static inline const uint8_t *lookahead_wanted(const struct lookahead *ahead, const uint8_t *in)
{
    if (!ahead || ahead->row + ahead->distance >= ahead->count)
        return in;
    return ahead->rows[ahead->row + ahead->distance].frame + FRAME_HEADER + ahead->checked;
}

/* After that kernel has taken `bytes`: checks about as many. */
void lookahead_step(struct lookahead *ahead, size_t bytes);
