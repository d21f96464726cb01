#include "net/inbox.h"

#include <assert.h>

#include "base/macro.h"

#define READ_BEFORE_PAYLOADS (4 * KiB) /* what is read past a frame has to be copied to its place */

void inbox_deinit(struct inbox *inbox)
{
    buffer_deinit(&inbox->bytes);
    buffer_deinit(&inbox->payloads);
}

static size_t frame_size_at(const struct inbox *inbox, size_t at)
{
    if (inbox->bytes.size - at < MESSAGE_HEADER)
        return 0;
    return message_frame_size(inbox->bytes.data + at);
}

size_t inbox_next_size(const struct inbox *inbox)
{
    return frame_size_at(inbox, inbox->taken);
}

const uint8_t *inbox_take(struct inbox *inbox)
{
    if (inbox->taken == inbox->whole)
        return NULL;
    const uint8_t *frame = inbox->bytes.data + inbox->taken;
    inbox->taken += message_frame_size(frame);
    assert(inbox->taken <= inbox->whole);
    return frame;
}

static void cut_out(struct buffer *bytes, size_t at, size_t size)
{
    if (size == 0)
        return;
    memmove(bytes->data + at, bytes->data + at + size, bytes->size - at - size);
    bytes->size -= size;
}

void inbox_compact(struct inbox *inbox)
{
    cut_out(&inbox->bytes, 0, inbox->taken);
    inbox->whole -= inbox->taken;
    inbox->taken = 0;
}

/* The first of the held frame's payloads that lacks bytes, or NULL. */
static struct payload *unfilled_payload(struct inbox *inbox)
{
    struct payload *payloads = (struct payload *)inbox->payloads.data;
    for (; inbox->next_payload < inbox->payloads.size / sizeof *payloads; inbox->next_payload++) {
        if (payloads[inbox->next_payload].size)
            return &payloads[inbox->next_payload];
    }
    return NULL;
}

static void payload_advance(struct payload *payload, size_t size)
{
    payload->data += size;
    payload->size -= size;
}

/* Moves the bytes that were read along with the held frame to its payloads. */
static void place_early_bytes(struct inbox *inbox)
{
    size_t start = inbox->whole + inbox->held;
    size_t at = start;
    while (at < inbox->bytes.size && unfilled_payload(inbox)) {
        struct payload *payload = unfilled_payload(inbox);
        size_t size = MIN(payload->size, inbox->bytes.size - at);
        memcpy(payload->data, inbox->bytes.data + at, size);
        payload_advance(payload, size);
        at += size;
    }
    cut_out(&inbox->bytes, start, at - start);
}

/* Holds a frame that has come. Says whether reading may go on past it. */
static bool hold(struct inbox *inbox, size_t size)
{
    struct message message;
    inbox->held = size;
    inbox->payloads.size = 0;
    inbox->next_payload = 0;
    if (!inbox->find_payloads)
        return true;
    if (!message_parse(&message, inbox->bytes.data + inbox->whole, size))
        return false;
    enum payload_verdict verdict = inbox->find_payloads(inbox->context, &message, &inbox->payloads);
    message_deinit(&message);
    if (verdict == PAYLOADS_REFUSED) {
        inbox->held = 0;
        inbox->payloads.size = 0;
        inbox->has_refused = true;
    }
    place_early_bytes(inbox);
    return verdict == PAYLOADS_FOUND;
}

/* Moves `whole` past what has come. Says whether reading may go on. */
static bool find_whole_frames(struct inbox *inbox)
{
    bool may_go_on = true;
    while (!unfilled_payload(inbox)) {
        inbox->whole += inbox->held;
        inbox->held = 0;
        size_t size = frame_size_at(inbox, inbox->whole);
        if (!may_go_on || size == 0 || size > inbox->bytes.size - inbox->whole)
            break;
        may_go_on = hold(inbox, size);
    }
    return may_go_on;
}

/* Returns a count, 0 for want of room, or what the transport said. */
static ssize_t read_some(struct inbox *inbox, struct transport *transport, size_t *wanted)
{
    struct payload *payload = unfilled_payload(inbox);
    if (payload) {
        *wanted = payload->size;
        ssize_t got = transport_read(transport, payload->data, payload->size);
        if (got > 0)
            payload_advance(payload, (size_t)got);
        return got;
    }
    struct buffer *bytes = &inbox->bytes;
    *wanted = bytes->capacity - bytes->size;
    if (inbox->find_payloads)
        *wanted = MIN(*wanted, READ_BEFORE_PAYLOADS);
    if (*wanted == 0)
        return 0;
    ssize_t got = transport_read(transport, bytes->data + bytes->size, *wanted);
    if (got > 0)
        bytes->size += (size_t)got;
    return got;
}

ssize_t inbox_receive(struct inbox *inbox, struct transport *transport, size_t most, uint64_t *received)
{
    size_t moved = 0;
    bool is_socket_empty = false;
    while (find_whole_frames(inbox) && moved < most) {
        if (is_socket_empty)
            return TRANSPORT_WAIT;
        size_t wanted;
        ssize_t got = read_some(inbox, transport, &wanted);
        if (got <= 0)
            return got;
        moved += (size_t)got;
        *received += (size_t)got;
        is_socket_empty = !transport->tls && (size_t)got < wanted; /* which spares a system call */
    }
    return 0;
}
