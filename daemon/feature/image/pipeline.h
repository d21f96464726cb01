/* The operation behind `image` and the geometric steps after it. It takes each image of a record through all of them,
 * starting from the cache when it can. Immutable once compiled, and then safe on any thread. */
#pragma once

#include "feature/image/decode.h"
#include "feature/image/stage.h"

struct pipeline {
    bool decodes; /* else it starts from an array */
    struct pixel_format format;
    bool is_draft; /* a JPEG may be decoded at a fraction of its size */
    unsigned lead; /* axes before the height */
    struct stage stages[EXPRESSION_MAX_STEPS];
    size_t stage_count;
    uint64_t recipes[EXPRESSION_MAX_STEPS + 1]; /* a hash of the expression up to each stage */
    struct form result;
};

/* An op's `run`, whose settings are a pipeline. */
int pipeline_run(const struct op *op, struct value *value, struct row_context *row);
