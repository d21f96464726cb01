/* Parses a line of JSON as Python writes it: with NaN, Infinity and integers of any size, which jansson refuses.
 * Each of those becomes a node that only the functions here can read. One thread. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "pack/number.h"

/* `mended` is working space. Returns NULL and fills `error`, with no place, if the line is no JSON object. */
json_t *json_parse_object(struct bytes line, struct buffer *mended, tfrd_error *error);

enum json_sort { JSON_SORT_ABSENT, JSON_SORT_NUMBER, JSON_SORT_STRING, JSON_SORT_LIST, JSON_SORT_OBJECT };

/* NULL, null and NaN are absent, and a boolean is a number. */
enum json_sort json_sort_of(const json_t *value);

#define JSON_NUMBER_TEXT 32

/* The text of a number, with the fewest digits that give it back. It lies in `spare` or in the node. */
struct bytes json_number_text(const json_t *value, char spare[JSON_NUMBER_TEXT]);

/* A new string that holds the value as compact JSON; NULL for want of memory. */
json_t *json_print(const json_t *value);
