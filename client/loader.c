#include "client/loader.h"

#include <inttypes.h>

int loader_check_usable(const tfrd_loader *loader, bool needs_open, tfrd_error *error)
{
    if (loader && loader->dialogue.link.is_inherited)
        return error_set(error, TFRD_ERROR_USAGE,
                         "this loader was opened before a fork, and belongs to the parent process\n"
                         "  open another in the child");
    if (!loader || (needs_open && !loader->dialogue.source.catalog))
        return error_set(error, TFRD_ERROR_USAGE, "the loader is not open");
    return TFRD_OK;
}

void loader_update_poll(tfrd_loader *loader)
{
    if (loader->poller.fd >= 0 && !loader->dialogue.link.is_inherited)
        poller_watch(&loader->poller, &loader->dialogue.link, receiver_due_us(&loader->receiver));
}

int tfrd_fd(tfrd_loader *loader)
{
    if (loader->poller.fd < 0 && poller_start(&loader->poller))
        loader_update_poll(loader);
    return loader->poller.fd;
}

uint64_t loader_end_of_pass_from(const tfrd_loader *loader, uint64_t epoch)
{
    uint64_t epochs = loader->dialogue.options.epochs;
    return epochs ? epoch + epochs : UINT64_MAX;
}

/* ---- Opening and closing ---- */

/* With rank="auto" it opens as a job of one, since a framework may not know its ranks yet. */
static int take_rank_options(tfrd_loader *loader, const tfrd_options *options, tfrd_error *error)
{
    struct options *values = &loader->dialogue.options;
    loader->finds_rank = values->rank == OPTION_AUTO;
    if (!loader->finds_rank)
        return rank_assign(values, (struct placement){values->rank, values->world_size, values->nodes}, error);
    loader->given.world_size = options->has_world_size ? values->world_size : 0;
    loader->given.nodes = options->has_nodes ? values->nodes : 0;
    return rank_assign(values, (struct placement){0, values->replicas, 1}, error);
}

static const char *address_of(const tfrd_options *options)
{
    const char *from_environment = secure_getenv("TFRD_ADDRESS");
    return !options->values.address[0] && from_environment ? from_environment : options->values.address;
}

int tfrd_open_begin(tfrd_loader **result, const tfrd_options *options, tfrd_error *error)
{
    if (!options)
        return error_set(error, TFRD_ERROR_USAGE, "tfrd_open needs options, with a source");
    tfrd_loader *loader = calloc(1, sizeof *loader);
    if (!loader)
        return error_memory(error);
    poller_init(&loader->poller);
    char room[PATH_MAX];
    const char *address = address_of(options);
    int code = dialogue_init(&loader->dialogue, options, address, error);
    if (!code)
        code = receiver_init(&loader->receiver, &loader->dialogue, address, request_folder(options, room), error);
    if (!code)
        code = take_rank_options(loader, options, error);
    if (code) {
        tfrd_close(loader);
        return code;
    }
    loader->end_epoch = loader_end_of_pass_from(loader, 0);
    *result = loader;
    return TFRD_OK;
}

int tfrd_open_wait(tfrd_loader *loader, int timeout_ms, tfrd_error *error)
{
    int code = loader_check_usable(loader, false, error);
    if (code || loader->dialogue.source.catalog)
        return code;
    code = receiver_wait(&loader->receiver, timeout_ms, error);
    loader_update_poll(loader);
    return code;
}

int tfrd_open(tfrd_loader **result, const tfrd_options *options, tfrd_error *error)
{
    tfrd_loader *loader = NULL;
    int code = tfrd_open_begin(&loader, options, error);
    if (!code)
        code = tfrd_open_wait(loader, -1, error);
    if (code)
        tfrd_close(loader);
    *result = code ? NULL : loader;
    return code;
}

void tfrd_close(tfrd_loader *loader)
{
    if (!loader)
        return;
    dialogue_deinit(&loader->dialogue);
    poller_deinit(&loader->poller);
    free(loader->warning);
    free(loader);
}

/* ---- What it has ---- */

static struct cursor upcoming(const tfrd_loader *loader)
{
    return loader->place.has_handed ? (struct cursor){loader->place.cursor.epoch + 1} : loader->place.cursor;
}

void tfrd_get_info_sized(const tfrd_loader *loader, tfrd_loader_info *info, size_t size)
{
    const struct dialogue *dialogue = &loader->dialogue;
    const struct options *options = &dialogue->options;
    struct share share = share_of(options, dialogue->source.records);
    tfrd_loader_info whole = {
        .records = dialogue->source.records,
        .steps = share_steps(&share),
        .skipped = dialogue->source.skipped + loader->place.skipped,
        .next_epoch = upcoming(loader).epoch,
        .outputs = dialogue->source.catalog ? dialogue->source.catalog->count : 0,
        .batch_size = options->batch_size,
        .rank = options->rank,
        .world_size = options->world_size,
        .nodes = options->nodes,
        .scanned = dialogue->scanned,
        .to_scan = dialogue->to_scan,
    };
    copy_to_program(info, size, &whole, sizeof whole);
}

int tfrd_get_output_sized(const tfrd_loader *loader, size_t index, tfrd_tensor *tensor, tfrd_error *error, size_t size)
{
    int code = loader_check_usable(loader, true, error);
    if (code)
        return code;
    const struct catalog *catalog = loader->dialogue.source.catalog;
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
    loader->warning = dialogue_take_warning(&loader->dialogue);
    return loader->warning;
}

/* ---- Passes and batches ---- */

/* A mix that is read without end has no last steps: every step is full, and may span two epochs. */
static bool spans_epochs(const tfrd_loader *loader)
{
    return loader->dialogue.source.mix && loader->dialogue.options.epochs == 0;
}

static int place_rank(tfrd_loader *loader, tfrd_error *error)
{
    if (!loader->finds_rank)
        return TFRD_OK;
    struct placement found;
    struct options *now = &loader->dialogue.options, next = *now;
    int code = rank_find(&found, loader->known, loader->given, error);
    if (!code)
        code = rank_assign(&next, found, error);
    if (code || (next.rank == now->rank && next.world_size == now->world_size && next.nodes == now->nodes))
        return code;
    struct share share = share_of(&next, loader->dialogue.source.records);
    code = spans_epochs(loader) ? TFRD_OK : share_check(&share, error);
    if (code)
        return code;
    receiver_stop(&loader->receiver);
    *now = next;
    return TFRD_OK;
}

int tfrd_find_rank(tfrd_loader *loader, uint64_t rank, uint64_t world_size, tfrd_error *error)
{
    int code = loader_check_usable(loader, true, error);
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
    struct share share = share_of(&loader->dialogue.options, loader->dialogue.source.records);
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
    loader->dialogue.end_epoch = loader->end_epoch;
    receiver_seek(&loader->receiver, cursor);
    int code = receiver_wait(&loader->receiver, timeout_ms, error);
    loader_update_poll(loader);
    return code;
}

int tfrd_next(tfrd_loader *loader, tfrd_batch **batch, int timeout_ms, tfrd_error *error)
{
    *batch = NULL;
    int code = loader_check_usable(loader, true, error);
    if (!code && !loader->is_in_pass)
        code = begin_pass(loader, error);
    if (code)
        return code;
    if (loader->place.cursor.epoch >= loader->end_epoch) {
        loader->is_in_pass = false;
        loader->end_epoch = loader_end_of_pass_from(loader, loader->place.cursor.epoch);
        loader->previous = loader->place;
        return TFRD_END;
    }
    code = wait_at(loader, loader->place.cursor, timeout_ms, error);
    if (code)
        return code;
    *batch = dialogue_take_batch(&loader->dialogue);
    if (!*batch)
        return error_memory(error);
    loader->previous = loader->place;
    loader->place.cursor = loader->dialogue.report.cursor;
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
    int code = loader_check_usable(loader, true, error);
    if (!code && (new_pass || !loader->is_in_pass))
        code = place_rank(loader, error);
    if (code)
        return code;
    struct cursor cursor = new_pass ? upcoming(loader) : loader->place.cursor;
    code = wait_at(loader, with_a_step(loader, cursor), timeout_ms, error);
    if (code)
        return code;
    *batch = batch_copy(loader->dialogue.run.first);
    return *batch ? TFRD_OK : error_memory(error);
}

void loader_move_to(tfrd_loader *loader, struct cursor cursor)
{
    loader->place.cursor = cursor;
    loader->place.has_handed = false;
    loader->previous = loader->place;
    loader->is_in_pass = false;
    receiver_end_wait(&loader->receiver);
    loader_update_poll(loader);
}

void tfrd_new_pass(tfrd_loader *loader)
{
    if (loader->is_in_pass)
        loader->end_epoch = loader_end_of_pass_from(loader, upcoming(loader).epoch);
    loader_move_to(loader, upcoming(loader));
}

int tfrd_set_epoch(tfrd_loader *loader, uint64_t epoch, tfrd_error *error)
{
    int code = loader_check_usable(loader, true, error);
    if (!code && epoch > INT64_MAX / 2)
        code = error_set(error, TFRD_ERROR_USAGE, "the epoch %" PRIu64 " is too large", epoch);
    if (code)
        return code;
    if (epoch == upcoming(loader).epoch) {
        tfrd_new_pass(loader);
    } else {
        loader->end_epoch = loader_end_of_pass_from(loader, epoch);
        loader_move_to(loader, (struct cursor){epoch});
    }
    return TFRD_OK;
}
