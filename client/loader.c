/* The public loader: where in which epoch the program is, over a receiver of batches. */
#include <errno.h>
#include <inttypes.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/rank.h"
#include "client/receiver.h"
#include "proto/indices.h"

/* Where the program is. A pass is the run of `epochs` epochs that ends with TFRD_END. */
struct place {
    struct cursor cursor; /* of the next batch */
    bool has_handed;      /* a batch of the cursor's epoch, since it was set */
    uint64_t skipped;
};

struct tfrd_loader {
    struct receiver receiver;
    struct place place, previous; /* the second is from before the last batch, or equal to the first */
    bool is_in_pass;
    uint64_t end_epoch; /* of this pass, or else of the one that comes next */

    bool finds_rank;
    struct placement given, known;

    char *warning;
    int poll_fd, timer_fd; /* -1 until tfrd_fd is called */
};

static int check_usable(const tfrd_loader *loader, bool needs_open, tfrd_error *error)
{
    if (loader && loader->receiver.link.is_inherited)
        return error_set(error, TFRD_ERROR_USAGE,
                         "this loader was opened before a fork, and belongs to the parent process\n"
                         "  open another in the child");
    if (!loader || (needs_open && !loader->receiver.source.catalog))
        return error_set(error, TFRD_ERROR_USAGE, "the loader is not open");
    return TFRD_OK;
}

/* Makes tfrd_fd ready when the socket is, or when there is work that needs no socket. */
static void update_poll(tfrd_loader *loader)
{
    if (loader->poll_fd < 0 || loader->receiver.link.is_inherited)
        return;
    const struct link *link = &loader->receiver.link;
    struct epoll_event event = {EPOLLIN | (link_is_sending(link) ? EPOLLOUT : 0)};
    if (link->fd >= 0 && epoll_ctl(loader->poll_fd, EPOLL_CTL_MOD, link->fd, &event) != 0)
        epoll_ctl(loader->poll_fd, EPOLL_CTL_ADD, link->fd, &event);
    uint64_t due = receiver_due_us(&loader->receiver) + 1;
    struct itimerspec when = {.it_value = {(time_t)(due / 1000000), (long)(due % 1000000 * 1000)}};
    timerfd_settime(loader->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

int tfrd_fd(tfrd_loader *loader)
{
    if (loader->poll_fd >= 0)
        return loader->poll_fd;
    int poll_fd = epoll_create1(EPOLL_CLOEXEC), timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (poll_fd < 0 || timer_fd < 0 ||
        epoll_ctl(poll_fd, EPOLL_CTL_ADD, timer_fd, &(struct epoll_event){EPOLLIN}) != 0) {
        int number = errno;
        close(poll_fd);
        close(timer_fd);
        errno = number;
        return -1;
    }
    loader->poll_fd = poll_fd;
    loader->timer_fd = timer_fd;
    update_poll(loader);
    return poll_fd;
}

static uint64_t end_of_pass_from(const tfrd_loader *loader, uint64_t epoch)
{
    uint64_t epochs = loader->receiver.options.epochs;
    return epochs ? epoch + epochs : UINT64_MAX;
}

/* With rank="auto" it opens as a job of one, since a framework may not know its ranks yet. */
static int take_rank_options(tfrd_loader *loader, const tfrd_options *options, tfrd_error *error)
{
    struct options *values = &loader->receiver.options;
    loader->finds_rank = values->rank == OPTION_AUTO;
    if (!loader->finds_rank)
        return rank_assign(values, (struct placement){values->rank, values->world_size, values->nodes}, error);
    loader->given.world_size = options->has_world_size ? values->world_size : 0;
    loader->given.nodes = options->has_nodes ? values->nodes : 0;
    return rank_assign(values, (struct placement){0, values->replicas, 1}, error);
}

int tfrd_open_begin(tfrd_loader **result, const tfrd_options *options, tfrd_error *error)
{
    if (!options)
        return error_set(error, TFRD_ERROR_USAGE, "tfrd_open needs options, with a source");
    tfrd_loader *loader = calloc(1, sizeof *loader);
    if (!loader)
        return error_memory(error);
    loader->poll_fd = loader->timer_fd = -1;
    int code = receiver_init(&loader->receiver, options, error);
    if (!code)
        code = take_rank_options(loader, options, error);
    if (code) {
        tfrd_close(loader);
        return code;
    }
    loader->end_epoch = end_of_pass_from(loader, 0);
    *result = loader;
    return TFRD_OK;
}

int tfrd_open_wait(tfrd_loader *loader, int timeout_ms, tfrd_error *error)
{
    int code = check_usable(loader, false, error);
    if (code || loader->receiver.source.catalog)
        return code;
    code = receiver_wait(&loader->receiver, timeout_ms, error);
    update_poll(loader);
    return code;
}

int tfrd_open(tfrd_loader **result, const tfrd_options *options, tfrd_error *error)
{
    tfrd_loader *loader = NULL;
    int code = tfrd_open_begin(&loader, options, error);
    if (code || (code = tfrd_open_wait(loader, -1, error)))
        tfrd_close(loader);
    *result = code ? NULL : loader;
    return code;
}

void tfrd_close(tfrd_loader *loader)
{
    if (!loader)
        return;
    receiver_deinit(&loader->receiver);
    if (loader->poll_fd >= 0) {
        close(loader->poll_fd);
        close(loader->timer_fd);
    }
    free(loader->warning);
    free(loader);
}

static struct cursor upcoming(const tfrd_loader *loader)
{
    return loader->place.has_handed ? (struct cursor){loader->place.cursor.epoch + 1} : loader->place.cursor;
}

void tfrd_get_info_sized(const tfrd_loader *loader, tfrd_loader_info *info, size_t size)
{
    const struct receiver *receiver = &loader->receiver;
    const struct options *options = &receiver->options;
    struct share share = share_of(options, receiver->source.records);
    tfrd_loader_info whole = {
        .records = receiver->source.records,
        .steps = share_steps(&share),
        .skipped = receiver->source.skipped + loader->place.skipped,
        .next_epoch = upcoming(loader).epoch,
        .outputs = receiver->source.catalog ? receiver->source.catalog->count : 0,
        .batch_size = options->batch_size,
        .rank = options->rank,
        .world_size = options->world_size,
        .nodes = options->nodes,
        .scanned = receiver->scanned,
        .to_scan = receiver->to_scan,
    };
    copy_to_program(info, size, &whole, sizeof whole);
}

int tfrd_get_output_sized(const tfrd_loader *loader, size_t index, tfrd_tensor *tensor, tfrd_error *error, size_t size)
{
    int code = check_usable(loader, true, error);
    if (code)
        return code;
    const struct catalog *catalog = loader->receiver.source.catalog;
    if (index >= catalog->count)
        return error_set(error, TFRD_ERROR_USAGE, "the loader has %zu outputs, and so no number %zu", catalog->count,
                         index);
    tfrd_tensor whole;
    catalog_describe(catalog, index, &whole);
    copy_to_program(tensor, size, &whole, sizeof whole);
    return TFRD_OK;
}

const char *tfrd_take_warning(tfrd_loader *loader)
{
    free(loader->warning);
    loader->warning = receiver_take_warning(&loader->receiver);
    return loader->warning;
}

/* A mix that is read without end has no last steps: every step is full, and may span two epochs. */
static bool spans_epochs(const tfrd_loader *loader)
{
    return loader->receiver.source.mix && loader->receiver.options.epochs == 0;
}

static int place_rank(tfrd_loader *loader, tfrd_error *error)
{
    if (!loader->finds_rank)
        return TFRD_OK;
    struct placement found;
    struct options *now = &loader->receiver.options, next = *now;
    int code = rank_find(&found, loader->known, loader->given, error);
    if (!code)
        code = rank_assign(&next, found, error);
    if (code || (next.rank == now->rank && next.world_size == now->world_size && next.nodes == now->nodes))
        return code;
    struct share share = share_of(&next, loader->receiver.source.records);
    code = spans_epochs(loader) ? TFRD_OK : share_check(&share, error);
    if (code)
        return code;
    receiver_stop(&loader->receiver);
    *now = next;
    return TFRD_OK;
}

int tfrd_find_rank(tfrd_loader *loader, uint64_t rank, uint64_t world_size, tfrd_error *error)
{
    int code = check_usable(loader, true, error);
    if (!code && world_size > 1 << 24)
        code = error_set(error, TFRD_ERROR_USAGE, "a world_size of %" PRIu64 " is too large", world_size);
    if (code)
        return code;
    loader->known = (struct placement){rank, world_size};
    return place_rank(loader, error);
}

/* A loaded position can leave too few records for a step, when the last batch is dropped. */
static struct cursor with_a_step(const tfrd_loader *loader, struct cursor cursor)
{
    struct share share = share_of(&loader->receiver.options, loader->receiver.source.records);
    if (spans_epochs(loader) || share_step(&share, cursor.position).taken)
        return cursor;
    return (struct cursor){cursor.epoch + 1};
}

static int begin_pass(tfrd_loader *loader, tfrd_error *error)
{
    int code = place_rank(loader, error);
    if (code)
        return code;
    loader->place.cursor = with_a_step(loader, loader->place.cursor);
    loader->is_in_pass = true;
    return TFRD_OK;
}

static int wait_at(tfrd_loader *loader, struct cursor cursor, int timeout_ms, tfrd_error *error)
{
    receiver_seek(&loader->receiver, cursor);
    int code = receiver_wait(&loader->receiver, timeout_ms, error);
    update_poll(loader);
    return code;
}

int tfrd_next(tfrd_loader *loader, tfrd_batch **batch, int timeout_ms, tfrd_error *error)
{
    *batch = NULL;
    int code = check_usable(loader, true, error);
    if (code || (!loader->is_in_pass && (code = begin_pass(loader, error))))
        return code;
    if (loader->place.cursor.epoch >= loader->end_epoch) {
        loader->is_in_pass = false;
        loader->end_epoch = end_of_pass_from(loader, loader->place.cursor.epoch);
        loader->previous = loader->place;
        return TFRD_END;
    }
    if ((code = wait_at(loader, loader->place.cursor, timeout_ms, error)))
        return code;
    if (!(*batch = receiver_take(&loader->receiver)))
        return error_memory(error);
    loader->previous = loader->place;
    loader->place.cursor = loader->receiver.report.cursor;
    loader->place.has_handed = loader->place.cursor.position > 0;
    loader->place.skipped += (*batch)->skipped;
    return TFRD_OK;
}

int tfrd_next_with_info_sized(tfrd_loader *loader, tfrd_batch **batch, tfrd_batch_info *info, int timeout_ms,
                              tfrd_error *error, size_t size)
{
    int code = tfrd_next(loader, batch, timeout_ms, error);
    if (!code)
        tfrd_batch_get_info_sized(*batch, info, size);
    return code;
}

void tfrd_put_back(tfrd_loader *loader)
{
    loader->place = loader->previous;
}

int tfrd_peek(tfrd_loader *loader, int new_pass, tfrd_batch **batch, int timeout_ms, tfrd_error *error)
{
    *batch = NULL;
    int code = check_usable(loader, true, error);
    if (code || ((new_pass || !loader->is_in_pass) && (code = place_rank(loader, error))) ||
        (code = wait_at(loader, with_a_step(loader, new_pass ? upcoming(loader) : loader->place.cursor), timeout_ms,
                        error)))
        return code;
    return (*batch = batch_copy(loader->receiver.run.first)) ? TFRD_OK : error_memory(error);
}

/* Takes the fields. */
static int ask(tfrd_loader *loader, const char *type, struct writer *fields, int part, uint64_t rows, int timeout_ms,
               tfrd_error *error)
{
    struct receiver *receiver = &loader->receiver;
    if (part >= 0)
        writer_put_number(fields, "part", (uint64_t)part);
    int code = question_ask(&receiver->question, type, fields, rows, error);
    writer_deinit(fields);
    if (code)
        return code;
    if (!(receiver->abilities & ABILITY_BIT(ABILITY_GET)))
        return error_set(error, TFRD_ERROR_USAGE,
                         "the daemon, tfrd %s, cannot get records by their @index\n  upgrade it to tfrd %s",
                         receiver->build, TFRD_BUILD_VERSION);
    code = receiver_wait_for_answer(receiver, timeout_ms, error);
    update_poll(loader);
    return code;
}

int tfrd_get(tfrd_loader *loader, const int64_t *indices, size_t count, uint64_t epoch, int part, tfrd_batch **batch,
             int timeout_ms, tfrd_error *error)
{
    *batch = NULL;
    int code = check_usable(loader, true, error);
    if (code)
        return code;
    if (!indices || count == 0 || count > MAX_GET_ROWS)
        return error_set(error, TFRD_ERROR_USAGE, "get takes at least one index and at most %d, not %zu", MAX_GET_ROWS,
                         count);
    struct writer fields;
    writer_init(&fields);
    writer_put_bytes(&fields, "indices", indices, count * sizeof *indices);
    writer_put_number(&fields, "epoch", epoch);
    writer_put_number(&fields, "seed", loader->receiver.options.seed);
    code = ask(loader, "get", &fields, part, count, timeout_ms, error);
    if (code)
        return code;
    struct question *question = &loader->receiver.question;
    *batch = question->batch;
    (*batch)->info.epoch = epoch;
    question->batch = NULL;
    question_forget(question);
    return TFRD_OK;
}

int tfrd_list_chosen(tfrd_loader *loader, int part, uint64_t first, int64_t *indices, size_t *count, int timeout_ms,
                     tfrd_error *error)
{
    int code = check_usable(loader, true, error);
    if (code)
        return code;
    struct writer fields;
    writer_init(&fields);
    writer_put_number(&fields, "first", first);
    writer_put_number(&fields, "count", *count);
    code = ask(loader, "chosen", &fields, part, 0, timeout_ms, error);
    if (code)
        return code;
    struct question *question = &loader->receiver.question;
    *count = MIN(*count, question->size / sizeof *indices);
    if (*count)
        memcpy(indices, question->data, *count * sizeof *indices);
    question_forget(question);
    return TFRD_OK;
}

static void move_to(tfrd_loader *loader, struct cursor cursor)
{
    loader->place.cursor = cursor;
    loader->place.has_handed = false;
    loader->previous = loader->place;
    loader->is_in_pass = false;
    receiver_end_wait(&loader->receiver);
    update_poll(loader);
}

void tfrd_new_pass(tfrd_loader *loader)
{
    if (loader->is_in_pass)
        loader->end_epoch = end_of_pass_from(loader, upcoming(loader).epoch);
    move_to(loader, upcoming(loader));
}

int tfrd_set_epoch(tfrd_loader *loader, uint64_t epoch, tfrd_error *error)
{
    int code = check_usable(loader, true, error);
    if (!code && epoch > INT64_MAX / 2)
        code = error_set(error, TFRD_ERROR_USAGE, "the epoch %" PRIu64 " is too large", epoch);
    if (code)
        return code;
    if (epoch == upcoming(loader).epoch) {
        tfrd_new_pass(loader);
    } else {
        loader->end_epoch = end_of_pass_from(loader, epoch);
        move_to(loader, (struct cursor){epoch});
    }
    return TFRD_OK;
}

/* Only a pass that has finished some of its epochs ends sooner than a new one would, so only then is there more to
 * save. */
static void save_pass(const tfrd_loader *loader, struct state *state)
{
    uint64_t epoch = loader->place.cursor.epoch;
    if (epoch < loader->end_epoch && loader->end_epoch < end_of_pass_from(loader, epoch)) {
        state->epochs = loader->receiver.options.epochs;
        state->end_epoch = loader->end_epoch;
    }
}

/* A program that resumes with another `epochs` has counted what is left by itself. */
static uint64_t end_to_resume(const tfrd_loader *loader, const struct state *state)
{
    uint64_t whole_pass_end = end_of_pass_from(loader, state->cursor.epoch);
    if (state->epochs == loader->receiver.options.epochs && state->end_epoch > state->cursor.epoch)
        return MIN(state->end_epoch, whole_pass_end);
    return whole_pass_end;
}

size_t tfrd_state_size(const tfrd_loader *loader)
{
    return state_size(loader ? loader->receiver.source.mix : NULL);
}

int tfrd_save_state(const tfrd_loader *loader, char *text, size_t size, tfrd_error *error)
{
    if (!loader || !loader->receiver.source.catalog)
        return error_set(error, TFRD_ERROR_USAGE, "the loader is not open");
    const struct receiver *receiver = &loader->receiver;
    struct state state = {receiver->source.fingerprint, receiver->source.records, loader->place.cursor,
                          receiver->options.shuffle,    receiver->options.seed,   receiver->options.shuffle_buffer};
    save_pass(loader, &state);
    state.mix = receiver->source.mix;
    return state_format(&state, text, size, error);
}

/* The parts of a mix may change, and the daemon compares them one by one. */
static int check_data(const struct opened_source *source, const struct state *state, tfrd_error *error)
{
    if (!state->mix != !source->mix)
        return error_set(error, TFRD_ERROR_USAGE,
                         "the state was saved by %s, and this loader is %s\n"
                         "  open the same kind of loader, or start a fresh epoch with set_epoch",
                         state->mix ? "a mix" : "a loader of one source", state->mix ? "none" : "a mix");
    if (state->mix || (state->fingerprint == source->fingerprint && state->records == source->records))
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE,
                     "the state was saved on other data: %" PRIu64 " records with the fingerprint %016" PRIx64
                     ", where this source has %" PRIu64 " with %016" PRIx64 "\n"
                     "  open the same shards in the same order and with the same choice of records, or start a fresh "
                     "epoch with set_epoch",
                     state->records, state->fingerprint, source->records, source->fingerprint);
}

/* Whether the state may need what the open did not promise. */
static bool needs_check(const struct receiver *receiver, const struct state *state)
{
    const struct options *now = &receiver->options;
    bool has_same_windows = state->shuffle == now->shuffle && state->cursor.lanes <= 1 &&
                            state->shuffle_buffer.amount == now->shuffle_buffer.amount &&
                            state->shuffle_buffer.is_records == now->shuffle_buffer.is_records;
    return state->mix || (!has_same_windows && receiver->abilities & ABILITY_BIT(ABILITY_CHECK));
}

static void set_order(struct options *options, const struct state *state)
{
    options->shuffle = state->shuffle;
    options->seed = state->seed;
    options->shuffle_buffer = state->shuffle_buffer;
}

int tfrd_load_state(tfrd_loader *loader, const char *text, tfrd_error *error)
{
    struct state state;
    int code = check_usable(loader, true, error);
    if (!code)
        code = state_parse(&state, text ? text : "", error);
    if (code)
        return code;
    struct receiver *receiver = &loader->receiver;
    struct options *options = &receiver->options;
    code = check_data(&receiver->source, &state, error);
    if (code) {
        free(state.mix);
        return code;
    }

    struct state before = {
        .shuffle = options->shuffle, .seed = options->seed, .shuffle_buffer = options->shuffle_buffer};
    bool is_checked = needs_check(receiver, &state);
    receiver_stop(receiver);
    set_order(options, &state);
    if (is_checked)
        code = receiver_check(receiver, &state.cursor, state.mix, !loader->finds_rank, error);
    if (code) {
        set_order(options, &before);
        update_poll(loader);
        return code;
    }
    loader->end_epoch = end_to_resume(loader, &state);
    move_to(loader, state.cursor);
    return TFRD_OK;
}
