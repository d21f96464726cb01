/* What memory allows: every core moves records from memory to 64 MiB of output with the daemon's own kernels, and does
 * nothing else. It prints records/s.
 *
 *     bare_copy copy|scale ordered|shuffled RECORD_BYTES RECORDS
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "base/macro.h"
#include "base/random.h"
#include "kernel/kernel.h"
#include "proto/clock.h"

#define OUTPUT_BYTES (64 * MiB)
#define RUN_US 1000000
#define FETCHED_AHEAD (8 * KiB)

static struct {
    bool scales, is_shuffled;
    size_t record_bytes, row_bytes, records;
    uint8_t *input;
} work;

struct mover {
    pthread_t thread;
    size_t first_record;
    uint8_t *output;
    size_t output_rows;
    double rate;
};

static const uint8_t *record_at(const struct mover *mover, uint64_t step)
{
    uint64_t number = mover->first_record + step;
    return work.input + (work.is_shuffled ? random_derive(1, number) : number) % work.records * work.record_bytes;
}

static void *move(void *argument)
{
    struct mover *mover = argument;
    const struct kernels *kernels = kernels_best();
    uint64_t start_us = clock_us(), step = 0, ahead = divide_up(FETCHED_AHEAD, work.record_bytes);
    while (clock_us() - start_us < RUN_US) {
        for (size_t row = 0; row < mover->output_rows; row++, step++) {
            uint8_t *out = mover->output + row * work.row_bytes;
            const uint8_t *in = record_at(mover, step), *next = record_at(mover, step + ahead);
            if (work.scales)
                kernels->scale_uint8((float *)out, in, work.record_bytes, (struct kernel_affine){0.5f, 1, next});
            else
                kernels->copy_cold(out, in, work.record_bytes, next);
        }
    }
    mover->rate = 1e6 * (double)step / (double)(clock_us() - start_us);
    return NULL;
}

/* Not zeros, which some memory moves twice as fast. */
static uint8_t *make_noise(size_t size)
{
    size = round_up(size, CACHE_LINE);
    uint8_t *bytes = aligned_alloc(CACHE_LINE, size);
    if (!bytes)
        abort();
    struct random random = {0};
    for (size_t at = 0; at < size; at += 8)
        store64(bytes + at, random_next(&random));
    return bytes;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return EXIT_FAILURE;
    work.scales = strcmp(argv[1], "scale") == 0;
    work.is_shuffled = strcmp(argv[2], "shuffled") == 0;
    work.record_bytes = strtoull(argv[3], NULL, 10);
    work.records = strtoull(argv[4], NULL, 10);
    work.row_bytes = work.record_bytes * (work.scales ? sizeof(float) : 1);
    work.input = make_noise(work.records * work.record_bytes);

    unsigned cores = cpu_count();
    struct mover *movers = calloc(cores, sizeof *movers);
    if (!movers)
        abort();
    for (unsigned i = 0; i < cores; i++) {
        movers[i].first_record = i * work.records / cores;
        movers[i].output_rows = divide_up(OUTPUT_BYTES / cores, work.row_bytes);
        movers[i].output = make_noise(movers[i].output_rows * work.row_bytes);
    }
    for (unsigned i = 0; i < cores; i++) {
        if (pthread_create(&movers[i].thread, NULL, move, &movers[i]))
            abort();
    }
    double rate = 0;
    for (unsigned i = 0; i < cores; i++) {
        pthread_join(movers[i].thread, NULL);
        rate += movers[i].rate;
        free(movers[i].output);
    }
    free(movers);
    free(work.input);
    printf("%.0f\n", rate);
    return EXIT_SUCCESS;
}
