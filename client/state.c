#include "client/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/quantity.h"
#include "proto/share.h"

#define SPACES " \t\r\n"

/* The seed and the fingerprint are strings, because many JSON readers round numbers to 53 bits. */
int state_format(const struct state *state, char *text, size_t size, tfrd_error *error)
{
    char buffer[48];
    shuffle_buffer_format(state->shuffle_buffer, buffer);
    char end[48] = "";
    if (state->end_epoch)
        snprintf(end, sizeof end, ", \"end_epoch\": %" PRIu64, state->end_epoch);
    int length =
        snprintf(text, size,
                 "{\"version\": %d, \"epoch\": %" PRIu64 ", \"position\": %" PRIu64 ", \"lanes\": %" PRIu64
                 ", \"shuffle\": %s, \"seed\": \"%" PRIu64 "\", \"shuffle_buffer\": \"%s\", \"records\": %" PRIu64
                 ", \"fingerprint\": \"%016" PRIx64 "\"%s}",
                 ORDER_VERSION, state->cursor.epoch, state->cursor.position, state->cursor.lanes,
                 state->shuffle ? "true" : "false", state->seed, buffer, state->records, state->fingerprint, end);
    return (size_t)length < size ? TFRD_OK
                                 : error_set(error, TFRD_ERROR_USAGE, "a state needs room for TFRD_STATE_SIZE bytes");
}

/* Copies a field's value, without its quotes. */
static bool find_field(const char *text, const char *name, char value[48])
{
    char quoted[32];
    size_t length = (size_t)snprintf(quoted, sizeof quoted, "\"%s\"", name);
    const char *at = strstr(text, quoted);
    if (!at || *(at += length + strspn(at + length, SPACES)) != ':')
        return false;
    at += 1 + strspn(at + 1, SPACES);
    bool is_string = *at == '"';
    length = strcspn(at += is_string, is_string ? "\"" : ",}" SPACES);
    return at[length] && snprintf(value, 48, "%.*s", (int)(length < 48 ? length : 48), at) < 48;
}

static int refuse(const char *field, tfrd_error *error)
{
    return error_set(
        error, TFRD_ERROR_USAGE,
        "this is not a saved loader state: its \"%s\" is missing or wrong\n  pass what was saved, unchanged", field);
}

int state_parse(struct state *state, const char *text, tfrd_error *error)
{
    char value[48], *end;
    uint64_t version;
    const struct {
        const char *name;
        uint64_t *value;
    } counts[] = {{"version", &version},
                  {"epoch", &state->cursor.epoch},
                  {"position", &state->cursor.position},
                  {"lanes", &state->cursor.lanes},
                  {"records", &state->records}};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        if (!find_field(text, counts[i].name, value) || !quantity_parse_count(value, counts[i].value) ||
            *counts[i].value > INT64_MAX / 2)
            return refuse(counts[i].name, error);
        if (version != ORDER_VERSION)
            return error_set(error, TFRD_ERROR_USAGE,
                             "the state has version %" PRIu64 ", and this tfrd reads %d\n  upgrade tfrd", version,
                             ORDER_VERSION);
    }
    static const char *const option_names[] = {"shuffle", "seed", "shuffle_buffer"};
    struct options options;
    options_init(&options);
    for (size_t i = 0; i < sizeof option_names / sizeof *option_names; i++) {
        if (!find_field(text, option_names[i], value) || options_set(&options, option_names[i], value, error))
            return refuse(option_names[i], error);
    }
    state->shuffle = options.shuffle;
    state->seed = options.seed;
    state->shuffle_buffer = options.shuffle_buffer;
    if (!find_field(text, "fingerprint", value) || (state->fingerprint = strtoull(value, &end, 16), *end))
        return refuse("fingerprint", error);
    state->end_epoch = 0;
    if (find_field(text, "end_epoch", value) && !quantity_parse_count(value, &state->end_epoch))
        return refuse("end_epoch", error);
    if (state->cursor.position >= state->records)
        return refuse("position", error);
    return (state->cursor.lanes == 0) != (state->cursor.position == 0) || state->cursor.lanes > 1 << 16
               ? refuse("lanes", error)
               : TFRD_OK;
}
