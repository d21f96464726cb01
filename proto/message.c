#include "proto/message.h"

#include <endian.h>
#include <stdio.h>
#include <sys/param.h>

#define MAX_OBJECTS (1 << 22) /* msgpack-c spends 24 bytes on each */
#define MAP16 0xde

static int append(void *context, const char *data, size_t size)
{
    struct writer *writer = context;
    writer->failed = writer->failed || (size && msgpack_sbuffer_write(&writer->bytes, data, size) != 0);
    return 0;
}

void writer_init(struct writer *writer)
{
    *writer = (struct writer){0};
    msgpack_packer_init(&writer->packer, writer, append);
}

void writer_deinit(struct writer *writer)
{
    msgpack_sbuffer_destroy(&writer->bytes);
    writer_init(writer);
}

void writer_raw(struct writer *writer, const void *data, size_t size)
{
    append(writer, data, size);
}

/* The length and the number of fields are filled in at the end. */
void writer_begin(struct writer *writer, const char *type)
{
    static const uint8_t header[MESSAGE_HEADER + 3] = {[MESSAGE_HEADER] = MAP16};
    writer->start = writer->bytes.size;
    writer->fields = 0;
    writer_raw(writer, header, sizeof header);
    writer_put_text(writer, "type", type);
}

static void end_frame(struct writer *writer, size_t to_follow)
{
    if (writer->failed)
        return;
    uint32_t length = htole32((uint32_t)(writer->bytes.size - writer->start - MESSAGE_HEADER + to_follow));
    writer->largest = MAX(writer->largest, writer->bytes.size - writer->start);
    uint16_t fields = htobe16(writer->fields);
    memcpy(writer->bytes.data + writer->start, &length, sizeof length);
    memcpy(writer->bytes.data + writer->start + MESSAGE_HEADER + 1, &fields, sizeof fields);
}

void writer_end(struct writer *writer)
{
    end_frame(writer, 0);
}

void writer_end_with_bytes(struct writer *writer, const char *key, size_t size)
{
    writer_key(writer, key);
    msgpack_pack_bin(&writer->packer, size);
    end_frame(writer, size);
}

void writer_text(struct writer *writer, const char *text)
{
    msgpack_pack_str(&writer->packer, strlen(text));
    writer_raw(writer, text, strlen(text));
}

void writer_key(struct writer *writer, const char *key)
{
    writer->fields++;
    writer_text(writer, key);
}

void writer_put_number(struct writer *writer, const char *key, uint64_t number)
{
    writer_key(writer, key);
    msgpack_pack_uint64(&writer->packer, number);
}

void writer_put_numbers(struct writer *writer, const char *key, const uint64_t *numbers, size_t count)
{
    writer_key(writer, key);
    msgpack_pack_array(&writer->packer, count);
    for (size_t i = 0; i < count; i++)
        msgpack_pack_uint64(&writer->packer, numbers[i]);
}

void writer_put_text(struct writer *writer, const char *key, const char *text)
{
    writer_key(writer, key);
    writer_text(writer, text);
}

void writer_put_bytes(struct writer *writer, const char *key, const void *data, size_t size)
{
    writer_key(writer, key);
    msgpack_pack_bin(&writer->packer, size);
    writer_raw(writer, data, size);
}

void writer_put_options(struct writer *writer, const struct options *options)
{
    struct option_text text;
    size_t count = 0;
    for (size_t at = 0; options_next_shared(options, &at, &text);)
        count++;
    writer_key(writer, "options");
    msgpack_pack_map(&writer->packer, count);
    for (size_t at = 0; options_next_shared(options, &at, &text);) {
        writer_text(writer, text.name);
        writer_text(writer, text.value);
    }
}

void writer_put_abilities(struct writer *writer, const char *key, abilities set)
{
    writer_key(writer, key);
    msgpack_pack_array(&writer->packer, (size_t)__builtin_popcountll(set));
    for (enum ability ability = 0; ability < ABILITY_COUNT; ability++) {
        if (set & ABILITY_BIT(ability))
            writer_text(writer, ability_name(ability));
    }
}

void writer_put_error(struct writer *writer, const tfrd_error *error)
{
    writer_put_number(writer, "code", (uint64_t)error->code);
    writer_put_text(writer, "message", error->message);
    if (error->path[0])
        writer_put_text(writer, "path", error->path);
    if (error->record >= 0)
        writer_put_number(writer, "record", (uint64_t)error->record);
    if (error->offset >= 0)
        writer_put_number(writer, "offset", (uint64_t)error->offset);
}

size_t message_frame_size(const void *data)
{
    uint32_t length;
    memcpy(&length, data, sizeof length);
    return MESSAGE_HEADER + (size_t)le32toh(length);
}

/* Moves past one object's own bytes, and gives the number of objects inside it. Extension types are refused. */
static bool skip_object(const uint8_t **at, const uint8_t *end, uint64_t *children)
{
    enum { REFUSED, FIXED, BYTES, ARRAY, MAP };
    static const struct {
        uint8_t kind, width;
    } formats[0x20] = {
        [0x00] = {FIXED, 0}, [0x02] = {FIXED, 0}, [0x03] = {FIXED, 0}, [0x04] = {BYTES, 1}, [0x05] = {BYTES, 2},
        [0x06] = {BYTES, 4}, [0x0a] = {FIXED, 4}, [0x0b] = {FIXED, 8}, [0x0c] = {FIXED, 1}, [0x0d] = {FIXED, 2},
        [0x0e] = {FIXED, 4}, [0x0f] = {FIXED, 8}, [0x10] = {FIXED, 1}, [0x11] = {FIXED, 2}, [0x12] = {FIXED, 4},
        [0x13] = {FIXED, 8}, [0x19] = {BYTES, 1}, [0x1a] = {BYTES, 2}, [0x1b] = {BYTES, 4}, [0x1c] = {ARRAY, 2},
        [0x1d] = {ARRAY, 4}, [0x1e] = {MAP, 2},   [0x1f] = {MAP, 4},
    };
    uint8_t first = *(*at)++, kind = FIXED;
    uint64_t size = 0;
    if (first >= 0x80 && first < 0xc0) {
        kind = first < 0x90 ? MAP : first < 0xa0 ? ARRAY : BYTES;
        size = first & (kind == BYTES ? 0x1f : 0x0f);
    } else if (first >= 0xc0 && first < 0xe0) {
        kind = formats[first - 0xc0].kind;
        if (kind == REFUSED || formats[first - 0xc0].width > end - *at)
            return false;
        for (int i = 0; i < formats[first - 0xc0].width; i++)
            size = size << 8 | *(*at)++;
    }
    *children = kind == MAP ? 2 * size : kind == ARRAY ? size : 0;
    if (kind == BYTES && size > (uint64_t)(end - *at))
        return false;
    *at += kind == BYTES ? size : 0;
    return true;
}

static bool is_whole(const uint8_t *at, const uint8_t *end)
{
    for (uint64_t owed = 1, seen = 0, children; owed; owed += children - 1) {
        if (owed > (uint64_t)(end - at) || ++seen + owed > MAX_OBJECTS || !skip_object(&at, end, &children))
            return false;
    }
    return at == end;
}

bool message_parse(struct message *message, const void *frame, size_t size)
{
    size_t offset = MESSAGE_HEADER;
    *message = (struct message){.frame = frame, .frame_size = size};
    if (size > offset && is_whole((const uint8_t *)frame + offset, (const uint8_t *)frame + size) &&
        msgpack_unpack_next(&message->unpacked, frame, size, &offset) == MSGPACK_UNPACK_SUCCESS &&
        message->unpacked.data.type == MSGPACK_OBJECT_MAP && message_field(message, "type", MSGPACK_OBJECT_STR))
        return true;
    message_deinit(message);
    return false;
}

void message_deinit(struct message *message)
{
    msgpack_unpacked_destroy(&message->unpacked);
}

static bool object_is(const msgpack_object *object, const char *text)
{
    return object->type == MSGPACK_OBJECT_STR && object->via.str.size == strlen(text) &&
           memcmp(object->via.str.ptr, text, object->via.str.size) == 0;
}

bool message_is(const struct message *message, const char *type)
{
    return object_is(message_field(message, "type", MSGPACK_OBJECT_STR), type);
}

const msgpack_object *message_field(const struct message *message, const char *key, msgpack_object_type type)
{
    const msgpack_object_map *map = &message->unpacked.data.via.map;
    for (uint32_t i = 0; i < map->size; i++) {
        if (object_is(&map->ptr[i].key, key))
            return map->ptr[i].val.type == type ? &map->ptr[i].val : NULL;
    }
    return NULL;
}

uint64_t message_number(const struct message *message, const char *key, uint64_t otherwise)
{
    const msgpack_object *field = message_field(message, key, MSGPACK_OBJECT_POSITIVE_INTEGER);
    return field ? field->via.u64 : otherwise;
}

static void copy_text(const msgpack_object *object, char *text, size_t size)
{
    size_t length = object && object->type == MSGPACK_OBJECT_STR ? MIN(object->via.str.size, size - 1) : 0;
    if (length)
        memcpy(text, object->via.str.ptr, length);
    text[length] = '\0';
}

void message_text(const struct message *message, const char *key, char *text, size_t size)
{
    copy_text(message_field(message, key, MSGPACK_OBJECT_STR), text, size);
}

static bool is_listed(const msgpack_object *key, const char *const *names)
{
    for (; *names; names++) {
        if (object_is(key, *names))
            return true;
    }
    return false;
}

void writer_put_fields(struct writer *writer, const struct message *message, const char *const *left_out)
{
    const msgpack_object_map *map = &message->unpacked.data.via.map;
    for (uint32_t i = 0; i < map->size && writer->fields < UINT16_MAX; i++) {
        if (is_listed(&map->ptr[i].key, left_out))
            continue;
        writer->fields++;
        msgpack_pack_object(&writer->packer, map->ptr[i].key);
        msgpack_pack_object(&writer->packer, map->ptr[i].val);
    }
}

/* The empty set if the name is unknown. */
static abilities ability_named(const msgpack_object *name)
{
    for (enum ability ability = 0; ability < ABILITY_COUNT; ability++) {
        if (object_is(name, ability_name(ability)))
            return ABILITY_BIT(ability);
    }
    return 0;
}

abilities message_abilities(const struct message *message, const char *key)
{
    const msgpack_object *names = message_field(message, key, MSGPACK_OBJECT_ARRAY);
    abilities set = 0;
    for (uint32_t i = 0; names && i < names->via.array.size; i++)
        set |= ability_named(&names->via.array.ptr[i]);
    return set;
}

int message_check_needs(const struct message *message, abilities offered, tfrd_error *error)
{
    const msgpack_object *needs = message_field(message, "needs", MSGPACK_OBJECT_ARRAY);
    for (uint32_t i = 0; needs && i < needs->via.array.size; i++) {
        if (ability_named(&needs->via.array.ptr[i]) & offered)
            continue;
        char name[64];
        copy_text(&needs->via.array.ptr[i], name, sizeof name);
        return error_set(error, TFRD_ERROR_USAGE,
                         "this loader needs \"%s\", which the daemon, tfrd %s, does not have\n  upgrade the daemon",
                         name, TFRD_BUILD_VERSION);
    }
    return TFRD_OK;
}

int message_options(const struct message *message, struct options *options, tfrd_error *error)
{
    bool states_needs = message_field(message, "needs", MSGPACK_OBJECT_ARRAY) != NULL;
    const msgpack_object *field = message_field(message, "options", MSGPACK_OBJECT_MAP);
    for (uint32_t i = 0; field && i < field->via.map.size; i++) {
        char name[64], value[64];
        copy_text(&field->via.map.ptr[i].key, name, sizeof name);
        copy_text(&field->via.map.ptr[i].val, value, sizeof value);
        if (states_needs && !options_exists(name))
            continue;
        int code = options_set(options, name, value, error);
        if (code)
            return code;
    }
    return options_check(options, error);
}

int message_refuse(const struct message *message, tfrd_error *error)
{
    char type[32];
    message_text(message, "type", type, sizeof type);
    return error_set(error, TFRD_ERROR_USAGE, "a message of type \"%s\" is unknown or out of turn", type);
}

int message_error(const struct message *message, tfrd_error *error)
{
    uint64_t code = message_number(message, "code", 0);
    error->code = code >= TFRD_ERROR_USAGE && code <= TFRD_ERROR_UNAVAILABLE ? (int)code : TFRD_ERROR_UNAVAILABLE;
    error->record = (int64_t)message_number(message, "record", UINT64_MAX);
    error->offset = (int64_t)message_number(message, "offset", UINT64_MAX);
    message_text(message, "path", error->path, sizeof error->path);
    message_text(message, "message", error->message, sizeof error->message);
    return error->code;
}

char *object_strdup(const msgpack_object *object)
{
    if (!object || object->type != MSGPACK_OBJECT_STR)
        return NULL;
    const msgpack_object_str *text = &object->via.str;
    return !text->size ? strdup("") : memchr(text->ptr, '\0', text->size) ? NULL : strndup(text->ptr, text->size);
}

bool object_numbers(const msgpack_object *object, uint64_t *numbers, size_t count)
{
    return object_first_numbers(object, numbers, count) && object->via.array.size == count;
}

bool object_first_numbers(const msgpack_object *object, uint64_t *numbers, size_t count)
{
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size < count)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (object->via.array.ptr[i].type != MSGPACK_OBJECT_POSITIVE_INTEGER)
            return false;
        numbers[i] = object->via.array.ptr[i].via.u64;
    }
    return true;
}
