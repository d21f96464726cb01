/* Saves a loader's place, and checks and loads a saved one. client/state.h has the text. */
#include <inttypes.h>
#include <sys/param.h>

#include "client/loader.h"

/* Only a pass that has finished some of its epochs ends sooner than a new one would, so only then is there more to
 * save. */
static void save_pass(const tfrd_loader *loader, struct state *state)
{
    uint64_t epoch = loader->place.cursor.epoch;
    if (epoch < loader->end_epoch && loader->end_epoch < loader_end_of_pass_from(loader, epoch)) {
        state->epochs = loader->dialogue.options.epochs;
        state->end_epoch = loader->end_epoch;
    }
}

/* A program that resumes with another `epochs` has counted what is left by itself. */
static uint64_t end_to_resume(const tfrd_loader *loader, const struct state *state)
{
    uint64_t whole_pass_end = loader_end_of_pass_from(loader, state->cursor.epoch);
    if (state->epochs == loader->dialogue.options.epochs && state->end_epoch > state->cursor.epoch)
        return MIN(state->end_epoch, whole_pass_end);
    return whole_pass_end;
}

size_t tfrd_state_size(const tfrd_loader *loader)
{
    return state_size(loader ? loader->dialogue.source.mix : NULL);
}

int tfrd_save_state(const tfrd_loader *loader, char *text, size_t size, tfrd_error *error)
{
    if (!loader || !loader->dialogue.source.catalog)
        return error_set(error, TFRD_ERROR_USAGE, "the loader is not open");
    const struct dialogue *dialogue = &loader->dialogue;
    struct state state = {dialogue->source.fingerprint, dialogue->source.records, loader->place.cursor,
                          dialogue->options.shuffle,    dialogue->options.seed,   dialogue->options.shuffle_buffer};
    save_pass(loader, &state);
    state.mix = dialogue->source.mix;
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
static bool needs_check(const struct dialogue *dialogue, const struct state *state)
{
    const struct options *now = &dialogue->options;
    bool has_same_windows = state->shuffle == now->shuffle && state->cursor.lanes <= 1 &&
                            state->shuffle_buffer.amount == now->shuffle_buffer.amount &&
                            state->shuffle_buffer.is_records == now->shuffle_buffer.is_records;
    return state->mix || (!has_same_windows && dialogue->abilities & ABILITY_BIT(ABILITY_CHECK));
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
    int code = loader_check_usable(loader, true, error);
    if (!code)
        code = state_parse(&state, text ? text : "", error);
    if (code)
        return code;
    struct dialogue *dialogue = &loader->dialogue;
    struct options *options = &dialogue->options;
    code = check_data(&dialogue->source, &state, error);
    if (code) {
        free(state.mix);
        return code;
    }

    struct state before = {
        .shuffle = options->shuffle, .seed = options->seed, .shuffle_buffer = options->shuffle_buffer};
    bool is_checked = needs_check(dialogue, &state);
    receiver_stop(&loader->receiver);
    set_order(options, &state);
    if (is_checked)
        code = receiver_check(&loader->receiver, &state.cursor, state.mix, !loader->finds_rank, error);
    if (code) {
        set_order(options, &before);
        loader_update_poll(loader);
        return code;
    }
    loader->end_epoch = end_to_resume(loader, &state);
    loader_move_to(loader, state.cursor);
    return TFRD_OK;
}
