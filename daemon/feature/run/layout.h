/* Lays a batch's variable outputs out in its slot, from the builders that gathered them. Safe on any thread. */
#pragma once

#include "feature/run/builder.h"

struct slot_layout {
    struct builder *const *sections; /* in the order of their rows; each has a builder for each column */
    size_t section_count;
    uint8_t *slot;          /* or NULL to only measure */
    bool is_cold;           /* then the caller ends with the kernel `finish_cold` */
    uint64_t used;          /* grows by what each output takes */
    struct extent *extents; /* moves past each output's */
};

/* Adds the output of the column whose builders are number `number`. */
void slot_layout_add(struct slot_layout *layout, const struct column *column, size_t number);
