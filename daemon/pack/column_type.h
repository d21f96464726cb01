/* The type of a table's column, from all that its cells have looked like so far; and cells read as a type. */
#pragma once

#include "pack/number.h"
#include "proto/dtype.h"
#include "proto/error.h"

struct notation {
    char delimiter;
    char decimal;    /* as given, or 0 */
    bool has_commas; /* some column of numbers has decimal commas */
};

struct column_type {
    unsigned forms;
    tfrd_dtype dtype; /* inferred: int64, float32 or bytes */
};

/* Parses a cell, with any separators of thousands gone if the decimal mark was given. */
struct number notation_parse(const struct notation *notation, struct bytes cell, uint8_t *spare);

/* Takes one more cell's form into account. */
void column_type_add(struct column_type *type, enum number_form form);

/* For a column of numbers: why its decimal marks allow two readings, or NULL. */
const char *column_type_doubt(const struct column_type *type, const struct notation *notation);

/* Writes a number as `dtype`. Fails if it is none, or does not fit. */
bool number_store(void *out, const struct number *number, tfrd_dtype dtype);
