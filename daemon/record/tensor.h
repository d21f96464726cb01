/* Reads a TensorProto, as tf.io.serialize_tensor writes it, in place. Allocates nothing; safe on any thread. */
#pragma once

#include "record/wire.h"
#include "tfrd.h"

struct tensor {
    int dtype; /* a tfrd_dtype, or -1 for one that we lack */
    unsigned axes;
    int64_t shape[TFRD_MAX_AXES];
    uint64_t count;       /* of values; below 2^40 */
    struct bytes content; /* the raw values, or empty if they stand in a typed list */
    struct bytes message;
};

/* Fails if the bytes are no TensorProto. */
bool tensor_parse(struct tensor *tensor, struct bytes message);

/* Writes the `count` numbers of a typed list. As in TensorFlow, the last one repeats if there are too few. */
bool tensor_read_list(const struct tensor *tensor, uint8_t *values);

/* Gives the next value of a string tensor. `rest` starts as wire_of(tensor->message). */
bool tensor_next_string(struct wire *rest, struct bytes *string);
