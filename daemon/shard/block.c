#include "shard/block.h"

#include <assert.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/guard.h"
#include "record/frame.h"
#include "shard/obtain.h"
#include "shard/restart.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* The kernel cuts one request for read-ahead down to the disk's own size for it. */
#define READ_AHEAD_STEP (128 * KiB)

enum outcome {
    LOADED,
    CHANGED,    /* the bytes are not those that were scanned */
    UNREADABLE, /* the error is filled, but not yet located */
    FAILED,     /* the error is whole */
};

struct table_walk {
    const struct index_block *block;
    const uint8_t *data;
    struct block_record *records;
    bool matches;
};

static const struct index_block *block_of(const struct block_request *request)
{
    assert(request->block < request->index->block_count);
    return &request->index->blocks[request->block];
}

static void advise(const uint8_t *data, size_t size, int advice)
{
    size_t before = (uintptr_t)data % (size_t)getpagesize();
    madvise((void *)(data - before), size + before, advice);
}

void block_read_ahead(const struct block_request *request)
{
    const struct index_block *block = block_of(request);
    for (uint64_t at = 0; request->mapping && at < block->bytes; at += READ_AHEAD_STEP)
        advise(request->mapping + block->offset + at, MIN(block->bytes - at, READ_AHEAD_STEP), MADV_WILLNEED);
}

void block_unload(const uint8_t *data, size_t size)
{
    advise(data, size, MADV_DONTNEED);
}

static void fill_table(void *context)
{
    struct table_walk *walk = context;
    const struct index_block *block = walk->block;
    uint64_t at = 0, digest = 0;
    for (uint32_t i = 0; i < block->records; i++) {
        if (block->bytes - at < FRAME_OVERHEAD)
            return;
        uint32_t length = load32(walk->data + at);
        if (length > block->bytes - at - FRAME_OVERHEAD)
            return;
        __builtin_prefetch(walk->data + at + 8 * (uint64_t)(length + FRAME_OVERHEAD)); /* if lengths are alike */
        uint32_t crc = load32(walk->data + at + FRAME_HEADER + length);
        walk->records[i] = (struct block_record){(uint32_t)at, crc};
        digest = index_digest(digest, length, crc);
        at += length + FRAME_OVERHEAD;
    }
    walk->records[block->records] = (struct block_record){.offset = block->bytes};
    walk->matches = at == block->bytes && digest == block->digest;
}

static enum outcome make_table(const struct block_request *request, const uint8_t *data, tfrd_error *error)
{
    struct table_walk walk = {block_of(request), data, request->records, false};
    if (guard_call(fill_table, &walk)) {
        error_system(error, EIO, "cannot read the shard");
        return UNREADABLE;
    }
    return walk.matches ? LOADED : CHANGED;
}

static enum outcome load_mapped(const struct block_request *request, tfrd_error *error)
{
    const struct index_block *block = block_of(request);
    const uint8_t *data = request->mapping + block->offset;
    advise(data, block->bytes, MADV_POPULATE_READ); /* if it fails, the pages fault in one by one */
    return make_table(request, data, error);
}

static enum outcome copy_plain(const struct block_request *request, struct file_reader *reader, tfrd_error *error)
{
    const struct index_block *block = block_of(request);
    ssize_t got = file_reader_read(reader, request->copy, block->bytes, block->offset);
    if (got < 0) {
        *error = reader->error;
        return UNREADABLE;
    }
    return got == (ssize_t)block->bytes ? LOADED : CHANGED;
}

static enum outcome copy_inflated(const struct block_request *request, struct file_reader *reader, tfrd_error *error)
{
    const struct index *index = request->index;
    const struct index_block *block = block_of(request);
    struct input_point point;
    if (index_obtain_point(index, &request->shard, request->block, &point, error))
        return FAILED;
    struct restart_request restart = {.reader = reader,
                                      .compression = (enum compression)index->totals.compression,
                                      .point = &point,
                                      .stored_end = index->points[request->block].stored_end,
                                      .offset = block->offset,
                                      .data = request->copy,
                                      .size = block->bytes};
    enum restart_result result = restart_inflate(&restart);
    if (result == RESTART_UNREADABLE) {
        *error = reader->error;
        return UNREADABLE;
    }
    return result == RESTART_DONE ? LOADED : CHANGED;
}

static enum outcome copy_and_tabulate(const struct block_request *request, struct file_reader *reader,
                                      tfrd_error *error)
{
    bool is_plain = request->index->totals.compression == COMPRESSION_NONE;
    enum outcome outcome = is_plain ? copy_plain(request, reader, error) : copy_inflated(request, reader, error);
    return outcome == LOADED ? make_table(request, request->copy, error) : outcome;
}

static bool payloads_are_good(const struct block_request *request)
{
    const struct block_record *end = request->records + block_of(request)->records;
    for (const struct block_record *record = request->records; record < end; record++) {
        size_t length = record[1].offset - record->offset - FRAME_OVERHEAD;
        if (crc_payload(request->copy + record->offset + FRAME_HEADER, length) != record->crc)
            return false;
    }
    return true;
}

/* The disk cache keeps whatever was once fetched, right or not. So what came from it has to pass the records' own CRCs
 * now, while it can still be fetched again. */
static enum outcome load_copied(const struct block_request *request, struct file_reader *reader, tfrd_error *error)
{
    reader->has_read_cache = false;
    enum outcome outcome = copy_and_tabulate(request, reader, error);
    if (reader->has_read_cache && (outcome == CHANGED || (outcome == LOADED && !payloads_are_good(request)))) {
        reader->is_afresh = true;
        outcome = copy_and_tabulate(request, reader, error);
    }
    return outcome;
}

/* A shard that was removed, replaced or cut is the better explanation, so that is looked for first. */
static void explain(const struct block_request *request, enum outcome outcome, tfrd_error *error)
{
    const struct shard_file *file = request->shard.file;
    int64_t modified_ns;
    if (outcome == FAILED || file_check(file, &modified_ns, error))
        return;
    if (outcome == CHANGED) {
        index_distrust(request->index, &request->shard);
        error_write(error, TFRD_ERROR_DATA,
                    "the records from here on have changed since the shard was scanned\n"
                    "  `tfrd verify` tells whether it is damaged; a new loader scans it afresh");
    }
    const struct index_block *block = block_of(request);
    error_locate(error, file->path, (int64_t)block->first_number, (int64_t)block->offset);
}

/* How many of the requests, from the first on, are for blocks that follow each other and are loaded alike. */
static size_t count_neighbours(const struct block_request *requests, size_t count)
{
    size_t found = 1;
    while (found < count && requests[found].index == requests->index &&
           requests[found].block == requests->block + found && !requests[found].mapping == !requests->mapping)
        found++;
    return found;
}

static size_t load_neighbours(const struct block_request *requests, size_t count, tfrd_error *error)
{
    struct file_reader reader;
    bool copies = !requests->mapping;
    if (copies && file_reader_open(&reader, requests->shard.file, requests->shard.cancel, error))
        return 0;
    if (copies && requests->index->totals.compression == COMPRESSION_NONE) {
        const struct index_block *first = block_of(requests), *last = block_of(requests + count - 1);
        file_reader_expect(&reader, first->offset, last->offset + last->bytes - first->offset);
    }
    size_t loaded = 0;
    for (; loaded < count; loaded++) {
        const struct block_request *request = &requests[loaded];
        assert(!request->mapping != !request->copy);
        enum outcome outcome = copies ? load_copied(request, &reader, error) : load_mapped(request, error);
        if (outcome != LOADED) {
            explain(request, outcome, error);
            break;
        }
    }
    if (copies)
        file_reader_close(&reader);
    return loaded;
}

size_t block_load_run(const struct block_request *requests, size_t count, tfrd_error *error)
{
    size_t done = 0;
    while (done < count) {
        size_t neighbours = count_neighbours(requests + done, count - done);
        size_t loaded = load_neighbours(requests + done, neighbours, error);
        done += loaded;
        if (loaded < neighbours)
            break;
    }
    return done;
}

int block_load(const struct block_request *request, tfrd_error *error)
{
    return block_load_run(request, 1, error) == 1 ? TFRD_OK : error->code;
}
