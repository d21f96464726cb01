/* Any bytes as the index of $FUZZ_SHARD: one that loads must be safe to load blocks by, and to compile against.
 * Fuzzing builds do not check an index's checksum or freshness, which would stop nearly every input. */
#include <stdio.h>

#include "fuzz.h"
#include "shard/block.h"
#include "shard/store.h"
#include "storage/local.h"

static void load_blocks(struct index *index, const struct shard_file *file)
{
    free(index->path); /* so that a block that does not match removes nothing */
    index->path = NULL;
    index->totals.compression = COMPRESSION_NONE;
    for (size_t i = 0; i < MIN(index->block_count, 4); i++) {
        const struct index_block *block = &index->blocks[i];
        struct block_request request = {{file},
                                        index,
                                        i,
                                        NULL,
                                        calloc(1, block->bytes + FRAME_SLACK),
                                        calloc(block->records + 1, sizeof(struct block_record))};
        tfrd_error error;
        block_load(&request, &error);
        free(request.copy);
        free(request.records);
    }
}

static void compile_against(const struct index *index)
{
    static const struct plan_feature features[] = {
        {"", "a | tensor | ragged"}, {"", "a | image | resize(3) | ragged"}, {"", "a | raw(int32) | pad(9)"}};
    struct schema schema;
    struct plan *plan;
    tfrd_error error;
    schema_init(&schema);
    schema_add_packed(&schema, (struct bytes){index->schema.data, index->schema.size}, &FUZZ_LIMITS, &error);
    schema_finish(&schema);
    for (size_t i = 0; i <= ARRAY_SIZE(features); i++) {
        struct plan_request request = {features + i, i < ARRAY_SIZE(features), 2, true, FUZZ_LIMITS, MiB};
        if (plan_new(&plan, &schema, &request, &error) == TFRD_OK)
            plan_free(plan);
    }
    schema_deinit(&schema);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct shard_file file;
    struct file_reader shard;
    enum file_type type;
    tfrd_error error;
    bool is_open = !storage_stat(local_storage(), &(struct stat_request){getenv("FUZZ_SHARD")}, &file, &type, &error) &&
                   type == FILE_REGULAR && !file_reader_open(&shard, &file, NULL, &error);
    assert(is_open);
    int fd = fuzz_file(data, size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct index *index = calloc(1, sizeof *index);
    if (store_load(index, &(struct store_place){path, &shard}, &FUZZ_LIMITS)) {
        compile_against(index);
        load_blocks(index, &file);
    }
    index_free(index);
    close(fd);
    file_reader_close(&shard);
    file_deinit(&file);
    return 0;
}
