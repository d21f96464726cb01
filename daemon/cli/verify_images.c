#include "cli/verify_images.h"

#include "feature/image/decode.h"

#define FIRST_SCRATCH_BYTES (64 * MiB)
#define MAX_SCRATCH_BYTES (16 * GiB)
#define SHOWN_KEY_BYTES 200

void image_checker_deinit(struct image_checker *checker)
{
    scratch_deinit(&checker->scratch);
}

/* Tries again with more scratch for as long as that is what it lacks. */
static int decode(struct image_checker *checker, struct bytes string, const char **mending, tfrd_error *error)
{
    struct scratch *scratch = &checker->scratch;
    struct row_context row = {.kernels = kernels_best(), .limits = checker->limits, .scratch = scratch, .error = error};
    for (uint64_t limit = FIRST_SCRATCH_BYTES;; limit = MIN(2 * scratch->wanted, MAX_SCRATCH_BYTES)) {
        if (!scratch_prepare(scratch, limit, MAX_SCRATCH_BYTES))
            return error_memory(error);
        int code = decode_check(string, mending, &row);
        if (!code || !scratch->wanted || limit == MAX_SCRATCH_BYTES)
            return code;
    }
}

static void check_string(struct image_checker *checker, struct bytes string, struct bytes key, const char *place,
                         struct buffer *findings)
{
    const char *mending = NULL;
    tfrd_error error;
    const char *finding = decode(checker, string, &mending, &error) ? error.message : mending;
    checker->bad += finding == error.message;
    checker->good += finding != error.message;
    checker->mended += finding && finding == mending;
    if (finding)
        buffer_printf(findings, "%s: \"%.*s\": %.*s%s\n", place, (int)MIN(key.size, SHOWN_KEY_BYTES), key.data,
                      (int)strcspn(finding, "\n"), finding, finding == mending ? " (it is decoded all the same)" : "");
}

static bool holds_images(const struct image_checker *checker, const struct example_entry *entry)
{
    const struct schema_key *key = checker->schema ? schema_find(checker->schema, entry->key, entry->is_list) : NULL;
    return key && key->content.images.count * 2 >= key->content.strings;
}

/* Where most strings of a key are images, the others are meant to be. */
static void check_feature(struct image_checker *checker, const struct example_entry *entry, struct example_value value,
                          const char *place, struct buffer *findings)
{
    struct example_feature feature;
    if (!example_feature_open(&feature, value) || feature.kind != EXAMPLE_BYTES)
        return;
    for (struct bytes string; example_next_run(&feature, &string);) {
        if (image_format_of(string) != IMAGE_NONE || holds_images(checker, entry))
            check_string(checker, string, entry->key, place, findings);
    }
}

void image_checker_check(struct image_checker *checker, struct bytes payload, const char *place,
                         struct buffer *findings)
{
    if (image_format_of(payload) != IMAGE_NONE) {
        check_string(checker, payload, bytes_of("@record"), place, findings);
        return;
    }
    struct example example = example_of(payload);
    for (struct example_entry entry; example_next(&example, &entry);) {
        if (!entry.is_list)
            check_feature(checker, &entry, entry.value, place, findings);
        for (struct example_value step; entry.is_list && example_next_step(&entry.value, &step);)
            check_feature(checker, &entry, step, place, findings);
    }
}
