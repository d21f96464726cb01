/* Decodes every image of a record, for `tfrd verify --images`. Each thread has its own checker. */
#pragma once

#include "feature/column.h"

struct image_checker {
    const struct limits *limits;
    const struct schema *schema; /* tells which keys hold images; or NULL */
    struct scratch scratch;
    uint64_t good, bad, mended; /* images */
};

void image_checker_deinit(struct image_checker *checker);

/* Appends a line that starts with `place` for each image that cannot be decoded, or only with mending. */
void image_checker_check(struct image_checker *checker, struct bytes payload, const char *place,
                         struct buffer *findings);
