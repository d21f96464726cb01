/* Makes the mix that a stream goes on with, from its parts and the one that a client has saved. It belongs to the loop.
 */
#pragma once

#include "base/bytes.h"
#include "stream/sequence.h"

/* What the client must be told. */
struct resumption {
    bool has_changed;   /* the weights, the parts or the epoch_size are others than were saved */
    char warning[1024]; /* or empty */
};

/* `saved` is empty for a mix that starts at its first row. The cursor is in the terms of the saved mix, and is put in
 * those of the new one. */
int resume_mix(struct mix **mix, const struct sequence *sequence, const struct options *options, struct bytes saved,
               struct cursor *cursor, struct resumption *resumption, tfrd_error *error);

/* What a loader saves until it has had a batch: a mix that is bound to no number of nodes. For the caller to free; NULL
 * for want of memory. */
char *format_unread_mix(const struct sequence *sequence, const struct options *options);
