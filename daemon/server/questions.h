/* The messages that a client sends to get one answer, beside its batches: "get" and "chosen". A question that fails
 * gets an answer that says why, and the session goes on. It belongs to the loop. */
#pragma once

#include "dataset/part.h"
#include "server/session.h"
#include "stream/fetcher.h"
#include "stream/stream.h"

struct questions {
    struct session *session;
    struct account *account;                      /* the stream's */
    void (*on_idle)(struct questions *questions); /* after questions_close, if that left them busy */
    enum { QUESTIONS_IDLE, QUESTIONS_BUSY, QUESTIONS_CLOSING } state;
    uint64_t number; /* of the one in hand */
    struct fetcher *fetcher;
    uint64_t patience_ms; /* of a get; the caller sets this */

    /* Of "chosen" */
    struct job job;
    const struct part *part;
    uint64_t first, count;
    int64_t *indices;
};

void questions_init(struct questions *questions, struct session *session, struct account *account,
                    void (*on_idle)(struct questions *questions));

/* Says whether they are idle. If not, `on_idle` follows. */
bool questions_close(struct questions *questions);

bool message_is_question(const struct message *message);

/* The parts must last while the questions are busy. A failure ends the session. */
int questions_take(struct questions *questions, const struct message *message, const struct parts *parts,
                   tfrd_error *error);

/* As stream_beat, but it adds to `progress`. */
enum stream_life questions_beat(struct questions *questions, uint64_t *progress, tfrd_error *stall);

/* Writes what a question waits for, if one is in hand. */
void questions_describe_wait(const struct questions *questions, char *text, size_t size);
