/* Feeds the plain kernels and those of one CPU level the same random input, at every length and alignment.
 * The level is named on the command line, and the test is skipped on a CPU that lacks it. */
#include "base/random.h"
#include "kernel/kernel.h"
#include "unit.h"

#define EXIT_SKIPPED 77
#define ROUNDS 600
#define SIZE 16384

static enum cpu_level level;
static struct kernels both[2];
static struct random chance = {1};
static _Alignas(64) uint8_t input[SIZE], outputs[2][SIZE];

static size_t below(size_t bound)
{
    return random_below(&chance, bound);
}

static void start_round(void)
{
    kernels_init(&both[0], CPU_PLAIN);
    kernels_init(&both[1], level);
    for (size_t i = 0; i < SIZE; i += 8)
        store64(input + i, random_next(&chance));
    memset(outputs, 0, sizeof outputs);
}

static void assert_same(const char *kernel)
{
    ck_assert_msg(memcmp(outputs[0], outputs[1], SIZE) == 0, "%s differs", kernel);
}

START_TEST(float_kernels_agree)
{
    for (size_t count = 0; count < ROUNDS; count++) {
        start_round();
        float floats[2 * ROUNDS + 8];
        for (size_t i = 0; i < ARRAY_SIZE(floats); i++)
            floats[i] = (float)(random_unit(&chance) * 200 - 99.5);
        struct kernel_affine affine = {floats[0], floats[1], count % 2 ? input : NULL};
        size_t from = below(7), to = below(16);
        for (int k = 0; k < 2; k++) {
            float *out = (float *)outputs[k] + to;
            both[k].scale_uint8(out, input + from, count, affine);
            both[k].scale_float(out + 640, floats + from, count, affine);
            both[k].normalize(out + 1280, floats + from, count, floats + 3, floats + ROUNDS);
            both[k].split3(out + 1920, floats + from, count / 3);
            both[k].copy_cold((uint8_t *)(out + 2560) + from, input + to, 3 * count, input);
            both[k].finish_cold();
            both[k].log1p_float(out + 3200, (const loose_float *)(input + from), count);
        }
        assert_same("a float kernel");
    }
}

START_TEST(kernels_to_float16_agree)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        start_round();
        for (size_t at = 0; round % 2 && at < SIZE; at += 4)
            store32(input + at, load32(input + at) & 0xfffff000); /* so that half of the numbers are ties */
        size_t from = round % 2 ? 0 : below(4), to = below(16), count = below(SIZE / 4);
        for (int k = 0; k < 2; k++)
            both[k].to_halves(outputs[k] + to, (const loose_float *)(input + from), count);
        assert_same("to_halves");
    }
}

START_TEST(varint_kernels_agree_also_on_malformed_runs)
{
    for (size_t round = 0; round < 4 * ROUNDS; round++) {
        start_round();
        size_t count = below(700), size = 0, widest = 1 + below(64);
        bool are_ids = round % 3 == 0; /* few of which have a single byte */
        for (size_t i = 0; i < count; i++, input[size - 1] &= 0x7f) {
            uint64_t value = random_next(&chance) >> (64 - 1 - below(widest));
            if (are_ids && below(300))
                value = (value & 0xfffffff) | 0x80;
            do
                input[size++] = (uint8_t)(value | 0x80);
            while (value >>= 7);
        }
        if (size && round % 4 == 0)
            memset(input + size - 1 - below(size), 0x80, 1 + below(12));
        size_t capacity = count && round % 7 == 0 ? count - 1 : count + below(2) * below(20), found[2];
        for (int k = 0; k < 2; k++)
            found[k] = both[k].varints((int64_t *)outputs[k], capacity, (struct bytes){input, size});
        ck_assert_uint_eq(found[0], found[1]);
        if (round % 4)
            ck_assert_uint_eq(found[0], capacity >= count ? count : SIZE_MAX);
        if (found[0] != SIZE_MAX)
            ck_assert_mem_eq(outputs[0], outputs[1], found[0] * sizeof(int64_t));
        ck_assert_uint_eq(load64(outputs[1] + 8 * capacity), 0);
    }
}

START_TEST(kernels_on_integers_agree)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        start_round();
        size_t count = below(200), size = (size_t)1 << round % 3;
        int64_t numbers[200], ranges[2][2] = {{INT64_MAX, INT64_MIN}, {INT64_MAX, INT64_MIN}};
        bool is_signed = round % 2, fit[2];
        for (size_t i = 0; i < count; i++)
            numbers[i] = (int64_t)below((size_t)1 << 8 * size) - ((int64_t)is_signed << (8 * size - 1));
        bool has_outlier = count && below(2);
        if (has_outlier)
            numbers[below(count)] =
                below(2) ? (int64_t)1 << (8 * size - is_signed) : -((int64_t)is_signed << (8 * size - 1)) - 1;
        for (int k = 0; k < 2; k++) {
            fit[k] = both[k].narrow(outputs[k] + round % 5, numbers, count, size, is_signed);
            both[k].widen_range(&ranges[k][0], &ranges[k][1], numbers, count);
        }
        ck_assert(fit[0] == !has_outlier && fit[1] == !has_outlier);
        ck_assert_mem_eq(ranges[0], ranges[1], sizeof ranges[0]);
        assert_same("narrow");
    }
}

START_TEST(kernels_that_join_runs_agree)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        start_round();
        struct bytes runs[50];
        int64_t ends[2][50] = {{0}};
        size_t count = below(50), total = 0;
        for (size_t i = 0; i < count; total += runs[i++].size)
            runs[i] = (struct bytes){input + below(SIZE / 2), below(200)};
        for (int k = 0; k < 2; k++) {
            both[k].join_runs(outputs[k], runs, count, ends[k], 7);
            memset(outputs[k] + total, 0, 64);
        }
        ck_assert_mem_eq(ends[0], ends[1], sizeof ends[0]);
        assert_same("join_runs");
    }
}

static void random_weights(int16_t *weights, size_t taps)
{
    for (size_t t = 0, left = 1 << KERNEL_WEIGHT_BITS; t < taps; left -= (size_t)weights[t++])
        weights[t] = (int16_t)(t == taps - 1 ? left : below(left + 1));
}

enum { MOST_OUTPUTS = 40, MOST_TAPS = 70, STRIDE = 4096 };

/* Rising or falling, in steps of any size. Returns the last. */
static size_t random_starts(uint32_t *first, size_t count)
{
    size_t at = 0, step = 2 + below(below(2) ? 3 : 12);
    bool falls = below(2);
    for (size_t i = 0; i < count; i++) {
        at += below(step);
        first[falls ? count - 1 - i : i] = (uint32_t)at;
    }
    return at;
}

START_TEST(resize_kernels_agree)
{
    static int16_t middle[2][KERNEL_STRIP_ROWS * STRIDE];
    for (size_t round = 0; round < ROUNDS; round++) {
        start_round();
        size_t taps = 2 + 2 * below(round % 8 ? 4 : MOST_TAPS / 2), count = 1 + below(MOST_OUTPUTS);
        size_t channels = 1 + below(6);
        int16_t weights[MOST_OUTPUTS * MOST_TAPS];
        int32_t cubic[MOST_OUTPUTS * MOST_TAPS];
        uint32_t first[MOST_OUTPUTS];
        size_t size = (random_starts(first, count) + taps) * channels;
        const uint8_t *rows[MOST_TAPS + KERNEL_STRIP_ROWS];
        for (size_t t = 0; t < ARRAY_SIZE(rows); t++)
            rows[t] = input + below(SIZE / 2);
        for (size_t i = 0; i < count; i++)
            random_weights(weights + i * taps, taps);
        for (size_t i = 0; i < count * taps; i++)
            cubic[i] = weights[i] * 300 + ((int32_t)below(1 << 21) - (1 << 20)) / (int32_t)taps;
        for (int k = 0; k < 2; k++) {
            for (size_t y = 0; y < KERNEL_STRIP_ROWS; y++)
                both[k].blend_rows(middle[k] + y * STRIDE, rows + y, weights, taps, size);
            both[k].blend_columns(outputs[k], middle[k], STRIDE, &(struct kernel_taps){count, taps, first, weights},
                                  channels);
            both[k].cubic_rows(outputs[k] + 4096, rows, cubic, taps, size);
            both[k].cubic_columns(outputs[k] + 8192, input, &(struct kernel_cubic_taps){count, taps, first, cubic},
                                  channels);
        }
        ck_assert_mem_eq(middle[0], middle[1], size * sizeof(int16_t));
        assert_same("a kernel of the resize");
    }
}

START_TEST(pixel_kernels_agree)
{
    for (size_t count = 0; count < ROUNDS; count++) {
        start_round();
        size_t step = 1 + below(4), from = below(7), to = below(16);
        struct kernel_plane plane = {1.0f / 255, -0.25f, (float)random_unit(&chance), 0.229f, below(2), below(2)};
        for (int k = 0; k < 2; k++) {
            both[k].reverse_pixels(outputs[k], input + from, count, step);
            both[k].scale_plane((float *)outputs[k] + 1024 + to, input + from, count, step, &plane);
            both[k].finish_cold();
        }
        assert_same("a kernel for pixels");
    }
}

START_TEST(unfilter_kernels_agree)
{
    for (size_t round = 0; round < 4 * ROUNDS; round++) {
        start_round();
        size_t pixel_size = 1 + below(8), size = pixel_size * (1 + below(60)), count = 1 + below(28);
        for (size_t i = 0; round % 2 && i < SIZE; i++)
            input[i] = (uint8_t)(input[i] % 5 - 2); /* so that the neighbours often tie */
        for (size_t y = 0; y < count; y++)
            input[y * (size + 1)] = (uint8_t)below(KERNEL_FILTER_PAETH + 1);
        for (int k = 0; k < 2; k++) {
            memcpy(outputs[k], input, SIZE);
            both[k].unfilter(outputs[k], input + SIZE - 1024, count, size, pixel_size);
        }
        assert_same("unfilter");
    }
}

START_TEST(crc_kernels_agree)
{
    static uint8_t bytes[4 * SIZE];
    start_round();
    for (size_t at = 0; at < sizeof bytes; at += 8)
        store64(bytes + at, random_next(&chance));
    for (size_t size = 0; size < sizeof bytes - 64; size += size % SIZE < 1200 ? 1 : 37) {
        const uint8_t *data = bytes + below(64);
        uint32_t before = (uint32_t)random_next(&chance);
        ck_assert_uint_eq(both[0].crc(before, data, size), both[1].crc(before, data, size));
    }
}

START_TEST(feistel_kernels_agree)
{
    for (size_t count = 0; count <= KERNEL_FEISTEL_BATCH; count++) {
        start_round();
        struct kernel_feistel network = {.low_bits = 6 + (unsigned)below(20), .high_count = 64 + (uint32_t)below(9999)};
        memcpy(network.keys, input, sizeof network.keys);
        for (int k = 0; k < 2; k++) {
            uint64_t *numbers = (uint64_t *)outputs[k];
            for (size_t i = 0; i < count; i++)
                numbers[i] = 13 * i;
            both[k].feistel(&network, numbers, count);
        }
        assert_same("feistel");
    }
}

int main(int argc, char **argv)
{
    const TTest *const tests[] = {
        kernels_on_integers_agree, kernels_that_join_runs_agree, crc_kernels_agree,
        feistel_kernels_agree,     float_kernels_agree,          varint_kernels_agree_also_on_malformed_runs,
        resize_kernels_agree,      pixel_kernels_agree,          unfilter_kernels_agree,
        kernels_to_float16_agree,
    };
    if (argc != 2)
        return EXIT_FAILURE;
    for (level = CPU_PLAIN + 1; level <= cpu_best_level(); level++) {
        if (strcmp(argv[1], cpu_level_name(level)) == 0)
            return unit_run("kernel", tests, ARRAY_SIZE(tests));
    }
    return EXIT_SKIPPED;
}
