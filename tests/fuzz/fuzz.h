/* What the libFuzzer targets share. */
#pragma once

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/io.h"
#include "feature/fill.h"
#include "record/frame.h"

#define FUZZ_LIMITS ((struct limits){.record_bytes = MiB, .pixels = 65536, .keys = 64, .shards = 8})
#define FUZZ_MAX_ROWS 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A file that holds these bytes, read from its start. */
static inline int fuzz_file(const uint8_t *data, size_t size)
{
    int fd = memfd_create("fuzz", 0);
    bool ok = io_write(fd, data, size) && lseek(fd, 0, SEEK_SET) == 0;
    assert(ok);
    return fd;
}

/* A record on the heap, with exactly the slack that parsers may use. The caller frees its frame. */
static inline struct fill_row fuzz_row(const uint8_t *payload, size_t size)
{
    uint8_t *frame = calloc(1, FRAME_OVERHEAD + size + FRAME_SLACK);
    frame_write_header(frame, size);
    memcpy(frame + FRAME_HEADER, payload, size);
    store32(frame + FRAME_HEADER + size, crc_masked(payload, size));
    return (struct fill_row){frame, (uint32_t)size, crc_masked(payload, size)};
}

/* Fills one batch in a slot of exactly the size that the plan asks for, growing it as a stream would. */
static inline int fuzz_fill(const struct plan *plan, const struct fill_row *rows, size_t count, tfrd_error *error)
{
    static const atomic_bool never;
    struct fill_workspace *workspace = fill_workspace_new();
    struct cache_counters counters = {0};
    struct extent *extents = calloc(plan->extent_count + 1, sizeof *extents);
    struct fill_result result = {plan->slot_bytes};
    int code = TFRD_OK;
    for (uint64_t size = 0; !code && size < result.bytes && result.bytes < 4 * MiB;) {
        size = round_up(result.bytes + (size ? result.bytes / 4 : 0), OUTPUT_ALIGNMENT);
        struct fill_task task = {rows,
                                 0,
                                 count,
                                 count,
                                 .slot = aligned_alloc(OUTPUT_ALIGNMENT, size),
                                 .slot_bytes = size,
                                 .is_cold = size % 128,
                                 .extents = extents,
                                 .counters = &counters,
                                 .cancel = &never};
        code = fill_run(plan, workspace, &task, &result, error);
        free(task.slot);
    }
    free(extents);
    fill_workspace_free(workspace);
    return code;
}
