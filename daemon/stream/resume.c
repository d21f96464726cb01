#include "stream/resume.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

#include "order/mix_state.h"

static int make_mix(struct mix **mix, const struct sequence *sequence, const struct options *options, uint64_t nodes,
                    const struct mix_resume *resume, struct mix_changes *changes, tfrd_error *error)
{
    size_t count = sequence->source->count;
    struct mix_source *sources = calloc(count, sizeof *sources);
    if (!sources)
        return error_memory(error);
    for (size_t i = 0; i < count; i++) {
        const struct part *part = &sequence->source->all[i];
        sources[i] =
            (struct mix_source){part->name, part->weight, part->rows->fingerprint, &sequence->parts[i].dealer.totals};
    }
    struct mix_request request = {
        .sources = sources,
        .source_count = count,
        .shuffles = options->shuffle,
        .seed = options->seed,
        .shuffle_buffer = options->shuffle_buffer,
        .nodes = nodes,
        .epoch_size = sequence->epoch_size,
    };
    int code = mix_new(mix, &request, resume, changes, error);
    free(sources);
    return code;
}

char *format_unread_mix(const struct sequence *sequence, const struct options *options)
{
    struct mix *mix;
    struct mix_changes changes;
    tfrd_error error;
    if (make_mix(&mix, sequence, options, 0, &(struct mix_resume){0}, &changes, &error))
        return NULL;
    char *text = mix_format(mix);
    mix_free(mix);
    return text;
}

static int find_resume(struct mix_resume *resume, const struct cursor *cursor, uint64_t epoch_size, tfrd_error *error)
{
    if (cursor->position >= epoch_size || cursor->epoch >= MIX_MAX_ROW / epoch_size)
        return error_set(error, TFRD_ERROR_USAGE,
                         "epoch %" PRIu64 ", position %" PRIu64 " lies outside a mix whose epochs have %" PRIu64
                         " rows\n  a mix has 2^62 rows in all",
                         cursor->epoch, cursor->position, epoch_size);
    resume->row = cursor->epoch * epoch_size + cursor->position;
    resume->settled = resume->row;
    if (cursor->buckets.step == 0)
        return TFRD_OK;
    struct pool_range pool = bucket_find_pool(cursor->buckets, epoch_size, cursor->position);
    if (pool.is_pool && pool.start < cursor->position)
        resume->settled += pool.end - cursor->position;
    return TFRD_OK;
}

static void PRINTF_LIKE(2, 3) add_to_warning(struct resumption *resumption, const char *format, ...)
{
    size_t length = strlen(resumption->warning);
    va_list values;
    va_start(values, format);
    vsnprintf(resumption->warning + length, sizeof resumption->warning - length, format, values);
    va_end(values);
}

static void warn_of_parts(struct resumption *resumption, const char *what, size_t count, const char *first)
{
    if (count > 0)
        add_to_warning(resumption, "; %s: \"%s\"", what, first);
    if (count > 1)
        add_to_warning(resumption, " and %zu more", count - 1);
}

static void describe(struct resumption *resumption, const struct mix_changes *changes, const struct mix *saved,
                     const struct mix *mix, const struct cursor *cursor)
{
    bool has_other_epochs = saved->epoch_size != mix->epoch_size;
    resumption->has_changed = changes->has_other_weights || has_other_epochs;
    if (!resumption->has_changed)
        return;
    if (changes->added || changes->removed)
        add_to_warning(resumption, "the state was saved with other parts");
    else
        add_to_warning(resumption, "the state was saved under %s",
                       changes->has_other_weights ? "other weights" : "another epoch_size");
    warn_of_parts(resumption, "added", changes->added, changes->first_added);
    warn_of_parts(resumption, "removed", changes->removed, changes->first_removed);
    if (changes->has_other_weights)
        add_to_warning(resumption, "; each part that stays goes on where it was, and shares count from row %" PRIu64,
                       mix->origin);
    if (has_other_epochs)
        add_to_warning(resumption, "; an epoch had %" PRIu64 " rows and has %" PRIu64 ", so this is epoch %" PRIu64,
                       saved->epoch_size, mix->epoch_size, cursor->epoch);
    if (changes->passed_over)
        add_to_warning(resumption, "; the %" PRIu64 " rows that bucket_by had already sorted count as served",
                       changes->passed_over);
}

int resume_mix(struct mix **mix, const struct sequence *sequence, const struct options *options, struct bytes text,
               struct cursor *cursor, struct resumption *resumption, tfrd_error *error)
{
    struct mix *saved = NULL;
    int code = text.size ? mix_parse(&saved, text, options->seed, error) : TFRD_OK;
    if (code)
        return code;
    uint64_t saved_epoch_size = saved ? saved->epoch_size : sequence->epoch_size;
    struct mix_resume resume = {.saved = saved};
    struct mix_changes changes;
    code = find_resume(&resume, cursor, saved_epoch_size, error);
    if (!code)
        code = make_mix(mix, sequence, options, options->nodes, &resume, &changes, error);
    if (!code && saved) {
        if (changes.passed_over || saved_epoch_size != sequence->epoch_size)
            *cursor = (struct cursor){resume.row / sequence->epoch_size, resume.row % sequence->epoch_size};
        describe(resumption, &changes, saved, *mix, cursor);
    }
    mix_free(saved);
    return code;
}
