/* One record's value on its way through an expression, and its form: what is known of it before any record is read.
 *
 * A value is a flat run of elements under some axes. Byte strings are elements too, each a `struct bytes`. */
#pragma once

#include "proto/dtype.h"
#include "record/schema.h"

struct value {
    tfrd_dtype dtype;
    unsigned axes;
    bool is_absent; /* the record lacks it; nothing else is set */
    const uint8_t *data;
    int64_t shape[TFRD_MAX_AXES];

    /* For an axis whose size differs within the record: where each item of the axis before it starts. Else NULL. */
    const int64_t *splits[TFRD_MAX_AXES];
};

struct form_axis {
    struct range size;
    bool has_splits;
    bool is_ragged; /* to be given as a list even if its size is fixed */
};

struct form {
    tfrd_dtype dtype;
    unsigned axes;
    struct form_axis axis[TFRD_MAX_AXES];
    bool is_optional;   /* absent in some records; the axes describe the others */
    bool allows_ragged; /* `ragged` was asked for */
    bool has_steps;     /* it is still a feature list: steps, and then values unless each step has one */
    bool is_image;      /* the last three axes are height, width and channels */
    bool is_planar;     /* after `chw` */
    struct range ints;  /* the exact range of integer values, if known */
    uint64_t multiple;  /* of which the count of elements is always one; 0 if unknown */
    uint64_t raw_size;  /* the size of every string, if `raw` has just read them and they are alike */
    const struct schema_content *content; /* of the strings, while compiling; or NULL */
};

/* One element of any type. */
union element {
    uint8_t bytes[16];
    int64_t integer;
    struct bytes string;
};

static inline size_t element_size(tfrd_dtype dtype)
{
    return dtype == TFRD_BYTES ? sizeof(struct bytes) : dtype_size(dtype);
}

/* How many items there are under the first `axes` axes together. */
static inline uint64_t value_items(const struct value *value, unsigned axes)
{
    uint64_t items = 1;
    for (unsigned a = 0; a < axes; a++)
        items = value->splits[a] ? (uint64_t)value->splits[a][items] : items * (uint64_t)value->shape[a];
    return items;
}

static inline uint64_t value_count(const struct value *value)
{
    return value_items(value, value->axes);
}

static inline void value_add_axis(struct value *value, int64_t size, const int64_t *splits)
{
    value->shape[value->axes] = size;
    value->splits[value->axes++] = splits;
}

static inline bool range_is_known(struct range range)
{
    return range.min <= range.max;
}

static inline bool range_is_fixed(struct range range)
{
    return range.min == range.max;
}

static inline struct form_axis axis_of(int64_t min, int64_t max)
{
    return (struct form_axis){.size = {min, max}};
}

#define RANGE_UNKNOWN ((struct range){1, 0})

/* The least and the most elements, which stop at INT64_MAX. */
struct range form_count(const struct form *form);

bool form_has_splits(const struct form *form);

/* The value of this form that has nothing along its first axis. */
void value_make_empty(struct value *value, const struct form *form);

void elements_fill(uint8_t *out, const union element *element, tfrd_dtype dtype, uint64_t count);
