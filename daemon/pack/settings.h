/* What `tfrd pack` was asked to do. All strings are borrowed, and nothing here changes while it runs. */
#pragma once

#include "dataset/chosen_source.h"
#include "pack/field.h"
#include "pack/shard_set.h"

enum header_choice { HEADER_INFERRED, HEADER_PRESENT, HEADER_ABSENT };

enum quoting {
    QUOTING_INFERRED, /* double quotes, with a word where they may be plain text */
    QUOTING_GIVEN,
    QUOTING_NONE,
};

struct table_settings {
    enum header_choice header;
    int64_t skip_rows;     /* or -1 to pass over any title */
    uint64_t skip_footer;  /* lines that are not blank */
    const char *delimiter; /* or NULL to infer it */
    char decimal;          /* or 0 to infer it */
    enum quoting quoting;
    char quote;
    char escape;          /* takes the next character as it is; or 0 */
    const char *comment;  /* what a line starts with if it is no row, or NULL */
    const char *fallback; /* for missing cells, or NULL */
    const char *missing;  /* the spellings of a missing cell, or NULL for the usual ones */
    bool allows_short_rows, keeps_empty_rows, keeps_spaces;
};

struct pack_settings {
    char *const *inputs; /* "-" is standard input */
    size_t input_count;
    const char *format; /* or NULL to tell by the content */
    struct output_settings output;
    const struct field *fields;
    size_t field_count;

    const char *encoding; /* of text, or NULL to tell by its start */
    struct table_settings table;
    uint64_t record_bytes, header_bytes, footer_bytes;
    const char *classes; /* a file that numbers the classes of images, or NULL */
    bool skips_damage;
    struct choice_flags choice;
    const char *index_place;            /* of the inputs, which a choice needs; or NULL */
    const struct chosen_source *chosen; /* the inputs, opened under that choice if it is given; else NULL */

    void (*on_progress)(void *context, uint64_t done, uint64_t total);
    void (*on_note)(void *context, const char *text); /* what was passed over, guessed or rounded */
    void *context;
};

/* Whether the input is what tfrd.Writer pipes in. */
static inline bool pack_serves_writer(const struct pack_settings *settings)
{
    return settings->format && strcmp(settings->format, "rows") == 0;
}
