#include "client/question.h"

void question_forget(struct question *question)
{
    tfrd_batch_release(question->batch);
    free(question->data);
    free(question->fields);
    question->batch = NULL;
    question->data = NULL;
    question->fields = NULL;
    question->failure.code = TFRD_OK;
    question->state = QUESTION_NONE;
}

int question_ask(struct question *question, const char *type, const struct writer *fields, uint64_t rows,
                 tfrd_error *error)
{
    const msgpack_sbuffer *bytes = &fields->bytes;
    if (fields->failed)
        return error_memory(error);
    if (question->state != QUESTION_NONE && strcmp(question->type, type) == 0 && question->fields_size == bytes->size &&
        memcmp(question->fields, bytes->data, bytes->size) == 0)
        return TFRD_OK;
    question_forget(question);
    question->fields = malloc(bytes->size);
    if (!question->fields)
        return error_memory(error);
    memcpy(question->fields, bytes->data, bytes->size);
    question->fields_size = bytes->size;
    question->field_count = fields->fields;
    question->type = type;
    question->rows = rows;
    question->number++;
    question->state = QUESTION_UNSENT;
    return TFRD_OK;
}

void question_send(struct question *question, struct writer *output)
{
    if (question->state != QUESTION_UNSENT || question->is_daemon_busy)
        return;
    writer_begin(output, question->type);
    writer_put_number(output, "number", question->number);
    writer_raw(output, question->fields, question->fields_size);
    output->fields += question->field_count;
    writer_end(output);
    question->state = QUESTION_SENT;
    question->is_daemon_busy = true;
}

void question_note_disconnect(struct question *question)
{
    question->is_daemon_busy = false;
    if (question->state == QUESTION_SENT)
        question->state = QUESTION_UNSENT;
}

int question_take_answer(struct question *question, const struct message *message, struct catalog *catalog,
                         tfrd_error *error)
{
    question->is_daemon_busy = false;
    if (question->state != QUESTION_SENT || message_number(message, "number", 0) != question->number)
        return TFRD_OK;
    const msgpack_object *data = message_field(message, "data", MSGPACK_OBJECT_BIN);
    if (!data) {
        message_error(message, &question->failure);
    } else if (question->rows) {
        question->batch = batch_from_answer(catalog, message, question->rows);
        if (!question->batch)
            return error_protocol(error, "a batch does not fit its answer");
    } else {
        question->size = data->via.bin.size;
        question->data = malloc(question->size + 1);
        if (!question->data)
            return error_memory(error);
        memcpy(question->data, data->via.bin.ptr, question->size);
    }
    question->state = QUESTION_ANSWERED;
    return TFRD_OK;
}
