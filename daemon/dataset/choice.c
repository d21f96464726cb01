#include "dataset/choice.h"

#include <inttypes.h>
#include <stdlib.h>

#include "feature/pack/plan.h"

_Static_assert(PACK_MAX_OUTPUTS <= BINS_MAX_OUTPUTS, "every output that packs has a size in the planner");

#define MOST_CHECKS 64
#define PORTION_BLOCKS 4096
#define PORTION_LEAST_BYTES (2 * MiB)
#define PORTION_MOST_BYTES (32 * MiB)
#define PORTION_MOST_RECORDS (256 * KiB)

void choice_free(struct choice *choice)
{
    if (!choice)
        return;
    for (size_t i = 0; i < choice->measure_count; i++)
        measure_deinit(&choice->measures[i]);
    free(choice->measures);
    free(choice->portions);
    buffer_deinit(&choice->indices);
    free(choice);
}

uint64_t choice_memory(const struct choice *choice)
{
    uint64_t bytes = sizeof *choice + choice->indices.capacity + choice->portion_count * sizeof *choice->portions;
    for (size_t i = 0; i < choice->measure_count; i++)
        bytes += plan_memory(choice->measures[i].plan);
    return bytes;
}

struct index_range choice_block_range(const struct dataset *dataset, uint32_t block)
{
    uint64_t start = dataset_block_index(dataset, block);
    return (struct index_range){start, start + dataset->rows->blocks[block].count};
}

/* Counts the indices that lie in `wanted`, which is part of `block`, and moves past them. */
static uint64_t count_indices(struct indices_cursor *indices, struct index_range wanted, struct index_range block,
                              uint32_t *times)
{
    uint64_t count = 0;
    struct indices_cursor passed = *indices, next = passed;
    while (indices_next(&next) && next.value < wanted.end) {
        passed = next;
        if (next.value < wanted.start)
            continue;
        count++;
        if (times)
            times[next.value - block.start]++;
    }
    *indices = passed;
    return count;
}

uint64_t choice_count_block(const struct choice *choice, struct index_range block, struct indices_cursor *indices,
                            uint32_t *times)
{
    uint64_t count = 0;
    if (times)
        memset(times, 0, (block.end - block.start) * sizeof *times);
    for (size_t i = 0; i < choice->range_count && choice->ranges[i].start < block.end; i++) {
        struct index_range wanted = {MAX(choice->ranges[i].start, block.start), MIN(choice->ranges[i].end, block.end)};
        if (wanted.start >= wanted.end)
            continue;
        if (choice->has_indices) {
            count += count_indices(indices, wanted, block, times);
            continue;
        }
        count += wanted.end - wanted.start;
        for (uint64_t index = wanted.start; times && index < wanted.end; index++)
            times[index - block.start] = 1;
    }
    return count;
}

static struct indices_cursor first_of_indices(const struct choice *choice)
{
    const uint8_t *start = choice->indices.data;
    return (struct indices_cursor){start, start ? start + choice->indices.size : NULL};
}

/* Goes through the indices that `cursor` has not reached, among which is the largest. */
static int check_indices(const struct choice *choice, struct indices_cursor cursor, uint64_t records, tfrd_error *error)
{
    while (indices_next(&cursor))
        continue;
    if (cursor.at != cursor.end)
        return error_set(error, TFRD_ERROR_USAGE, "the client's list of indices is malformed");
    if (choice->has_indices && cursor.value >= records)
        return error_set(error, TFRD_ERROR_USAGE,
                         "indices: %" PRIu64 " is out of range, since there are %" PRIu64 " records\n"
                         "  give @index values, which count from 0 through the source or its named splits",
                         cursor.value, records);
    return TFRD_OK;
}

static void count_indices_outside(struct choice *choice)
{
    const struct index_range *range = choice->ranges;
    const struct index_range *end = range + choice->range_count;
    struct indices_cursor cursor = first_of_indices(choice);
    while (indices_next(&cursor)) {
        while (range < end && range->end <= cursor.value)
            range++;
        if (range < end && range->start <= cursor.value)
            continue;
        if (choice->indices_outside == 0)
            choice->first_outside = cursor.value;
        choice->indices_outside++;
    }
}

void choice_warn(const struct choice *choice, struct buffer *warnings)
{
    for (size_t i = 0; i < choice->measure_count; i++)
        measure_warn(&choice->measures[i], warnings);
    if (choice->indices_outside)
        buffer_printf(warnings,
                      "left out %" PRIu64 " of the indices for lying outside the split's slices; the first is %" PRIu64
                      "; indices are @index values, which a slice does not renumber\n",
                      choice->indices_outside, choice->first_outside);
}

/* What a portion has gathered, while the portions are cut. */
struct tally {
    uint64_t blocks, rows, records, largest_bytes, largest_records;
    bool is_remote;
};

static bool end_portion(const struct choice *choice, struct portion *portion, struct tally *tally, struct buffer *list)
{
    uint64_t row_bytes = choice->has_indices ? sizeof(struct row_record) : 1;
    row_bytes += (choice->length_count + choice->has_buckets) * sizeof(uint32_t);
    portion->memory = 2 * (tally->rows * row_bytes + tally->records / 8 + tally->blocks * sizeof(struct planned_block));
    portion->memory += tally->largest_records * (choice->measure_count + 2) * 2 * sizeof(uint32_t);
    portion->reading_memory = measurer_memory(tally->largest_bytes, tally->largest_records, tally->is_remote);
    *tally = (struct tally){0};
    return buffer_append(list, portion, sizeof *portion);
}

/* Where they are cut changes nothing in the table. */
static int cut_portions(struct choice *choice, const struct choice_context *context, tfrd_error *error)
{
    const struct dataset *dataset = context->dataset;
    const uint64_t *bytes_before = dataset->rows->unit_bytes;
    uint64_t most_bytes = CLAMP(dataset->bytes / context->threads / 4, PORTION_LEAST_BYTES, PORTION_MOST_BYTES);
    struct indices_cursor indices = first_of_indices(choice);
    struct buffer list = {0};
    struct portion portion;
    struct tally tally = {0};
    bool ok = true;
    for (uint32_t block = 0; ok && block < dataset->rows->block_count; block++) {
        struct indices_cursor before = indices;
        struct index_range range = choice_block_range(dataset, block);
        uint64_t rows = choice_count_block(choice, range, &indices, NULL);
        uint64_t bytes = bytes_before[block + 1] - bytes_before[block];
        if (rows == 0)
            continue;
        if (tally.blocks++ == 0)
            portion = (struct portion){.first_block = block, .indices = before};
        portion.end_block = block + 1;
        portion.bytes += bytes;
        tally.rows += rows;
        tally.records += range.end - range.start;
        tally.largest_bytes = MAX(tally.largest_bytes, bytes);
        tally.largest_records = MAX(tally.largest_records, range.end - range.start);
        tally.is_remote |= dataset->shards[dataset->shard_of_block[block]]->file.is_remote;
        choice->blocks++;
        choice->bytes += bytes;
        bool is_large = choice->measure_count && portion.bytes >= most_bytes;
        if (is_large || tally.blocks == PORTION_BLOCKS || MAX(tally.rows, tally.records) >= PORTION_MOST_RECORDS)
            ok = end_portion(choice, &portion, &tally, &list);
    }
    if (ok && tally.blocks)
        ok = end_portion(choice, &portion, &tally, &list);
    choice->portions = (struct portion *)list.data;
    choice->portion_count = list.size / sizeof portion;
    return ok ? check_indices(choice, indices, dataset->first_index[dataset->shard_count], error) : error_memory(error);
}

static int add_measure(struct choice *choice, const struct choice_context *context, enum measure_kind kind,
                       const char *name, const char *text, tfrd_error *error)
{
    struct measure_request request = {
        kind, name, text, context->dataset, context->plan->limits, context->plan->working_memory};
    return measure_init(&choice->measures[choice->measure_count++], &request, error);
}

static int set_row_sizes(struct choice *choice, const struct packed_feature *packed, size_t count, tfrd_error *error)
{
    choice->length_count = count;
    choice->sizes.count = choice->packing == PACKING_SPLIT ? 1 : count;
    for (size_t i = 0; i < count; i++) {
        if (i < choice->sizes.count)
            choice->sizes.sizes[i] = packed[i].row_length;
        else if (packed[i].row_length != packed[0].row_length)
            return error_set(error, TFRD_ERROR_USAGE,
                             "feature \"%s\" packs rows of %" PRIu32 " and feature \"%s\" of %" PRIu32
                             ", but packing=\"split\" cuts both at the same places\n"
                             "  make them equal, or use packing=\"whole\"",
                             packed[0].name, packed[0].row_length, packed[i].name, packed[i].row_length);
    }
    return TFRD_OK;
}

static int add_lengths(struct choice *choice, const struct choice_request *request,
                       const struct choice_context *context, tfrd_error *error)
{
    struct packed_feature packed[PACK_MAX_OUTPUTS];
    size_t count;
    int code = pack_find_features(context->plan->features, context->plan->feature_count, &context->dataset->schema,
                                  packed, &count, error);
    if (!code && count == 0 && request->packs_whole)
        code = error_set(error, TFRD_ERROR_USAGE,
                         "packing is given, and no feature packs\n  end an expression with pack(n), or leave it out");
    if (!code && count > 0 && request->bucket_by)
        code = error_set(
            error, TFRD_ERROR_USAGE,
            "bucket_by is for rows of unlike lengths, and packed rows are all alike\n  leave one of them out");
    if (!code && count > 0) {
        choice->packing = request->packs_whole ? PACKING_WHOLE : PACKING_SPLIT;
        code = set_row_sizes(choice, packed, count, error);
    }
    for (size_t i = 0; i < count; i++) {
        if (!code)
            code = add_measure(choice, context, MEASURE_LENGTH, packed[i].name, packed[i].length_expression, error);
        free(packed[i].length_expression);
    }
    return code;
}

static bool compiles(const struct choice_context *context, const struct plan_feature *features, size_t count,
                     bool is_subset)
{
    struct plan_request request = *context->plan;
    struct plan *plan;
    tfrd_error ignored; /* making the loader's plan reports it */
    request.features = features;
    request.feature_count = count;
    request.is_subset = is_subset;
    if (plan_new(&plan, &context->dataset->schema, &request, &ignored))
        return false;
    plan_free(plan);
    return true;
}

/* The schema is of all the records. Where it shows that some do not fit a feature, as with pad(n) after a `where` on
 * the length, only reading can tell that none of the chosen ones is among them. */
static int add_checks(struct choice *choice, const struct choice_context *context, tfrd_error *error)
{
    const struct plan_feature *features = context->plan->features;
    size_t count = context->plan->feature_count, checks = 0;
    if (!choice->is_subset || choice->skip || count == 0 || compiles(context, features, count, false))
        return TFRD_OK;
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < count && checks < MOST_CHECKS; i++) {
        if (compiles(context, &features[i], 1, false) || !compiles(context, &features[i], 1, true))
            continue;
        code = add_measure(choice, context, MEASURE_CHECK, features[i].name, features[i].expression, error);
        checks++;
    }
    return code;
}

static int add_measures(struct choice *choice, const struct choice_request *request,
                        const struct choice_context *context, tfrd_error *error)
{
    choice->measures = calloc(request->where_count + BINS_MAX_OUTPUTS + MOST_CHECKS + 1, sizeof *choice->measures);
    int code = choice->measures ? TFRD_OK : error_memory(error);
    for (size_t i = 0; !code && i < request->where_count; i++)
        code = add_measure(choice, context, MEASURE_CONDITION, "where", request->where[i], error);
    choice->condition_count = choice->measure_count;
    if (!code)
        code = add_lengths(choice, request, context, error);
    if (!code)
        code = add_checks(choice, context, error);
    choice->has_buckets = request->bucket_by != NULL;
    if (!code && choice->has_buckets)
        code = add_measure(choice, context, MEASURE_BUCKET, "bucket_by", request->bucket_by, error);
    return code;
}

static int set_ranges(struct choice *choice, const struct choice_context *context, tfrd_error *error)
{
    const struct dataset *dataset = context->dataset;
    choice->range_count = MAX(context->split->term_count, 1);
    choice->ranges[0] = (struct index_range){0, dataset->first_index[dataset->shard_count]};
    return split_resolve(context->split, context->first_shard, dataset->first_index, choice->ranges, error);
}

static bool is_sliced(const struct choice *choice, const struct dataset *dataset)
{
    uint64_t records = 0;
    for (size_t i = 0; i < choice->range_count; i++)
        records += choice->ranges[i].end - choice->ranges[i].start;
    return records < dataset->first_index[dataset->shard_count];
}

static void add_to_key(struct choice *choice, const void *data, size_t size)
{
    XXH128_hash_t hashes[] = {{choice->key[0], choice->key[1]}, XXH3_128bits(data, size)};
    XXH128_hash_t key = XXH3_128bits(hashes, sizeof hashes);
    choice->key[0] = key.low64;
    choice->key[1] = key.high64;
}

static void set_key(struct choice *choice)
{
    uint64_t flags[] = {choice->skip, choice->has_indices, choice->packing};
    add_to_key(choice, flags, sizeof flags);
    add_to_key(choice, choice->ranges, choice->range_count * sizeof *choice->ranges);
    add_to_key(choice, choice->indices.data, choice->indices.size);
    add_to_key(choice, choice->sizes.sizes, sizeof choice->sizes.sizes);
    for (size_t i = 0; i < choice->measure_count; i++)
        add_to_key(choice, &choice->measures[i].key, sizeof choice->measures[i].key);
}

int choice_new(struct choice **result, struct choice_request *request, const struct choice_context *context,
               tfrd_error *error)
{
    *result = NULL;
    struct choice *choice = calloc(1, sizeof *choice);
    if (!choice)
        return error_memory(error);
    choice->skip = context->plan->skip;
    choice->has_indices = request->has_indices;
    choice->indices = request->indices;
    request->indices = (struct buffer){0};
    int code = set_ranges(choice, context, error);
    choice->is_subset = is_sliced(choice, context->dataset) || choice->has_indices || request->where_count;
    if (!code && is_sliced(choice, context->dataset))
        count_indices_outside(choice);
    if (!code)
        code = add_measures(choice, request, context, error);
    bool is_needed = !code && (choice->is_subset || choice->measure_count);
    if (is_needed)
        code = cut_portions(choice, context, error);
    if (code || !is_needed) {
        choice_free(choice);
        return code;
    }
    set_key(choice);
    *result = choice;
    return TFRD_OK;
}
