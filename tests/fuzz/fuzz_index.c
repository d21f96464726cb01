/* Any bytes as the index of $FUZZ_SHARD: one that loads must be safe to load blocks by, and to compile against.
 * Fuzzing builds do not check an index's checksum or freshness, which would stop nearly every input. */
#include <fcntl.h>
#include <stdio.h>

#include "fuzz.h"
#include "shard/block.h"
#include "shard/store.h"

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
    struct shard_file file = {getenv("FUZZ_SHARD")};
    assert(file.path);
    int shard_fd = open(file.path, O_RDONLY), fd = fuzz_file(data, size);
    unsigned mode;
    char path[32];
    file_identify(shard_fd, &file.identity, &mode);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct index *index = calloc(1, sizeof *index);
    if (store_load(index, &(struct store_place){path, &file, shard_fd}, &FUZZ_LIMITS)) {
        compile_against(index);
        load_blocks(index, &file);
    }
    index_free(index);
    close(fd);
    close(shard_fd);
    return 0;
}
