#include "server/questions.h"

#include <stdio.h>
#include <stdlib.h>

#include "config/config.h"
#include "order/mix.h"

#define MOST_CHOSEN (64 * KiB)  /* in one answer */
#define MOST_COPIED (256 * KiB) /* a larger batch is sent from where it lies, and stays charged until it has gone */

static struct writer *begin_answer(struct questions *questions)
{
    struct writer *output = session_begin_message(questions->session, "answer");
    writer_put_number(output, "number", questions->number);
    return output;
}

static void answer_with_error(struct questions *questions, const tfrd_error *error)
{
    writer_put_error(begin_answer(questions), error);
    session_end_message(questions->session);
}

/* Says whether the answer is still wanted. If not, the questions may be gone. */
static bool end_work(struct questions *questions)
{
    bool is_closing = questions->state == QUESTIONS_CLOSING;
    questions->state = QUESTIONS_IDLE;
    if (is_closing) {
        questions_close(questions);
        questions->on_idle(questions);
    }
    return !is_closing;
}

static void end_get(void *context)
{
    struct questions *questions = context;
    fetcher_release(questions->fetcher);
    end_work(questions);
}

static struct writer *begin_batch(struct questions *questions, const struct fetched *fetched)
{
    const struct plan *plan = fetched->plan;
    struct writer *output = begin_answer(questions);
    writer_put_number(output, "skipped", fetched->skipped);
    writer_key(output, "offsets");
    msgpack_pack_array(&output->packer, plan->column_count);
    for (size_t i = 0; i < plan->column_count; i++)
        msgpack_pack_uint64(&output->packer, plan->columns[i].output.offset);
    writer_key(output, "extents");
    msgpack_pack_array(&output->packer, 2 * plan->extent_count);
    for (size_t i = 0; i < plan->extent_count; i++) {
        msgpack_pack_uint64(&output->packer, fetched->extents[i].offset);
        msgpack_pack_uint64(&output->packer, fetched->extents[i].count);
    }
    return output;
}

static void on_fetched(void *context, const struct fetched *fetched, const tfrd_error *error)
{
    struct questions *questions = context;
    if (questions->state == QUESTIONS_CLOSING) {
        end_get(questions);
    } else if (!fetched) {
        answer_with_error(questions, error);
        end_get(questions);
    } else if (fetched->data.size <= MOST_COPIED) {
        writer_put_bytes(begin_batch(questions, fetched), "data", fetched->data.data, fetched->data.size);
        session_end_message(questions->session);
        end_get(questions);
    } else {
        begin_batch(questions, fetched);
        session_end_message_with(questions->session, "data", fetched->data, questions, end_get);
    }
}

static int start_get(struct questions *questions, const struct message *message, const struct part *part,
                     tfrd_error *error)
{
    struct session *session = questions->session;
    const msgpack_object *indices = message_field(message, "indices", MSGPACK_OBJECT_BIN);
    size_t size = indices ? indices->via.bin.size : 0;
    if (size == 0 || size % sizeof(uint64_t) != 0 || size / sizeof(uint64_t) > MAX_GET_ROWS)
        return error_set(error, TFRD_ERROR_USAGE, "get takes from 1 to %d indices", MAX_GET_ROWS);
    if (!questions->fetcher)
        questions->fetcher = fetcher_new(questions->account, on_fetched, questions);
    if (!questions->fetcher)
        return error_memory(error);
    uint64_t limit = session->sessions->config->max_message_size;
    uint64_t layout_bytes = 9 * (part->plan->column_count + 2 * part->plan->extent_count) + 256;
    struct fetch_request request = {.dataset = part->dataset,
                                    .plan = part->plan,
                                    .part = (uint32_t)message_number(message, "part", 0),
                                    .seed = message_number(message, "seed", 0),
                                    .epoch = message_number(message, "epoch", 0),
                                    .indices = {(const uint8_t *)indices->via.bin.ptr, size},
                                    .most_bytes = limit - MIN(layout_bytes, limit),
                                    .patience_ms = questions->patience_ms};
    if (part->name) { /* a mix draws by its parts' cycles */
        request.repeat = mix_cycle_repeat(mix_part_seed(request.seed, part->name), request.epoch);
        request.epoch = 0;
    }
    return fetcher_start(questions->fetcher, &request, error);
}

static void run_listing(struct job *job)
{
    struct questions *questions = container_of(job, struct questions, job);
    dataset_list_chosen(questions->part->dataset, questions->part->rows, questions->first, questions->count,
                        questions->indices);
}

static void on_listed(struct job *job)
{
    struct questions *questions = container_of(job, struct questions, job);
    int64_t *indices = questions->indices;
    if (end_work(questions)) {
        writer_put_bytes(begin_answer(questions), "data", indices, questions->count * sizeof *indices);
        session_end_message(questions->session);
    }
    free(indices);
}

static int start_listing(struct questions *questions, const struct message *message, const struct part *part,
                         tfrd_error *error)
{
    uint64_t most = MIN(MOST_CHOSEN, questions->session->sessions->config->max_message_size / 2 / sizeof(int64_t));
    questions->part = part;
    questions->first = MIN(message_number(message, "first", 0), part->rows->count);
    questions->count = MIN(MIN(message_number(message, "count", 0), most), part->rows->count - questions->first);
    questions->indices = calloc(questions->count + 1, sizeof *questions->indices);
    if (!questions->indices)
        return error_memory(error);
    questions->job = (struct job){.run = run_listing, .done = on_listed};
    workers_submit(questions->account->accounts->memory->workers, WORK_FILL, &questions->job);
    return TFRD_OK;
}

static int start(struct questions *questions, const struct message *message, const struct parts *parts,
                 tfrd_error *error)
{
    uint64_t number = message_number(message, "part", parts->is_mix ? UINT64_MAX : 0);
    if (number >= parts->count && parts->is_mix)
        return error_set(error, TFRD_ERROR_USAGE,
                         "@index counts within each part of a mix\n  give part=, from 0 to %zu", parts->count - 1);
    if (number >= parts->count)
        return error_set(error, TFRD_ERROR_USAGE, "this loader is no mix\n  leave part= out");
    const struct part *part = &parts->all[number];
    if (part->rows->packing != PACKING_NONE)
        return error_set(error, TFRD_ERROR_USAGE,
                         "this loader packs, so a row is no one record\n  get records from a loader without pack");
    if (message_is(message, "get"))
        return start_get(questions, message, part, error);
    return start_listing(questions, message, part, error);
}

void questions_init(struct questions *questions, struct session *session, struct account *account,
                    void (*on_idle)(struct questions *questions))
{
    *questions = (struct questions){session, account, on_idle};
}

bool questions_close(struct questions *questions)
{
    if (questions->state == QUESTIONS_IDLE) {
        fetcher_free(questions->fetcher);
        questions->fetcher = NULL;
        return true;
    }
    questions->state = QUESTIONS_CLOSING;
    if (questions->fetcher)
        fetcher_cancel(questions->fetcher);
    return false;
}

bool message_is_question(const struct message *message)
{
    return message_is(message, "get") || message_is(message, "chosen");
}

int questions_take(struct questions *questions, const struct message *message, const struct parts *parts,
                   tfrd_error *error)
{
    if (questions->state != QUESTIONS_IDLE)
        return error_set(error, TFRD_ERROR_USAGE, "a question came before the last one was answered");
    tfrd_error refusal;
    questions->number = message_number(message, "number", 0);
    if (start(questions, message, parts, &refusal))
        answer_with_error(questions, &refusal);
    else
        questions->state = QUESTIONS_BUSY;
    return TFRD_OK;
}

enum stream_life questions_beat(struct questions *questions, uint64_t *progress, tfrd_error *stall)
{
    if (questions->state != QUESTIONS_BUSY)
        return STREAM_OWES_NOTHING;
    *progress += questions->number;
    return questions->fetcher && fetcher_beat(questions->fetcher, progress, stall) ? STREAM_STALLS : STREAM_WORKS;
}

void questions_describe_wait(const struct questions *questions, char *text, size_t size)
{
    if (questions->state != QUESTIONS_BUSY)
        return;
    if (!questions->fetcher || !fetcher_describe_wait(questions->fetcher, text, size))
        snprintf(text, size, "workers");
}
