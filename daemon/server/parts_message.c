#include "server/parts_message.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "order/mix.h"
#include "storage/path.h"

#define OWN_FIELDS 2 /* that are made for each part: its pins, and its conditions with the loader's */

static int read_open(struct open_request *request, const struct session *session, const struct message *message,
                     tfrd_error *error)
{
    const struct config *config = session->sessions->config;
    *request = (struct open_request){
        .batch_size = session->options->batch_size,
        .skip = session->options->skip,
        .choice.packs_whole = session->options->packs_whole,
        .trace = session->options->trace,
        .working_memory = MIN(MIN(session->budget.limit, session->user->budget.limit), config->memory / 2),
    };
    return access_request(request, message, &session->peer, session_is_owner(session), config, error);
}

static msgpack_object text_object(const char *text)
{
    return (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)strlen(text), text}};
}

/* It borrows the map, and is never deinitialised. */
static struct message message_of(msgpack_object_map map)
{
    return (struct message){.unpacked.data = {.type = MSGPACK_OBJECT_MAP, .via.map = map}};
}

static uint64_t object_bytes(const msgpack_object *object)
{
    uint64_t bytes = sizeof *object;
    if (object->type == MSGPACK_OBJECT_STR)
        bytes += object->via.str.size;
    if (object->type == MSGPACK_OBJECT_BIN)
        bytes += object->via.bin.size;
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_ARRAY && i < object->via.array.size; i++)
        bytes += object_bytes(&object->via.array.ptr[i]);
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_MAP && i < object->via.map.size; i++)
        bytes += object_bytes(&object->via.map.ptr[i].key) + object_bytes(&object->via.map.ptr[i].val);
    return bytes;
}

/* What is left of the message while its parts are read. */
struct mix_message {
    const struct session *session;
    const struct message *message;
    bool has_pins;
    struct bytes pins; /* of the parts to come */
};

static bool take_pins(struct mix_message *mix, msgpack_object *pins)
{
    if (mix->pins.size < sizeof(uint32_t))
        return false;
    uint32_t size = load32(mix->pins.data);
    const uint8_t *data = mix->pins.data + sizeof size;
    if (size == 0 || size > mix->pins.size - sizeof size)
        return false;
    *pins = (msgpack_object){.type = MSGPACK_OBJECT_BIN, .via.bin = {size, (const char *)data}};
    mix->pins = (struct bytes){data + size, mix->pins.size - sizeof size - size};
    return true;
}

static bool append_conditions(struct buffer *conditions, const struct message *message)
{
    const msgpack_object *where = message_field(message, "where", MSGPACK_OBJECT_ARRAY);
    if (!where || where->via.array.size == 0)
        return true;
    return buffer_append(conditions, where->via.array.ptr, where->via.array.size * sizeof *where);
}

static bool append_fields(struct buffer *fields, const struct message *message)
{
    const msgpack_object_map *map = &message->unpacked.data.via.map;
    return map->size == 0 || buffer_append(fields, map->ptr, map->size * sizeof *map->ptr);
}

/* Of several fields of one name, the first counts. */
static int read_part_open(struct open_request *request, struct mix_message *mix, const struct message *part,
                          tfrd_error *error)
{
    msgpack_object_kv own[OWN_FIELDS] = {{text_object("where")}, {text_object("pins")}};
    if (mix->has_pins && !take_pins(mix, &own[1].val))
        return error_set(error, TFRD_ERROR_USAGE, "the pins are not those of this mix");
    struct buffer conditions = {0}, fields = {0};
    bool ok = append_conditions(&conditions, mix->message) && append_conditions(&conditions, part);
    own[0].val.type = MSGPACK_OBJECT_ARRAY;
    own[0].val.via.array =
        (msgpack_object_array){(uint32_t)(conditions.size / sizeof(msgpack_object)), (msgpack_object *)conditions.data};
    ok = ok && buffer_append(&fields, own, (mix->has_pins ? OWN_FIELDS : 1) * sizeof *own) &&
         append_fields(&fields, part) && append_fields(&fields, mix->message);
    struct message whole =
        message_of((msgpack_object_map){(uint32_t)(fields.size / sizeof *own), (msgpack_object_kv *)fields.data});
    int code = ok ? read_open(request, mix->session, &whole, error) : error_memory(error);
    buffer_deinit(&conditions);
    buffer_deinit(&fields);
    return code;
}

/* It goes into saved states, which are JSON. */
static int read_name(struct part_request *request, const struct message *part, tfrd_error *error)
{
    const msgpack_object *name = message_field(part, "name", MSGPACK_OBJECT_STR);
    if (!name)
        return TFRD_OK;
    request->name = name->via.str.size <= MIX_MAX_NAME ? object_strdup(name) : NULL;
    json_t *string = json_string(request->name);
    bool is_sound = string && json_string_length(string) > 0;
    json_decref(string);
    if (is_sound)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE, "its name must be from 1 to %d bytes of UTF-8", MIX_MAX_NAME);
}

static int make_label(struct part_request *request, const struct message *part, size_t number, tfrd_error *error)
{
    const msgpack_object *source = message_field(part, "source", MSGPACK_OBJECT_ARRAY);
    if (!source || source->via.array.size == 0 || source->via.array.ptr->type != MSGPACK_OBJECT_STR)
        return error_set(error, TFRD_ERROR_USAGE, "it needs a source");
    char *first = object_strdup(source->via.array.ptr);
    if (first)
        path_hide_secrets(first);
    struct buffer label = {0};
    if (request->name)
        buffer_printf(&label, "part %zu (\"%s\")", number, request->name);
    else
        buffer_printf(&label, "part %zu (%.*s)", number, MIX_MAX_NAME, first ? first : "?");
    free(first);
    request->label = (char *)label.data;
    return request->label ? TFRD_OK : error_memory(error);
}

static int read_weight(struct part_request *request, const struct message *part, tfrd_error *error)
{
    const msgpack_object *weight = message_field(part, "weight", MSGPACK_OBJECT_FLOAT64);
    request->weight = weight ? weight->via.f64 : NAN;
    if (isfinite(request->weight) && request->weight >= 0)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE,
                     "its weight must be a finite number from 0 up, not %g\n"
                     "  a part's share of the rows is its weight over the sum of all",
                     request->weight);
}

static int read_part(struct part_request *request, struct mix_message *mix, const msgpack_object *object, size_t number,
                     tfrd_error *error)
{
    struct message part = message_of(object->type == MSGPACK_OBJECT_MAP ? object->via.map : (msgpack_object_map){0});
    int code = read_name(request, &part, error);
    if (!code)
        code = make_label(request, &part, number, error);
    if (code) {
        error_prepend(error, "part %zu: ", number);
        return code;
    }
    code = read_weight(request, &part, error);
    if (!code)
        code = read_part_open(&request->open, mix, &part, error);
    if (code)
        error_prepend(error, "%s: ", request->label);
    return code;
}

static int check_mix(const struct message *message, size_t count, tfrd_error *error)
{
    const msgpack_object *source = message_field(message, "source", MSGPACK_OBJECT_ARRAY);
    if (count == 0 || count > MIX_MAX_PARTS)
        return error_set(error, TFRD_ERROR_USAGE,
                         "a mix has from 1 to %d parts, not %zu\n  one part may have a list of sources", MIX_MAX_PARTS,
                         count);
    if (source && source->via.array.size > 0)
        return error_set(error, TFRD_ERROR_USAGE,
                         "a loader has sources or parts, not both\n  give each source to a part");
    if (message_field(message, "indices", MSGPACK_OBJECT_BIN))
        return error_set(error, TFRD_ERROR_USAGE,
                         "a mix takes no indices of its own, since @index counts within each part\n"
                         "  give them to a Part");
    return TFRD_OK;
}

static int count_inherited(const struct session *session, const struct message *message, const msgpack_object *parts,
                           uint64_t *bytes, tfrd_error *error)
{
    const msgpack_object *pins = message_field(message, "pins", MSGPACK_OBJECT_BIN);
    uint64_t shared = object_bytes(&message->unpacked.data) - object_bytes(parts) - (pins ? object_bytes(pins) : 0);
    *bytes = shared * parts->via.array.size;
    if (*bytes <= MIN(session->budget.limit, session->sessions->config->memory / 2))
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_LIMIT,
                     "the features and conditions, once for each of %u parts, do not fit the daemon's memory\n"
                     "  join parts, or give the daemon more with `tfrd serve --memory`",
                     parts->via.array.size);
}

static int read_mix(struct parts_request *request, const struct session *session, const struct message *message,
                    const msgpack_object_array *parts, tfrd_error *error)
{
    const msgpack_object *pins = message_field(message, "pins", MSGPACK_OBJECT_BIN);
    struct mix_message mix = {session, message, pins != NULL};
    if (pins)
        mix.pins = (struct bytes){(const uint8_t *)pins->via.bin.ptr, pins->via.bin.size};
    request->is_mix = true;
    request->is_endless = message_number(message, "endless", 0);
    bool has_weight = false;
    for (size_t i = 0; i < parts->size; i++) {
        int code = read_part(&request->all[i], &mix, &parts->ptr[i], i, error);
        if (code)
            return code;
        has_weight |= request->all[i].weight > 0;
    }
    if (has_weight)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE, "every part of the mix has a weight of 0\n  raise at least one");
}

int parts_request_read(struct parts_request *request, const struct session *session, const struct message *message,
                       uint64_t *inherited_bytes, tfrd_error *error)
{
    *request = (struct parts_request){0};
    *inherited_bytes = 0;
    const msgpack_object *parts = message_field(message, "parts", MSGPACK_OBJECT_ARRAY);
    if (!parts && session->options->epoch_size)
        return error_set(error, TFRD_ERROR_USAGE,
                         "epoch_size is for a mix, and an epoch of one source has each record once\n"
                         "  for epochs of another size, make it a mix of one part: {source: 1}");
    size_t count = parts ? parts->via.array.size : 1;
    if (parts && (check_mix(message, count, error) || count_inherited(session, message, parts, inherited_bytes, error)))
        return error->code;
    request->all = calloc(count, sizeof *request->all);
    if (!request->all)
        return error_memory(error);
    request->count = count;
    if (!parts)
        return read_open(&request->all->open, session, message, error);
    return read_mix(request, session, message, &parts->via.array, error);
}
