/* Reads JSON that protobuf wrote: a field goes by either of two spellings, and a 64-bit integer may be a string.
 * Safe on any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/bytes.h"
#include "proto/error.h"

/* Fails with a DataError that names `path`, unless the text is one JSON object. */
int tfds_json_parse(json_t **object, struct bytes text, const char *path, tfrd_error *error);

/* The field that is spelt `name`, as in "shard_lengths", or in camel case; else NULL. `object` may be anything. */
json_t *tfds_json_field(const json_t *object, const char *name);

/* The same for a string, with `fallback` for one that is absent or empty. */
const char *tfds_json_string(const json_t *object, const char *name, const char *fallback);

bool tfds_json_integer(const json_t *value, int64_t *integer);
