/* The questions that a loader can ask beside its batches: records by their @index, and which are chosen. */
#include <sys/param.h>

#include "client/loader.h"
#include "proto/indices.h"

/* Takes the fields. */
static int ask(tfrd_loader *loader, const char *type, struct writer *fields, int part, uint64_t rows, int timeout_ms,
               tfrd_error *error)
{
    struct dialogue *dialogue = &loader->dialogue;
    if (part >= 0)
        writer_put_number(fields, "part", (uint64_t)part);
    int code = question_ask(&dialogue->question, type, fields, rows, error);
    writer_deinit(fields);
    if (code)
        return code;
    if (!(dialogue->abilities & ABILITY_BIT(ABILITY_GET)))
        return error_set(error, TFRD_ERROR_USAGE,
                         "the daemon, tfrd %s, cannot get records by their @index\n  upgrade it to tfrd %s",
                         dialogue->build, TFRD_BUILD_VERSION);
    code = receiver_wait_for_answer(&loader->receiver, timeout_ms, error);
    loader_update_poll(loader);
    return code;
}

int tfrd_get(tfrd_loader *loader, const int64_t *indices, size_t count, uint64_t epoch, int part, tfrd_batch **batch,
             int timeout_ms, tfrd_error *error)
{
    *batch = NULL;
    int code = loader_check_usable(loader, true, error);
    if (code)
        return code;
    if (!indices || count == 0 || count > MAX_GET_ROWS)
        return error_set(error, TFRD_ERROR_USAGE, "get takes at least one index and at most %d, not %zu", MAX_GET_ROWS,
                         count);
    struct writer fields;
    writer_init(&fields);
    writer_put_bytes(&fields, "indices", indices, count * sizeof *indices);
    writer_put_number(&fields, "epoch", epoch);
    writer_put_number(&fields, "seed", loader->dialogue.options.seed);
    code = ask(loader, "get", &fields, part, count, timeout_ms, error);
    if (code)
        return code;
    struct question *question = &loader->dialogue.question;
    *batch = question->batch;
    (*batch)->info.epoch = epoch;
    question->batch = NULL;
    question_forget(question);
    return TFRD_OK;
}

int tfrd_list_chosen(tfrd_loader *loader, int part, uint64_t first, int64_t *indices, size_t *count, int timeout_ms,
                     tfrd_error *error)
{
    int code = loader_check_usable(loader, true, error);
    if (code)
        return code;
    struct writer fields;
    writer_init(&fields);
    writer_put_number(&fields, "first", first);
    writer_put_number(&fields, "count", *count);
    code = ask(loader, "chosen", &fields, part, 0, timeout_ms, error);
    if (code)
        return code;
    struct question *question = &loader->dialogue.question;
    *count = MIN(*count, question->size / sizeof *indices);
    if (*count)
        memcpy(indices, question->data, *count * sizeof *indices);
    question_forget(question);
    return TFRD_OK;
}
