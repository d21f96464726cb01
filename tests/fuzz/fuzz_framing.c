/* Any bytes as a shard: the walk ends, and gives only whole records, in order. The quick inflater either gives up, or
 * gives what zlib does for a stream that zlib accepts. */
#include "fuzz.h"
#include "shard/walk.h"

struct outcome {
    uint64_t digest;
    bool has_given_up, has_stream_damage;
};

static struct outcome walk_all(const uint8_t *data, size_t size, unsigned flags)
{
    int fd = fuzz_file(data, size);
    struct outcome outcome = {0};
    struct walk walk;
    struct walk_item item;
    tfrd_error error;
    int code = walk_init(&walk, fd, size, "fuzz", &FUZZ_LIMITS, INPUT_RECORDS | INPUT_POINTS | flags, &error);
    for (uint64_t number = 0, end = 0; !code; number++) {
        code = walk_next(&walk, &item, &error);
        outcome.has_stream_damage |= walk.input.damage || walk.follows_stream_damage;
        if (code || item.kind == WALK_END)
            break;
        assert(item.number == number && item.offset >= end);
        outcome.digest = outcome.digest * 31 + item.offset + item.crc;
        if (item.kind == WALK_RECORD) {
            const struct input_point *point = input_point(&walk.input, item.offset);
            assert(crc_masked(item.payload.data, item.payload.size) == item.crc &&
                   (!point || point->offset <= item.offset));
            end = item.offset + item.payload.size + FRAME_OVERHEAD;
        }
    }
    outcome.has_given_up = walk.input.has_given_up;
    walk_deinit(&walk);
    close(fd);
    return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct outcome careful = walk_all(data, size, 0), quick = walk_all(data, size, INPUT_QUICK);
    assert(quick.has_given_up || careful.has_stream_damage || quick.digest == careful.digest);
    return 0;
}
