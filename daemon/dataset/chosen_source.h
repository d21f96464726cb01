/* For the commands that run no daemon: opens a source under `split` and `where` just as a loader would, on a loop and
 * workers of its own, and then reads the chosen records in file order. Blocks; one thread. */
#pragma once

#include "dataset/open.h"

/* What a command line says. All zeros chooses nothing. Its strings are borrowed. */
struct choice_flags {
    const char *split;
    const char *where[CHOICE_MAX_CONDITIONS];
    size_t where_count;
};

static inline bool choice_flags_are_given(const struct choice_flags *flags)
{
    return flags->split || flags->where_count > 0;
}

int choice_flags_add_where(struct choice_flags *flags, const char *condition, tfrd_error *error);

struct chosen_request {
    char *const *entries;
    size_t entry_count;
    const struct choice_flags *flags;
    bool skip;
    struct limits limits;
    const char *cache_folder; /* or NULL; it must last as long as the source */

    void (*on_progress)(void *context, uint64_t done, uint64_t total); /* or NULL */
    void (*on_warning)(void *context, const char *text);
    void *context;
};

/* It must not be moved. */
struct chosen_source {
    struct dataset *dataset;
    struct rows *rows;
    bool is_subset; /* of the dataset's records */

    bool has_workers;
    uv_loop_t loop;
    struct workers workers;
    struct memory memory;
    struct catalogue catalogue;
};

/* The caller closes it, also on failure. */
int chosen_source_open(struct chosen_source *source, const struct chosen_request *request, tfrd_error *error);
void chosen_source_close(struct chosen_source *source);

/* The payload has FRAME_SLACK after it. Returns TFRD_OK to go on, TFRD_END to stop, or a failure. */
typedef int chosen_visit(void *context, struct bytes payload, tfrd_error *error);

/* Checks each record's CRC. */
int chosen_source_read(const struct chosen_source *source, chosen_visit *visit, void *context, tfrd_error *error);
