#include "dataset/sift.h"

#include <inttypes.h>
#include <stdlib.h>

#define SKIP_HINT "\n  on_error=\"skip\" leaves such records out"

struct sifter {
    const struct choice *choice;
    struct sifted *sifted;
    tfrd_error *error;
    struct measurer measurer;

    /* The block in hand */
    uint32_t records;
    uint32_t end_wanted; /* of the run of wanted blocks that it is in */
    uint32_t *times;     /* that each record is chosen */
    uint32_t *numbers;   /* `records` for each measure */
};

void sifted_deinit(struct sifted *sifted)
{
    buffer_deinit(&sifted->blocks);
    buffer_deinit(&sifted->details);
    buffer_deinit(&sifted->lengths);
    buffer_deinit(&sifted->sizes);
    free(sifted->reason);
    *sifted = (struct sifted){0};
}

static uint32_t *numbers_of(const struct sifter *sifter, size_t measure)
{
    return sifter->numbers + measure * sifter->records;
}

static int run_measures(struct sifter *sifter, size_t first, size_t end)
{
    int code = TFRD_OK;
    for (size_t m = first; !code && m < end; m++)
        code = measurer_run(&sifter->measurer, m, sifter->end_wanted, numbers_of(sifter, m), sifter->error);
    return code;
}

/* Whether the next record to be left out needs its reason in the error. */
static bool wants_reason(const struct sifter *sifter)
{
    return sifter->sifted->left_out == 0;
}

static int leave_out(struct sifter *sifter, uint32_t record)
{
    tfrd_error *error = sifter->error;
    if (!sifter->choice->skip) {
        error_append(error, SKIP_HINT);
        return error->code;
    }
    if (wants_reason(sifter))
        sifter->sifted->reason = strndup(error->message, strcspn(error->message, "\n"));
    sifter->sifted->left_out++;
    sifter->times[record] = 0;
    return TFRD_OK;
}

static int leave_out_lacking(struct sifter *sifter, size_t measure)
{
    const uint32_t *numbers = numbers_of(sifter, measure);
    uint32_t lacks = 0;
    for (size_t record = 0; record < sifter->records; record++)
        lacks |= numbers[record] == NO_VALUE;
    int code = TFRD_OK;
    for (uint32_t record = 0; lacks && !code && record < sifter->records; record++) {
        if (numbers[record] != NO_VALUE || sifter->times[record] == 0)
            continue;
        if (wants_reason(sifter))
            measurer_explain(&sifter->measurer, measure, record, sifter->error);
        code = leave_out(sifter, record);
    }
    return code;
}

static uint64_t count_chosen(const struct sifter *sifter)
{
    uint32_t count = 0;
    for (size_t record = 0; record < sifter->records; record++)
        count += sifter->times[record];
    return count;
}

/* A record that fails one condition needs no value for another. */
static int apply_conditions(struct sifter *sifter)
{
    size_t count = sifter->choice->condition_count, records = sifter->records;
    uint32_t *times = sifter->times;
    int code = run_measures(sifter, 0, count);
    for (size_t m = 0; !code && m < count; m++) {
        const uint32_t *holds = numbers_of(sifter, m);
        for (size_t record = 0; record < records; record++)
            times[record] &= -(uint32_t)(holds[record] != 0);
    }
    for (size_t m = 0; !code && m < count; m++)
        code = leave_out_lacking(sifter, m);
    return code;
}

static int leave_out_long(struct sifter *sifter, uint32_t record, size_t output)
{
    const struct choice *choice = sifter->choice;
    size_t measure = choice->condition_count + output;
    if (wants_reason(sifter)) {
        error_write(sifter->error, TFRD_ERROR_DATA,
                    "feature \"%s\": the record has %" PRIu32 " values, and packing=\"whole\" cannot fit them into a "
                    "row of %" PRIu32 "\n  put truncate(%" PRIu32 ") before pack, or use packing=\"split\"",
                    choice->measures[measure].name, numbers_of(sifter, measure)[record], choice->sizes.sizes[output],
                    choice->sizes.sizes[output]);
        measurer_blame(&sifter->measurer, record, sifter->error);
    }
    return leave_out(sifter, record);
}

static int refuse_unequal(struct sifter *sifter, uint32_t record, size_t output)
{
    const struct choice *choice = sifter->choice;
    size_t first = choice->condition_count;
    error_write(sifter->error, TFRD_ERROR_DATA,
                "feature \"%s\" has %" PRIu32 " values and feature \"%s\" has %" PRIu32
                ", but packing=\"split\" cuts both at the same places\n  make them equal, or use packing=\"whole\"",
                choice->measures[first].name, numbers_of(sifter, first)[record], choice->measures[first + output].name,
                numbers_of(sifter, first + output)[record]);
    measurer_blame(&sifter->measurer, record, sifter->error);
    return TFRD_ERROR_DATA;
}

/* A record with no values would be in no row, so it is not chosen. */
static int check_lengths(struct sifter *sifter, uint32_t record)
{
    const struct choice *choice = sifter->choice;
    const uint32_t *lengths = numbers_of(sifter, choice->condition_count) + record;
    bool is_empty = true;
    for (size_t o = 0; o < choice->length_count; o++) {
        uint32_t length = lengths[o * sifter->records];
        if (choice->packing == PACKING_WHOLE && length > choice->sizes.sizes[o])
            return leave_out_long(sifter, record, o);
        if (choice->packing == PACKING_SPLIT && length != lengths[0])
            return refuse_unequal(sifter, record, o);
        is_empty &= length == 0;
    }
    if (is_empty)
        sifter->times[record] = 0;
    return TFRD_OK;
}

/* Appends the numbers of `count` measures for each of the `rows` chosen records. */
static int list_numbers(struct sifter *sifter, size_t first, size_t count, uint32_t rows, struct buffer *list)
{
    uint32_t *out = buffer_extend(list, rows * count * sizeof *out);
    if (!out)
        return error_memory(sifter->error);
    for (uint32_t record = 0; record < sifter->records; record++) {
        for (uint32_t repeat = 0; repeat < sifter->times[record]; repeat++) {
            for (size_t m = first; m < first + count; m++)
                *out++ = numbers_of(sifter, m)[record];
        }
    }
    return TFRD_OK;
}

static int keep_block(struct sifter *sifter, uint32_t number)
{
    const struct choice *choice = sifter->choice;
    struct sifted *sifted = sifter->sifted;
    struct chosen_block block = {number};
    if (!chosen_block_encode(&block, sifter->times, sifter->records, &sifted->details))
        return error_memory(sifter->error);
    if (block.count == 0)
        return TFRD_OK;
    if (!buffer_append(&sifted->blocks, &block, sizeof block))
        return error_memory(sifter->error);
    if (choice->length_count)
        return list_numbers(sifter, choice->condition_count, choice->sizes.count, block.count, &sifted->lengths);
    if (choice->has_buckets)
        return list_numbers(sifter, choice->measure_count - 1, 1, block.count, &sifted->sizes);
    return TFRD_OK;
}

static int sift_block(struct sifter *sifter, uint32_t block)
{
    const struct choice *choice = sifter->choice;
    measurer_move(&sifter->measurer, block);
    int code = apply_conditions(sifter);
    uint64_t matched = count_chosen(sifter);
    if (code || matched == 0)
        return code;
    sifter->sifted->matched += matched;
    code = run_measures(sifter, choice->condition_count, choice->measure_count);
    for (size_t m = choice->condition_count; !code && m < choice->measure_count; m++)
        code = leave_out_lacking(sifter, m);
    for (uint32_t record = 0; choice->length_count && !code && record < sifter->records; record++) {
        if (sifter->times[record])
            code = check_lengths(sifter, record);
    }
    return code ? code : keep_block(sifter, block);
}

/* The end of the run of wanted blocks that goes on at `block`. */
static uint32_t find_end_wanted(const struct sift_request *request, uint32_t block, struct indices_cursor *indices)
{
    while (block < request->portion->end_block &&
           choice_count_block(request->choice, choice_block_range(request->dataset, block), indices, NULL))
        block++;
    return block;
}

static int sift_blocks(struct sifter *sifter, const struct sift_request *request, struct buffer *scratch)
{
    const struct choice *choice = request->choice;
    const uint64_t *bytes_before = request->dataset->rows->unit_bytes;
    struct indices_cursor indices = request->portion->indices, ahead = indices;
    for (uint32_t block = request->portion->first_block; block < request->portion->end_block; block++) {
        struct index_range range = choice_block_range(request->dataset, block);
        if (*request->shard_request.cancel)
            return TFRD_OK;
        if (block > sifter->end_wanted || block == request->portion->first_block)
            sifter->end_wanted = find_end_wanted(request, block, &ahead);
        if (block == sifter->end_wanted)
            continue;
        sifter->records = (uint32_t)(range.end - range.start);
        if (!buffer_reserve(scratch, (choice->measure_count + 1) * sifter->records * sizeof(uint32_t)))
            return error_memory(sifter->error);
        sifter->times = (uint32_t *)scratch->data;
        sifter->numbers = sifter->times + sifter->records;
        sifter->sifted->wanted += choice_count_block(choice, range, &indices, sifter->times);
        int code = sift_block(sifter, block);
        if (code)
            return code;
        *request->shard_request.progress += bytes_before[block + 1] - bytes_before[block];
    }
    return TFRD_OK;
}

int sift(const struct sift_request *request, struct sifted *sifted, tfrd_error *error)
{
    const struct choice *choice = request->choice;
    struct sifter sifter = {choice, sifted, error};
    struct buffer scratch = {0};
    bool ok = measurer_init(&sifter.measurer, request->dataset, choice->measures, choice->measure_count,
                            &request->shard_request);
    const struct dataset *dataset = request->dataset;
    const struct shard *first = dataset->shards[dataset->shard_of_block[request->portion->first_block]];
    struct scan_grant grant;
    scan_grant_init(&grant, &dataset->catalogue->scans, file_queue(&first->file), request->shard_request.cancel);
    sifter.measurer.grant = &grant;
    sifter.measurer.reading_memory = request->portion->reading_memory;
    sifter.measurer.spares_reading = choice->skip;
    int code = ok ? sift_blocks(&sifter, request, &scratch) : error_memory(error);
    measurer_deinit(&sifter.measurer);
    buffer_deinit(&scratch);
    scan_grant_deinit(&grant);
    return code;
}
