#include "net/outbox.h"

#include <assert.h>
#include <unistd.h>

#include "base/macro.h"

#define LARGEST_KEPT (64 * KiB)

static void release_payload(struct attachment *attachment)
{
    void *owner = attachment->owner;
    attachment->owner = NULL;
    if (owner)
        attachment->release(owner);
}

void outbox_release_sent(struct outbox *outbox)
{
    struct attachment *all = (struct attachment *)outbox->attachments.data;
    while (outbox->released < outbox->next_attachment)
        release_payload(&all[outbox->released++]);
}

void attachments_clear(struct buffer *attachments)
{
    struct attachment *all = (struct attachment *)attachments->data;
    for (size_t i = 0; i < attachments->size / sizeof *all; i++) {
        if (all[i].fd >= 0)
            close(all[i].fd);
        release_payload(&all[i]);
    }
    attachments->size = 0;
}

void outbox_deinit(struct outbox *outbox)
{
    attachments_clear(&outbox->attachments);
    buffer_deinit(&outbox->attachments);
    msgpack_sbuffer_destroy(&outbox->bytes);
    *outbox = (struct outbox){0};
}

static struct attachment *next_attachment(const struct outbox *outbox)
{
    struct attachment *all = (struct attachment *)outbox->attachments.data;
    if (outbox->next_attachment == outbox->attachments.size / sizeof *all)
        return NULL;
    return &all[outbox->next_attachment];
}

bool outbox_is_drained(const struct outbox *outbox)
{
    return outbox->sent == outbox->bytes.size && !next_attachment(outbox);
}

/* The two sides trade their memory, so that a steady flow allocates nothing. */
void outbox_refill(struct outbox *outbox, struct writer *writer, struct buffer *attachments)
{
    assert(outbox_is_drained(outbox));
    if (outbox->bytes.alloc > LARGEST_KEPT)
        outbox_deinit(outbox);
    attachments_clear(&outbox->attachments);
    msgpack_sbuffer_clear(&outbox->bytes);

    struct outbox empty = *outbox;
    *outbox = (struct outbox){.bytes = writer->bytes, .attachments = *attachments};
    writer->bytes = empty.bytes;
    writer->largest = 0;
    *attachments = empty.attachments;
}

static ssize_t send_payload(struct outbox *outbox, struct transport *transport, struct attachment *payload)
{
    ssize_t put = transport_write(transport, payload->data, payload->size, -1);
    if (put <= 0)
        return put;
    payload->data += put;
    payload->size -= (size_t)put;
    if (payload->size == 0)
        outbox->next_attachment++;
    return put;
}

/* A descriptor goes with one byte, so that it is never sent twice. */
static ssize_t send_descriptor(struct outbox *outbox, struct transport *transport, struct attachment *descriptor)
{
    assert(outbox->sent < outbox->bytes.size);
    ssize_t put = transport_write(transport, outbox->bytes.data + outbox->sent, 1, descriptor->fd);
    if (put <= 0)
        return put;
    close(descriptor->fd);
    descriptor->fd = -1;
    outbox->sent++;
    outbox->next_attachment++;
    return put;
}

static ssize_t send_some(struct outbox *outbox, struct transport *transport)
{
    struct attachment *attachment = next_attachment(outbox);
    if (attachment && attachment->at == outbox->sent) {
        if (attachment->fd >= 0)
            return send_descriptor(outbox, transport, attachment);
        return send_payload(outbox, transport, attachment);
    }
    size_t end = attachment ? attachment->at : outbox->bytes.size;
    ssize_t put = transport_write(transport, outbox->bytes.data + outbox->sent, end - outbox->sent, -1);
    if (put > 0)
        outbox->sent += (size_t)put;
    return put;
}

ssize_t outbox_send(struct outbox *outbox, struct transport *transport, size_t most)
{
    size_t moved = 0;
    while (!outbox_is_drained(outbox)) {
        if (moved >= most)
            return (ssize_t)moved;
        ssize_t put = send_some(outbox, transport);
        if (put < 0)
            return put;
        moved += (size_t)put;
        outbox->has_moved = true;
    }
    return transport_flush(transport);
}
