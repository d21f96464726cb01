/* A request that gets one answer, beside the batches. It outlasts connections: each new one is asked again.
 *
 * A daemon works on one at a time. So a question that replaces an unanswered one waits for that answer, and drops it.
 * One thread at a time. */
#pragma once

#include "client/batch.h"

enum question_state { QUESTION_NONE, QUESTION_UNSENT, QUESTION_SENT, QUESTION_ANSWERED };

/* All zeros is no question. */
struct question {
    enum question_state state;
    uint64_t number;
    bool is_daemon_busy; /* with this question or an earlier one */
    bool is_awaited;     /* the program is waiting for it, and not for a batch */

    const char *type;
    char *fields; /* of its message */
    size_t fields_size;
    uint16_t field_count;
    uint64_t rows; /* of the batch that answers it, or 0 if the answer is bytes */

    /* The answer is one of these. */
    tfrd_batch *batch;
    void *data;
    size_t size;
    tfrd_error failure;
};

/* Drops the question and its answer. */
void question_forget(struct question *question);

/* Makes it the question, unless it is that already. */
int question_ask(struct question *question, const char *type, const struct writer *fields, uint64_t rows,
                 tfrd_error *error);

/* Writes it, if it is due. */
void question_send(struct question *question, struct writer *output);

void question_note_disconnect(struct question *question);

/* Takes an "answer" message. Fails only if that is malformed. */
int question_take_answer(struct question *question, const struct message *message, struct catalog *catalog,
                         tfrd_error *error);
