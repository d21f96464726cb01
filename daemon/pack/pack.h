/* Turns other formats into TFRecord shards, as a stream. Each format's file reads its input, fills the packer's row
 * and emits it. One thread. */
#pragma once

#include "feature/plan.h"
#include "pack/row.h"
#include "pack/shard_set.h"
#include "proto/dtype.h"
#include "shard/walk.h"

/* --field NAME=RANGE:dtype[:raw], --type COLUMN=dtype, or --const NAME=VALUE. The strings are borrowed. */
struct field {
    enum { FIELD_RANGE, FIELD_INDEX, FIELD_TYPE, FIELD_CONSTANT } kind;
    const char *name;
    const char *range; /* or a constant's text */
    int dtype;         /* a tfrd_dtype, or -1 to infer it */
    bool is_raw, is_big_endian;
};

/* Cuts `text` up in place. */
int field_parse(struct field *field, int kind, char *text, tfrd_error *error);

struct pack_settings {
    char *const *inputs; /* "-" is standard input */
    size_t input_count;
    const char *format; /* or NULL to tell by the content */
    struct output_settings output;
    const struct field *fields;
    size_t field_count;

    /* Tables */
    int header;                                /* 1, 0, or -1 to tell */
    int64_t skip_rows;                         /* or -1 to pass over any title */
    char delimiter, decimal;                   /* or 0 to tell */
    const char *fallback, *missing, *encoding; /* or NULL */

    uint64_t record_bytes, header_bytes, footer_bytes;
    bool skips_damage;

    void (*on_progress)(void *context, uint64_t done, uint64_t total);
    void (*on_note)(void *context, const char *text); /* what was passed over, or guessed */
    void *context;
};

struct packer {
    const struct pack_settings *settings;
    struct limits limits;
    struct shard_set output;
    struct row row;
    struct buffer hints; /* of struct plan_feature: a key, and the steps that read it back */
    uint64_t index;      /* of the next record */
    uint64_t done_bytes, total_bytes;

    /* A column's type was widened, so what was written is wrong. The format goes on reading, to learn every type, and
     * is then run again with the `memory` that it left here. */
    bool must_repeat;
    bool can_repeat; /* no input is a pipe */
    void *memory;
    void (*forget)(void *memory);
};

/* The caller deinitialises it, also on failure. */
int packer_init(struct packer *packer, const struct pack_settings *settings, tfrd_error *error);
void packer_deinit(struct packer *packer);

/* Reads all the input, and commits the output. */
int packer_run(struct packer *packer, tfrd_error *error);

/* The rest is for the formats. */

/* An open input, inflated if it is gzip. It must not be moved. */
struct inlet {
    struct packer *packer;
    const char *path; /* for messages */
    int fd;
    struct walk walk;
    uint64_t reported;
};

/* On failure nothing is left to close. */
int inlet_open(struct inlet *inlet, struct packer *packer, const char *path, tfrd_error *error);
void inlet_close(struct inlet *inlet);

/* As walk_peek and walk_skip, with progress. */
int inlet_peek(struct inlet *inlet, size_t wanted, struct bytes *bytes, tfrd_error *error);
void inlet_skip(struct inlet *inlet, size_t size);

/* Adds the constants and row numbers, writes the row, and clears it. */
int packer_emit(struct packer *packer, tfrd_error *error);

void packer_hint(struct packer *packer, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);
void packer_note(struct packer *packer, const char *format, ...) PRINTF_LIKE(2, 3);
void packer_progress(struct packer *packer, uint64_t more);

/* Adds `count` stored numbers as one feature: a byte string of them in little-endian order if `is_raw`, else a list. */
int packer_add_numbers(struct packer *packer, const struct field *field, const uint8_t *data, size_t count,
                       tfrd_error *error);

/* For a format that has neither columns nor bytes to choose from. */
int packer_refuse_ranges(const struct packer *packer, const char *format, tfrd_error *error);

/* These read one input. */
int pack_table(struct packer *packer, struct inlet *inlet, tfrd_error *error);
int pack_json_lines(struct packer *packer, struct inlet *inlet, tfrd_error *error);
int pack_binary(struct packer *packer, struct inlet *inlet, tfrd_error *error);
int pack_records(struct packer *packer, struct inlet *inlet, tfrd_error *error);
int pack_rows(struct packer *packer, struct inlet *inlet, tfrd_error *error);

/* And these all of them. `first` is the first input if that is open already, or NULL. */
int pack_arrays(struct packer *packer, struct inlet *first, tfrd_error *error);
int pack_images(struct packer *packer, tfrd_error *error);
int pack_shards(struct packer *packer, tfrd_error *error);

bool looks_like_array(struct bytes start);
bool looks_like_images(const char *folder);

/* The path in NAME=PATH, or NULL if the input is no such pair. */
const char *input_after_name(const char *input);
