/* What all the input formats share: the row that they fill, the output that it goes to, and ways to tell the user.
 * One thread.
 *
 * A format writes as it reads. If a late value changes a feature's type, what was written is wrong: the format sets
 * `must_repeat`, goes on reading to learn every type, and is then run again with what it left in `learnt`. */
#pragma once

#include "base/limit.h"
#include "pack/settings.h"

struct packer {
    const struct pack_settings *settings;
    struct limits limits;
    struct shard_set output;
    struct row row;
    struct buffer hints; /* of struct plan_feature: a key, and the steps that read it back */
    uint64_t index;      /* of the next record */
    uint64_t done_bytes, total_bytes;

    bool can_repeat; /* no input is a pipe */
    bool must_repeat;
    bool is_repeating;
    void *learnt; /* the format's own, over all inputs and readings */
};

/* The caller deinitialises it, also on failure. */
int packer_init(struct packer *packer, const struct pack_settings *settings, tfrd_error *error);
void packer_deinit(struct packer *packer);

/* Adds the constants and row numbers, writes the row, and clears it. */
int packer_emit(struct packer *packer, tfrd_error *error);

/* Writes a record that is encoded already. */
int packer_write(struct packer *packer, struct bytes payload, tfrd_error *error);

/* Throws away what was written, for a second reading. */
void packer_restart(struct packer *packer);

/* Says how a key is read back. */
void packer_hint(struct packer *packer, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);

void packer_note(struct packer *packer, const char *format, ...) PRINTF_LIKE(2, 3);
void packer_progress(struct packer *packer, uint64_t more);

/* The --type that names a key, or NULL. */
const struct field *packer_find_type(const struct packer *packer, const char *name);

/* Adds `count` binary numbers of the field's type as one feature. Sets `is_rounded` if float32 changed one. */
int packer_add_numbers(struct packer *packer, const struct field *field, const uint8_t *data, size_t count,
                       bool *is_rounded, tfrd_error *error);

/* For a format that has neither columns nor bytes to choose from. */
int packer_refuse_ranges(const struct packer *packer, const char *format, tfrd_error *error);
