/* One record's value on its way through an expression, and its form: what is known of it before any record is read.
 *
 * A value is a flat run of elements under some axes. Byte strings are elements too, each a `struct bytes`. */
#pragma once

#include "proto/dtype.h"
#include "record/schema.h"

struct value {
    tfrd_dtype dtype;
    unsigned axes;
    bool is_absent;      /* the record lacks it; nothing else is set */
    const uint8_t *data; /* read-only; numbers may lie in the record, and so at any alignment */
    int64_t shape[TFRD_MAX_AXES];

    /* For an axis whose size differs within the record: where each item of the axis before it starts. Else NULL. */
    const int64_t *splits[TFRD_MAX_AXES];
};

struct form_axis {
    struct range size;
    bool has_splits;
    bool is_ragged; /* to be given as a list even if its size is fixed */
    bool is_loose;  /* `size` is only a bound: perhaps no record reaches its ends */
};

enum certainty {
    FACTS_EXACT,  /* some record reaches each end of each range */
    FACTS_LIKELY, /* the values are spread over their range, as a hash's are */
    FACTS_LOOSE,  /* the ranges are only bounds */
};

/* What is known of the elements. A step never changes these in the form: see `compiler.facts`. */
struct form_facts {
    enum certainty certainty;
    struct range ints; /* of integer values, if known; without those that steps such as `pad` put in */
    double pixel_max;  /* of floats that were uint8: what 255 has become; 0 if unknown */
    uint64_t multiple; /* the greatest number of which the count of elements is always a multiple; 0 if unknown */
    uint64_t raw_size; /* the size of every string, if `raw` has just read them and they are alike */
    const struct schema_content *content; /* of the strings, while compiling; or NULL */
};

/* What a step does to the elements, from which follows which facts still hold after it. */
enum step_effect {
    STEP_REPLACES, /* makes new ones, of which nothing is known */
    STEP_KEEPS,    /* the same ones, perhaps in another shape or order */
    STEP_MAPS,     /* computes each from one old element alone */
    STEP_DROPS,    /* keeps only some */
    STEP_ADDS,     /* keeps all, and puts in copies of a constant */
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
    struct form_facts facts;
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

/* Whether some record has the least, and some the most, of an axis; or of form_count. */
bool form_axis_is_exact(const struct form_axis *axis);
bool form_count_is_exact(const struct form *form);

bool form_has_splits(const struct form *form);

/* The facts that still hold after a step with this effect. */
struct form_facts form_facts_after(const struct form *form, enum step_effect effect);

/* For a step after which the axes are no longer steps, or an image's. */
void form_forget_axes(struct form *form);

/* The value of this form that has nothing along its first axis. */
void value_make_empty(struct value *value, const struct form *form);

/* Writes `count` copies of the `size` bytes at `item`. */
void items_fill(uint8_t *out, const uint8_t *item, size_t size, uint64_t count);

void elements_fill(uint8_t *out, const union element *element, tfrd_dtype dtype, uint64_t count);
