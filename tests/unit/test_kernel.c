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
        struct kernel_affine affine = {floats[0], floats[1], count % 2};
        size_t from = below(7), to = below(16);
        for (int k = 0; k < 2; k++) {
            float *out = (float *)outputs[k] + to;
            both[k].scale_uint8(out, input + from, count, affine);
            both[k].scale_float(out + 640, floats + from, count, affine);
            both[k].normalize(out + 1280, floats + from, count, floats + 3, floats + ROUNDS);
            both[k].split3(out + 1920, floats + from, count / 3);
            both[k].copy_cold((uint8_t *)(out + 2560) + from, input + to, 3 * count);
            both[k].finish_cold();
        }
        assert_same("a float kernel");
    }
}

START_TEST(varint_kernels_agree_also_on_malformed_runs)
{
    for (size_t round = 0; round < 4 * ROUNDS; round++) {
        start_round();
        size_t count = below(700), size = 0, widest = 1 + below(64);
        for (size_t i = 0; i < count; i++, input[size - 1] &= 0x7f) {
            uint64_t value = random_next(&chance) >> (64 - 1 - below(widest));
            do
                input[size++] = (uint8_t)(value | 0x80);
            while (value >>= 7);
        }
        if (size && round % 4 == 0)
            memset(input + size - 1 - below(size), 0x80, 1 + below(12));
        size_t capacity = count - (count && round % 7 == 0), found[2];
        for (int k = 0; k < 2; k++)
            found[k] = both[k].varints((int64_t *)outputs[k], capacity, (struct bytes){input, size});
        ck_assert_uint_eq(found[0], found[1]);
        if (round % 4)
            ck_assert_uint_eq(found[0], capacity == count ? count : SIZE_MAX);
        if (found[0] != SIZE_MAX)
            assert_same("varints");
        ck_assert_uint_eq(load64(outputs[1] + 8 * capacity), 0);
    }
}

static void random_weights(int16_t *weights, size_t taps)
{
    for (size_t t = 0, left = 1 << KERNEL_WEIGHT_BITS; t < taps; left -= (size_t)weights[t++])
        weights[t] = (int16_t)(t == taps - 1 ? left : below(left + 1));
}

START_TEST(resize_kernels_agree)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        start_round();
        size_t taps = 2 + 2 * below(4), channels = 1 + below(5), width = 1 + below(70), count = 1 + below(60);
        int16_t weights[60 * 8], middle[2][1024] = {{0}};
        uint32_t first[60];
        const uint8_t *rows[8];
        for (size_t t = 0; t < taps; t++)
            rows[t] = input + below(SIZE / 2);
        for (size_t i = 0; i < count; i++) {
            first[i] = (uint32_t)below(width);
            random_weights(weights + i * taps, taps);
        }
        for (int k = 0; k < 2; k++) {
            both[k].blend_rows(middle[k], rows, weights, taps, width * channels);
            both[k].blend_columns(outputs[k], middle[k], &(struct kernel_taps){count, taps, first, weights}, channels);
            memset(outputs[k] + count * channels, 0, 8);
        }
        ck_assert_mem_eq(middle[0], middle[1], sizeof middle[0]);
        assert_same("blend_columns");
    }
}

START_TEST(crc_kernels_agree)
{
    start_round();
    for (size_t size = 0; size < SIZE - 64; size += size < 1200 ? 1 : 37) {
        const uint8_t *data = input + below(64);
        ck_assert_uint_eq(both[0].crc(data, size), both[1].crc(data, size));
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
        crc_kernels_agree,
        feistel_kernels_agree,
        float_kernels_agree,
        varint_kernels_agree_also_on_malformed_runs,
        resize_kernels_agree,
    };
    if (argc != 2)
        return EXIT_FAILURE;
    for (level = CPU_PLAIN + 1; level <= cpu_best_level(); level++) {
        if (strcmp(argv[1], cpu_level_name(level)) == 0)
            return unit_run("kernel", tests, ARRAY_SIZE(tests));
    }
    return EXIT_SKIPPED;
}
