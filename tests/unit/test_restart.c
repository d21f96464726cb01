/* ISA-L is stopped at restart points and started from them in ways that it does not document, so it is held to zlib
 * here. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/io.h"
#include "base/random.h"
#include "shard/restart.h"
#include "storage/local.h"
#include "unit.h"

#define SIZE (3 * MiB)
#define STRETCH (300 * KiB)

static uint8_t original[SIZE], packed[2 * SIZE], unpacked[SIZE];

/* Streams of every level and of random lengths, some empty, end to end. */
static size_t deflate_in_pieces(enum compression compression, bool has_header_crcs, struct random *random)
{
    size_t size = 0;
    for (size_t at = 0, piece; at < SIZE; at += piece) {
        piece = random_below(random, 4) ? random_below(random, 400 * KiB) : 0;
        piece = MIN(piece, SIZE - at);
        z_stream stream = {
            .next_in = original + at, .avail_in = piece, .next_out = packed + size, .avail_out = sizeof packed - size};
        gz_header header = {
            .name = (Bytef *)"name", .extra = (Bytef *)"BC\2\0\0", .extra_len = 6, .hcrc = has_header_crcs && at % 2};
        deflateInit2(&stream, (int)random_below(random, 7), Z_DEFLATED, compression == COMPRESSION_GZIP ? 31 : 15, 8,
                     Z_DEFAULT_STRATEGY);
        deflateSetHeader(&stream, &header);
        ck_assert_int_eq(deflate(&stream, Z_FINISH), Z_STREAM_END);
        size += stream.total_out;
        deflateEnd(&stream);
    }
    return size;
}

START_TEST(any_stretch_inflates_from_its_point)
{
    struct random random = {4};
    for (size_t i = 0; i < SIZE; i++)
        original[i] = i > 5000 && random_below(&random, 8) ? original[i - 4999] : (uint8_t)random_below(&random, 60);
    for (int round = 0; round < 6; round++) {
        enum compression compression = round % 2 ? COMPRESSION_ZLIB : COMPRESSION_GZIP;
        unsigned quick = round >= 2 ? INPUT_QUICK : 0;
        size_t size = deflate_in_pieces(compression, !quick, &random), with_bits = 0;
        int fd = memfd_create("test", 0);
        struct input input;
        tfrd_error error;
        ck_assert(io_write(fd, packed, size));
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        struct shard_file file;
        struct file_reader reader;
        enum file_type type;
        assert_ok(storage_stat(local_storage(), &(struct stat_request){path}, &file, &type, &error), &error);
        assert_ok(file_reader_open(&reader, &file, NULL, &error), &error);
        assert_ok(input_init(&input, &reader, 0, INPUT_RECORDS | INPUT_POINTS | quick, &error), &error);
        ck_assert_int_eq(input.compression, compression);
        for (size_t at = 0, got; (got = input_read(&input, unpacked, 40000)); at += got) {
            ck_assert(memcmp(unpacked, original + at, got) == 0);
            struct restart_request request = {&reader,      input.compression, input_point(&input, at),
                                              .offset = at, .data = unpacked,  .size = MIN(STRETCH, SIZE - at)};
            ck_assert(at - request.point->offset < 400 * KiB);
            with_bits += request.point->bits != 0;
            ck_assert_int_eq(restart_inflate_quickly(&request), RESTART_DONE);
            ck_assert(memcmp(unpacked, original + at, request.size) == 0);
        }
        ck_assert(!input.damage && !input.has_failed && input.produced == SIZE && with_bits > 0);
        input_deinit(&input);
        file_reader_close(&reader);
        file_deinit(&file);
        close(fd);
    }
}

UNIT_MAIN("restart", any_stretch_inflates_from_its_point)
