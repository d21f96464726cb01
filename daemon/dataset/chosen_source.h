/* For the commands that run no daemon: opens a source under `split` and `where` just as a loader would, and then reads
 * the chosen records in file order. Opening and closing belong to the catalogue's loop; reading is safe on any thread.
 */
#pragma once

#include "dataset/choice_request.h"
#include "dataset/dataset.h"
#include "storage/source.h"

/* What a command line says. All zeros chooses every record. Its strings are borrowed. */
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

#define CHOICE_FLAGS_HELP                                                                                              \
    "  --split SPLIT, --where CONDITION\n"                                                                             \
    "           only the records that a loader chooses with these options; --where may be given several times\n"

struct chosen_request {
    const struct source_request *source;
    const struct choice_flags *flags;
    bool skip;

    /* The first is called each time the loop wakes. */
    void (*on_progress)(void *context, uint64_t done, uint64_t total);
    void (*on_warning)(void *context, const char *text);
    void *context;
};

/* All zeros is a closed one. */
struct chosen_source {
    struct dataset *dataset;
    struct rows *rows;
    bool is_subset; /* of the dataset's records */
};

/* Runs the loop until it is done. */
int chosen_source_open(struct chosen_source *source, struct catalogue *catalogue, const struct chosen_request *request,
                       tfrd_error *error);
void chosen_source_close(struct chosen_source *source);

/* The payload has FRAME_SLACK after it. Returns TFRD_OK to go on, TFRD_END to stop, or a failure. */
typedef int chosen_visit(void *context, struct bytes payload, tfrd_error *error);

/* Reads one shard's, and checks each one's CRC. Returns what ended the visits, or TFRD_OK. */
int chosen_source_read(const struct chosen_source *source, size_t shard, chosen_visit *visit, void *context,
                       tfrd_error *error);
