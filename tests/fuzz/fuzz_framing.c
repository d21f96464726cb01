/* Any bytes as a shard: the walk ends, and gives only whole records, in order. */
#include "fuzz.h"
#include "shard/walk.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = fuzz_file(data, size);
    struct walk walk;
    struct walk_item item;
    tfrd_error error;
    int code = walk_init(&walk, fd, size, "fuzz", &FUZZ_LIMITS, INPUT_RECORDS | INPUT_POINTS, &error);
    for (uint64_t number = 0, end = 0; !code && !(code = walk_next(&walk, &item, &error)) && item.kind != WALK_END;
         number++) {
        assert(item.number == number && item.offset >= end);
        if (item.kind == WALK_RECORD) {
            const struct input_point *point = input_point(&walk.input, item.offset);
            assert(crc_masked(item.payload.data, item.payload.size) == item.crc &&
                   (!point || point->offset <= item.offset));
            end = item.offset + item.payload.size + FRAME_OVERHEAD;
        }
    }
    walk_deinit(&walk);
    close(fd);
    return 0;
}
