/* The protocol's frames: a 32-bit little-endian length, then a msgpack map with a "type". docs/protocol.md lists the
 * messages. Safe on any thread. */
#pragma once

#include <msgpack.h>

#include "proto/options.h"

#define PROTOCOL_VERSION 1
#define MESSAGE_HEADER 4
#define MESSAGE_LIMIT ((size_t)256 << 20) /* what no configuration can raise */
#define MAX_SLOTS 4098

/* The numbers that describe one batch in a "batches" message. Its extents follow, each an offset and a count. */
enum { BATCH_SLOT, BATCH_EPOCH, BATCH_POSITION, BATCH_ROWS, BATCH_SKIPPED, BATCH_BYTES, BATCH_NUMBERS };

/* Writes frames end to end. Want of memory sets `failed`, for the caller to check once. It must not be moved. */
struct writer {
    msgpack_sbuffer bytes;
    msgpack_packer packer;
    size_t start, largest; /* of the frame being written; and the size of the largest so far */
    uint16_t fields;
    bool failed;
};

void writer_init(struct writer *writer);
void writer_deinit(struct writer *writer);

void writer_begin(struct writer *writer, const char *type);
void writer_end(struct writer *writer);

/* Ends the message with a field whose bytes the caller sends by itself, straight after what is written. */
void writer_end_with_bytes(struct writer *writer, const char *key, size_t size);

/* Starts a field of the message, whose value is written next. */
void writer_key(struct writer *writer, const char *key);

void writer_text(struct writer *writer, const char *text);
void writer_raw(struct writer *writer, const void *data, size_t size);

void writer_put_number(struct writer *writer, const char *key, uint64_t number);
void writer_put_numbers(struct writer *writer, const char *key, const uint64_t *numbers, size_t count);
void writer_put_text(struct writer *writer, const char *key, const char *text);
void writer_put_bytes(struct writer *writer, const char *key, const void *data, size_t size);
void writer_put_options(struct writer *writer, const struct options *options);
void writer_put_abilities(struct writer *writer, const char *key, abilities set);

/* The fields of an "error" message. */
void writer_put_error(struct writer *writer, const tfrd_error *error);

/* A parsed message. It points into the frame, which must outlive it. */
struct message {
    msgpack_unpacked unpacked;
    const char *frame; /* with its header */
    size_t frame_size;
};

/* The whole size of the frame whose header is at `data`. */
size_t message_frame_size(const void *data);

/* Fails, leaving nothing to free, unless the frame is one map with a type. It allocates in proportion to the bytes that
 * are there, never to what they claim. */
bool message_parse(struct message *message, const void *frame, size_t size);
void message_deinit(struct message *message);

bool message_is(const struct message *message, const char *type);

/* NULL, or `otherwise`, if the field is missing or of another type. */
const msgpack_object *message_field(const struct message *message, const char *key, msgpack_object_type type);
uint64_t message_number(const struct message *message, const char *key, uint64_t otherwise);

/* Cuts the text to fit. An absent one is empty. */
void message_text(const struct message *message, const char *key, char *text, size_t size);

/* Copies the fields of a message, but for those in a list that ends with NULL. */
void writer_put_fields(struct writer *writer, const struct message *message, const char *const *left_out);

/* Those that the field names and this build knows. */
abilities message_abilities(const struct message *message, const char *key);

/* Refuses a request whose "needs" go beyond what is offered. */
int message_check_needs(const struct message *message, abilities offered, tfrd_error *error);

/* Applies the "options" field. An unknown option is passed over if the message has "needs", since it would be named
 * there if it mattered. Else it is refused. */
int message_options(const struct message *message, struct options *options, tfrd_error *error);

/* Fills the error for a message that is unknown or out of turn, and returns its code. */
int message_refuse(const struct message *message, tfrd_error *error);

/* Fills `error` from an "error" message, and returns its code. */
int message_error(const struct message *message, tfrd_error *error);

/* A copy for the caller to free, or NULL if the object is not a string without NULs. */
char *object_strdup(const msgpack_object *object);

/* Fails unless the object is an array of `count` numbers that are not negative. */
bool object_numbers(const msgpack_object *object, uint64_t *numbers, size_t count);

/* The same for the start of an array that may be longer. */
bool object_first_numbers(const msgpack_object *object, uint64_t *numbers, size_t count);
