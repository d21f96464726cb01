/* The variable outputs of one batch, while workers gather them. Each worker takes a section for its own consecutive
 * rows, and the one that hands in the last rows lays all sections out in the slot.
 *
 * It keeps its memory from one batch to the next. Sections are taken and handed in on any thread; the other functions
 * are for its owner, while no worker uses it. */
#pragma once

#include "feature/plan.h"
#include "feature/run/builder.h"

struct fill_assembly;

/* NULL for want of memory. It serves any plan. */
struct fill_assembly *fill_assembly_new(void);
void fill_assembly_free(struct fill_assembly *assembly);

/* Makes it ready for a batch of `rows` rows. */
void fill_assembly_reset(struct fill_assembly *assembly, uint64_t rows);

/* About how many bytes it holds. */
uint64_t fill_assembly_size(const struct fill_assembly *assembly);

/* The rest is for fill_run. */

struct section {
    struct builder *builders; /* one for each column */
    struct builder_mark *marks;
    size_t capacity; /* of both */
    struct builder_room room;
    uint64_t room_at_update;
    uint64_t stored; /* bytes, as the assembly knows them */
    uint64_t first_row;
    bool is_taken;
};

/* An empty section, or NULL for want of memory. */
struct section *assembly_take(struct fill_assembly *assembly, size_t column_count, uint64_t first_row);

/* Tells the other sections what this one has stored, and gives it what is left of the batch's `room`. */
void assembly_update_room(struct fill_assembly *assembly, struct section *section, uint64_t room);

/* For a section whose rows were not all filled. They may be taken again. */
void assembly_give_up(struct fill_assembly *assembly, struct section *section);

/* Returns whether these rows were the batch's last. */
bool assembly_hand_in(struct fill_assembly *assembly, uint64_t rows);

/* Returns the bytes that the batch needs, and writes it only if the slot has as many. */
uint64_t assembly_lay_out(struct fill_assembly *assembly, const struct plan *plan, uint8_t *slot, uint64_t slot_bytes,
                          bool is_cold, struct extent *extents);
