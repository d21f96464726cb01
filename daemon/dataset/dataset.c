#include "dataset/dataset.h"

#include <stdlib.h>

#include "base/random.h"
#include "storage/path.h"

#define MAX_IDLE 4

static void dataset_free(struct dataset *dataset)
{
    struct shard_list shards = {dataset->shards, dataset->shard_count};
    list_remove(&dataset->link);
    shard_list_deinit(&shards, dataset->catalogue);
    charge_refund(&dataset->charge);
    schema_deinit(&dataset->schema);
    free(dataset->first_block);
    free(dataset->first_index);
    free(dataset->shard_of_block);
    rows_unref(dataset->rows);
    list_for_each (rows, &dataset->tables, struct rows, link)
        list_remove(&rows->link);
    memory_expire_later(dataset->catalogue->memory);
    free(dataset);
}

/* The last of `count` ascending numbers that is not above `value`. */
static size_t last_not_above(const uint64_t *numbers, size_t count, uint64_t value)
{
    size_t low = 0;
    for (; count > 1; count -= count / 2)
        low += numbers[low + count / 2] <= value ? count / 2 : 0;
    return low;
}

struct record_place dataset_locate(const struct dataset *dataset, uint64_t index)
{
    struct record_place place = {(uint32_t)last_not_above(dataset->first_index, dataset->shard_count, index)};
    const struct index *found = dataset->shards[place.shard]->index;
    uint64_t number = index - dataset->first_index[place.shard];
    for (size_t left = found->block_count; left > 1; left -= left / 2)
        place.block += found->blocks[place.block + left / 2].first_number <= number ? (uint32_t)(left / 2) : 0;
    const struct index_block *block = found->block_count ? &found->blocks[place.block] : NULL;
    place.is_damaged = !block || number < block->first_number || number >= block->first_number + block->records;
    if (!place.is_damaged)
        place.record = (uint32_t)(number - block->first_number);
    return place;
}

void dataset_list_chosen(const struct dataset *dataset, const struct rows *rows, uint64_t first, size_t count,
                         int64_t *indices)
{
    size_t unit = last_not_above(rows->unit_rows, rows->unit_count, first);
    for (uint64_t row = first; row < first + count; row++) {
        unit += row == rows->unit_rows[unit + 1];
        const struct chosen_block *block = &rows->blocks[unit];
        uint32_t record = rows_record(rows, block, (uint32_t)(row - rows->unit_rows[unit])).record;
        indices[row - first] = (int64_t)(dataset_block_index(dataset, block->block) + record);
    }
}

struct dataset *dataset_find(struct catalogue *catalogue, struct shard *const *shards, size_t count)
{
    list_for_each (dataset, &catalogue->datasets, struct dataset, link) {
        if (dataset->shard_count == count && memcmp(dataset->shards, shards, count * sizeof *shards) == 0) {
            return dataset_ref(dataset);
        }
    }
    return NULL;
}

int dataset_new(struct dataset **result, struct catalogue *catalogue, struct shard_list *shards, tfrd_error *error)
{
    size_t count = shards->count, blocks = shards->blocks;
    uint64_t bytes = count * (2 * sizeof(uint64_t) + sizeof(uint32_t)) + blocks * sizeof(uint32_t);
    uint64_t with_rows = blocks < UINT32_MAX ? bytes + rows_cost(blocks, PACKING_NONE) : UINT64_MAX;
    if (!memory_allow_lasting(catalogue->memory, with_rows)) {
        error_write(error, TFRD_ERROR_LIMIT, "the list of the dataset's %zu blocks", blocks);
        return catalogue_refuse(catalogue, with_rows, error);
    }
    struct dataset *dataset = malloc(sizeof *dataset);
    if (!dataset)
        return error_memory(error);
    *dataset = (struct dataset){.catalogue = catalogue,
                                .references = 1,
                                .index_bytes = shards->index_bytes + with_rows,
                                .first_block = calloc(count + 1, sizeof(uint32_t)),
                                .first_index = calloc(count + 1, sizeof(uint64_t)),
                                .shard_of_block = calloc(blocks + 1, sizeof(uint32_t)),
                                .rows = rows_new(blocks, PACKING_NONE, &catalogue->memory->budget, NULL)};
    list_init(&dataset->link);
    list_init(&dataset->tables);
    list_init(&dataset->passes);
    schema_init(&dataset->schema);
    if (!dataset->first_block || !dataset->first_index || !dataset->shard_of_block || !dataset->rows) {
        dataset_free(dataset);
        return error_memory(error);
    }
    charge_force(&dataset->charge, &catalogue->memory->budget, bytes);
    dataset->shards = shards->all;
    dataset->shard_count = count;
    *shards = (struct shard_list){0};
    *result = dataset;
    return TFRD_OK;
}

int dataset_assemble(struct dataset *dataset, const struct limits *limits, tfrd_error *error)
{
    struct rows *rows = dataset->rows;
    uint32_t block = 0;
    for (size_t i = 0; i < dataset->shard_count; i++) {
        const struct index *index = dataset->shards[i]->index;
        struct index_request request = {&dataset->shards[i]->file, dataset->catalogue->cache_folder, .limits = *limits};
        int code = shard_add_schema(dataset->shards[i], &dataset->schema, &request, error);
        if (code)
            return code;
        dataset->first_index[i] = dataset->records + dataset->skipped;
        for (size_t b = 0; b < index->block_count; b++, block++) {
            dataset->shard_of_block[block] = (uint32_t)i;
            rows->blocks[rows->block_count++] = (struct chosen_block){block, index->blocks[b].records};
            rows_end_unit(rows, index->blocks[b].records, index->blocks[b].bytes);
        }
        dataset->records += index->totals.records;
        dataset->bytes += index->totals.bytes;
        dataset->first_block[i + 1] = block;
        dataset->skipped += index->totals.skipped;
        if (shard_is_copied(dataset->shards[i])) {
            dataset->copied_bytes += index->totals.bytes;
            dataset->copied_blocks += index->block_count;
        }
        dataset->has_unsaved_index |= !index->path;
        dataset->has_urls |= path_is_url(dataset->shards[i]->file.path);
        if (index->block_count)
            rows->nominal_bytes = MAX(rows->nominal_bytes, index->points ? BLOCK_BYTES_COMPRESSED : BLOCK_BYTES_PLAIN);
        if (index->block_count || index->totals.skipped) /* saved states hold this, so it must never change */
            dataset->fingerprint = random_derive(dataset->fingerprint, index->fingerprint);
    }
    dataset->first_index[dataset->shard_count] = dataset->records + dataset->skipped;
    for (size_t i = 0; i < dataset->shard_count; i++)
        dataset->shards[i]->dataset_bytes = dataset->bytes;
    rows->skipped = dataset->skipped;
    rows->fingerprint = dataset->fingerprint;
    dataset->blocks = (struct dataset_blocks){block, rows->unit_rows, rows->unit_bytes, rows->nominal_bytes};
    schema_finish(&dataset->schema);
    return TFRD_OK;
}

struct dataset *dataset_publish(struct dataset *dataset)
{
    struct catalogue *catalogue = dataset->catalogue;
    struct dataset *earlier = dataset_find(catalogue, dataset->shards, dataset->shard_count);
    if (earlier) {
        dataset_free(dataset);
        return earlier;
    }
    list_append(&catalogue->datasets, &dataset->link);
    charge_force(&dataset->charge, &catalogue->memory->budget, dataset->schema.key_count * sizeof(struct schema_key));
    return dataset;
}

static bool free_one_idle(struct catalogue *catalogue)
{
    list_for_each (dataset, &catalogue->datasets, struct dataset, link) {
        if (dataset->references == 0) {
            dataset_free(dataset);
            return true;
        }
    }
    return false;
}

struct dataset *dataset_ref(struct dataset *dataset)
{
    dataset->references++;
    return dataset;
}

void dataset_unref(struct dataset *dataset)
{
    if (!dataset || --dataset->references)
        return;
    struct catalogue *catalogue = dataset->catalogue;
    if (!dataset->has_unsaved_index || list_is_empty(&dataset->link)) {
        dataset_free(dataset);
        return;
    }
    size_t idle = 0;
    list_for_each (other, &catalogue->datasets, struct dataset, link)
        idle += other->references == 0;
    if (idle > MAX_IDLE)
        free_one_idle(catalogue);
}

static bool reclaim_idle(struct reclaimer *reclaimer, uint64_t bytes)
{
    (void)bytes;
    return free_one_idle(container_of(reclaimer, struct catalogue, idle_datasets));
}

void datasets_init(struct catalogue *catalogue)
{
    shard_lists_init(catalogue);
    catalogue->idle_datasets.reclaim = reclaim_idle;
    memory_add_reclaimer(catalogue->memory, &catalogue->idle_datasets, RECLAIM_CACHED);
}
