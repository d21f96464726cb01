/* The options that name a feature (--field, --type and --const), and how numbers of a type are stored. Pure. */
#pragma once

#include "pack/row.h"
#include "proto/dtype.h"

enum field_kind { FIELD_RANGE, FIELD_INDEX, FIELD_TYPE, FIELD_CONSTANT };

/* The strings are borrowed. */
struct field {
    enum field_kind kind;
    const char *name;
    const char *range; /* or a constant's text */
    bool has_dtype;    /* else it is inferred */
    tfrd_dtype dtype;
    bool is_raw, is_big_endian;
    bool is_list; /* each cell holds a list */
};

/* Cuts `text` up in place. */
int field_parse(struct field *field, enum field_kind kind, char *text, tfrd_error *error);

/* How an Example holds values of one type: as a list of int64, float32 or strings, or raw, as one byte string. */
struct stored_form {
    tfrd_dtype dtype; /* of the values as they are stored */
    bool is_raw;
};

struct stored_form stored_form_of(tfrd_dtype dtype, bool is_raw);

/* Gathers one number of `dtype` in the row. Fails if the stored type is int64, and too small. */
bool stored_form_gather(struct stored_form form, struct row *row, const void *number, tfrd_dtype dtype);

/* Makes a feature of what was gathered. */
void stored_form_put(struct stored_form form, struct row *row, const char *name);
