/* Exactly what a set of records holds: each key's type, lengths and content.
 *
 * A scan adds records one by one, and shards' schemas merge into the dataset's. A finished schema is immutable, and
 * then safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/limit.h"

/* The least and greatest of what was seen; min > max when nothing was. */
struct range {
    int64_t min, max;
};

/* Bits of schema_key.kinds, set by a Feature of that kind that has at least one value. */
enum { SCHEMA_BYTES = 1, SCHEMA_FLOAT = 2, SCHEMA_INT64 = 4 };

/* The strings that start as image files. All but the first two fields tell only of those whose header can be read. */
struct schema_images {
    uint64_t count;
    uint64_t formats; /* a bit for each enum image_format */
    uint64_t palettes, with_alpha;
    struct range height, width, pixels, channels, bits;
};

/* What the byte strings of a key look like. Each string counts as at most one of text, image and tensor. */
struct schema_content {
    uint64_t strings, text, tensors;
    struct range size;     /* in bytes */
    uint64_t size_divisor; /* the greatest common divisor of the sizes */
    struct schema_images images;
    struct range tensor_dtype; /* a tfrd_dtype, or -1 for one that we lack */
    struct range tensor_axes;
    struct range tensor_shape[TFRD_MAX_AXES];
};

struct schema_key {
    char *name;                 /* valid UTF-8, followed by a NUL */
    size_t name_size;           /* the name may hold a NUL too */
    bool is_list;               /* a SequenceExample feature list; a context feature may have the same name */
    _Alignas(8) unsigned kinds; /* 0 if it never has a value */
    unsigned declared;          /* the same bits, set by empty lists too */
    uint64_t records;           /* that have the key */
    uint64_t filled;            /* records that have at least one value of it */
    uint64_t features;          /* Features seen: one a record, or one a step */
    uint64_t empty;             /* of those, the ones with no value */
    uint64_t values;            /* in all */
    struct range steps;         /* in one record that has the key; feature lists only */
    struct range count;         /* values in one Feature that has any */
    struct range ints;          /* the int64 values */
    struct schema_content content;
};

struct schema {
    uint64_t records;              /* all that were added */
    uint64_t unparsed;             /* of those, the ones that are not Examples */
    struct schema_content content; /* of the payloads as byte strings; only their sizes, if they are Examples */
    struct schema_key *keys;       /* sorted by name, then is_list, once finished */
    size_t key_count;
    struct schema_lookup *lookup;
};

void schema_init(struct schema *schema);
void schema_deinit(struct schema *schema);

/* Adds one payload, which has FRAME_SLACK after it. Fails only at limits->keys or for want of memory. */
int schema_add_record(struct schema *schema, struct bytes payload, const struct limits *limits, tfrd_error *error);

/* Appends a compact form, for the index. */
bool schema_pack(const struct schema *schema, struct buffer *packed);

/* Adds the records of a packed schema, which is not trusted. */
int schema_add_packed(struct schema *schema, struct bytes packed, const struct limits *limits, tfrd_error *error);

void schema_finish(struct schema *schema);

const struct schema_key *schema_find(const struct schema *schema, struct bytes name, bool is_list);

/* Counts one more byte string. */
void schema_content_add(struct schema_content *content, struct bytes string);
