/* Frames as they come from a transport. A frame may be followed by payloads, which are read straight to their places,
 * and it is whole only once they have all come. Its connection lends it to one thread at a time. */
#pragma once

#include "base/buffer.h"
#include "net/transport.h"
#include "proto/message.h"

/* Where some bytes that follow a frame belong. */
struct payload {
    uint8_t *data;
    size_t size;
};

enum payload_verdict {
    PAYLOADS_FOUND,
    PAYLOADS_PAUSE,   /* it has none, and must be acted on before any more is read */
    PAYLOADS_REFUSED, /* they have no place, so nothing more can be read */
};

/* Appends a `struct payload` for each that follows the message. It runs on the thread that reads. */
typedef enum payload_verdict payload_finder(void *context, const struct message *message, struct buffer *payloads);

/* All zeros is empty. In `bytes` lie the frames that were taken, the whole ones, the held one, and then a part of one.
 */
struct inbox {
    payload_finder *find_payloads; /* NULL if no frame has any */
    void *context;

    struct buffer bytes;
    size_t taken, whole;
    size_t held; /* the size of a frame whose payloads are coming, or 0 */
    struct buffer payloads;
    size_t next_payload;
    bool has_refused; /* the frame after the whole ones */
};

void inbox_deinit(struct inbox *inbox);

/* Reads about `most` bytes, and never allocates for frames: the owner reserves room in `bytes`. Returns what the
 * transport said, or 0 if it stopped first and there may be more to do. Adds the count to `received`. */
ssize_t inbox_receive(struct inbox *inbox, struct transport *transport, size_t most, uint64_t *received);

/* The size that the next frame to be taken claims, or 0 if its header has not come. */
size_t inbox_next_size(const struct inbox *inbox);

/* The next whole frame, which lasts until inbox_compact; or NULL. */
const uint8_t *inbox_take(struct inbox *inbox);

/* Drops the frames that were taken. */
void inbox_compact(struct inbox *inbox);
