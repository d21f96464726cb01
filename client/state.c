#include "client/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/quantity.h"
#include "proto/share.h"

#define SPACES " \t\r\n"
#define VALUE_SIZE 48
#define MAX_LANES (1 << 16)

static const char *const bucket_fields[CURSOR_BUCKETS] = {"bucket_step", "bucket_phase", "bucket_pool"};

size_t state_size(const char *mix)
{
    return TFRD_STATE_SIZE + (mix ? strlen(mix) : 0);
}

/* Appends a field of a number. */
static void append_count(char *text, size_t size, const char *name, uint64_t count)
{
    size_t length = strlen(text);
    snprintf(text + length, size - length, ", \"%s\": %" PRIu64, name, count);
}

/* The seed and the fingerprint are strings, because many JSON readers round numbers to 53 bits. */
int state_format(const struct state *state, char *text, size_t size, tfrd_error *error)
{
    char buffer[VALUE_SIZE];
    shuffle_buffer_format(state->shuffle_buffer, buffer);
    char more[(2 + CURSOR_BUCKETS) * VALUE_SIZE] = "";
    if (state->end_epoch) {
        append_count(more, sizeof more, "epochs", state->epochs);
        append_count(more, sizeof more, "end_epoch", state->end_epoch);
    }
    for (size_t i = 0; state->cursor.buckets[0] && i < CURSOR_BUCKETS; i++)
        append_count(more, sizeof more, bucket_fields[i], state->cursor.buckets[i]);
    int length =
        snprintf(text, size,
                 "{\"version\": %d, \"epoch\": %" PRIu64 ", \"position\": %" PRIu64 ", \"lanes\": %" PRIu64
                 ", \"shuffle\": %s, \"seed\": \"%" PRIu64 "\", \"shuffle_buffer\": \"%s\", \"records\": %" PRIu64
                 ", \"fingerprint\": \"%016" PRIx64 "\"%s%s%s}",
                 ORDER_VERSION, state->cursor.epoch, state->cursor.position, state->cursor.lanes,
                 state->shuffle ? "true" : "false", state->seed, buffer, state->records, state->fingerprint, more,
                 state->mix ? ", \"mix\": " : "", state->mix ? state->mix : "");
    if ((size_t)length < size)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE, "a state needs room for %s bytes, which is %zu",
                     state->mix ? "tfrd_state_size()" : "TFRD_STATE_SIZE", state_size(state->mix));
}

/* Where a field's value starts, or NULL. */
static char *find_value(const char *text, const char *name)
{
    char quoted[32];
    size_t length = (size_t)snprintf(quoted, sizeof quoted, "\"%s\"", name);
    char *at = strstr(text, quoted);
    if (!at)
        return NULL;
    at += length;
    at += strspn(at, SPACES);
    if (*at != ':')
        return NULL;
    return at + 1 + strspn(at + 1, SPACES);
}

/* Copies a field's value, without its quotes. */
static bool read_field(const char *text, const char *name, char value[VALUE_SIZE])
{
    const char *at = find_value(text, name);
    if (!at)
        return false;
    bool is_string = *at == '"';
    at += is_string;
    size_t length = strcspn(at, is_string ? "\"" : ",}" SPACES);
    if (at[length] == '\0' || length >= VALUE_SIZE)
        return false;
    memcpy(value, at, length);
    value[length] = '\0';
    return true;
}

static bool read_count(const char *text, const char *name, uint64_t *count)
{
    char value[VALUE_SIZE];
    return read_field(text, name, value) && quantity_parse_count(value, count) && *count <= INT64_MAX / 2;
}

static int refuse(const char *field, tfrd_error *error)
{
    return error_set(
        error, TFRD_ERROR_USAGE,
        "this is not a saved loader state: its \"%s\" is missing or wrong\n  pass what was saved, unchanged", field);
}

static int read_place(struct state *state, const char *text, tfrd_error *error)
{
    struct cursor *cursor = &state->cursor;
    if (!read_count(text, "epoch", &cursor->epoch))
        return refuse("epoch", error);
    if (!read_count(text, "records", &state->records))
        return refuse("records", error);
    if (!read_count(text, "position", &cursor->position) || cursor->position >= state->records)
        return refuse("position", error);
    if (!read_count(text, "lanes", &cursor->lanes) || cursor->lanes > MAX_LANES ||
        (cursor->lanes == 0) != (cursor->position == 0))
        return refuse("lanes", error);
    if (find_value(text, "end_epoch") &&
        !(read_count(text, "end_epoch", &state->end_epoch) && read_count(text, "epochs", &state->epochs)))
        return refuse("end_epoch", error);
    for (size_t i = 0; find_value(text, bucket_fields[0]) && i < CURSOR_BUCKETS; i++) {
        if (!read_count(text, bucket_fields[i], &cursor->buckets[i]))
            return refuse(bucket_fields[i], error);
    }
    return TFRD_OK;
}

static int read_order(struct state *state, const char *text, tfrd_error *error)
{
    static const char *const names[] = {"shuffle", "seed", "shuffle_buffer"};
    char value[VALUE_SIZE];
    struct options options;
    options_init(&options);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (!read_field(text, names[i], value) || options_set(&options, names[i], value, error))
            return refuse(names[i], error);
    }
    state->shuffle = options.shuffle;
    state->seed = options.seed;
    state->shuffle_buffer = options.shuffle_buffer;

    if (!read_field(text, "fingerprint", value))
        return refuse("fingerprint", error);
    char *end;
    state->fingerprint = strtoull(value, &end, 16);
    return *end == '\0' ? TFRD_OK : refuse("fingerprint", error);
}

/* For a text with no nested fields. */
static int read_flat(struct state *state, const char *text, tfrd_error *error)
{
    uint64_t version;
    if (!read_count(text, "version", &version))
        return refuse("version", error);
    if (version != ORDER_VERSION)
        return error_set(error, TFRD_ERROR_USAGE,
                         "the state has version %" PRIu64 ", and this tfrd reads %d\n  upgrade tfrd", version,
                         ORDER_VERSION);
    int code = read_place(state, text, error);
    return code ? code : read_order(state, text, error);
}

/* The length of the JSON object that starts at `text`, or 0 if it does not end. */
static size_t object_length(const char *text)
{
    size_t depth = 0;
    bool is_in_string = false;
    for (size_t at = 0; text[at]; at++) {
        if (is_in_string && text[at] == '\\' && text[at + 1])
            at++;
        else if (text[at] == '"')
            is_in_string = !is_in_string;
        else if (!is_in_string && text[at] == '{')
            depth++;
        else if (!is_in_string && text[at] == '}' && --depth == 0)
            return at + 1;
    }
    return 0;
}

/* Moves the mix out of the text, so that its fields are not taken for the state's own. */
static int cut_out_mix(struct state *state, char *text, tfrd_error *error)
{
    char *mix = find_value(text, "mix");
    if (!mix)
        return TFRD_OK;
    size_t length = *mix == '{' ? object_length(mix) : 0;
    if (length == 0)
        return refuse("mix", error);
    state->mix = strndup(mix, length);
    if (!state->mix)
        return error_memory(error);
    memset(mix, ' ', length);
    return TFRD_OK;
}

int state_parse(struct state *state, const char *text, tfrd_error *error)
{
    *state = (struct state){0};
    char *flat = strdup(text);
    if (!flat)
        return error_memory(error);
    int code = cut_out_mix(state, flat, error);
    if (!code)
        code = read_flat(state, flat, error);
    free(flat);
    if (code)
        free(state->mix);
    return code;
}
