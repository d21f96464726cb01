#include "shard/block.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/guard.h"
#include "base/io.h"
#include "record/frame.h"
#include "shard/restart.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

struct table_walk {
    const struct index_block *block;
    const uint8_t *data;
    struct block_record *records;
    bool matches;
};

static int advise(const uint8_t *data, size_t size, int advice)
{
    size_t before = (uintptr_t)data % (size_t)getpagesize();
    return madvise((void *)(data - before), size + before, advice);
}

void block_read_ahead(const struct block_request *request)
{
    const struct index_block *block = &request->index->blocks[request->block];
    /* The kernel cuts one request down to the disk's own read-ahead size. */
    for (uint64_t at = 0; request->mapping && at < block->bytes; at += 128 * KiB)
        advise(request->mapping + block->offset + at, MIN(block->bytes - at, 128 * KiB), MADV_WILLNEED);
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

/* Returns 0, an errno value, EBADMSG if the shard has changed, or -1 with `error` filled. */
static int copy_block(const struct block_request *request, tfrd_error *error)
{
    const struct index *index = request->index;
    const struct index_block *block = &index->blocks[request->block];
    int fd, number = -1;
    if (file_open(request->shard.file, &fd, error))
        return -1;
    if (index->totals.compression == COMPRESSION_NONE) {
        ssize_t got = io_read_at(fd, request->copy, block->bytes, block->offset);
        number = got < 0 ? errno : got == (ssize_t)block->bytes ? 0 : EBADMSG;
    } else {
        struct input_point point;
        if (!index_read_point(index, &request->shard, request->block, &point, error))
            number = restart_inflate(&(struct restart_request){fd, request->shard.file->identity.size,
                                                               (enum compression)index->totals.compression, &point,
                                                               block->offset, request->copy, block->bytes});
    }
    close(fd);
    return number;
}

int block_load(const struct block_request *request, tfrd_error *error)
{
    const struct shard_file *file = request->shard.file;
    const struct index_block *block = &request->index->blocks[request->block];
    struct table_walk walk = {block, request->copy, request->records, false};
    int number = 0;
    if (request->mapping) {
        walk.data = request->mapping + block->offset;
        advise(walk.data, block->bytes, MADV_POPULATE_READ); /* if it fails, the pages fault in one by one */
    } else if ((number = copy_block(request, error)) < 0) {
        return error->code;
    }
    if (number == 0 && guard_call(fill_table, &walk))
        number = EIO;
    if (walk.matches)
        return TFRD_OK;

    int64_t modified_ns;
    if (file_check(file, &modified_ns, error))
        return error->code;
    if (number && number != EBADMSG) {
        error_system(error, number, "cannot read the shard");
    } else {
        if (request->index->path)
            unlink(request->index->path);
        error_write(error, TFRD_ERROR_DATA,
                    "the records from here on have changed since the shard was scanned\n"
                    "  `tfrd verify` tells whether it is damaged; a new loader scans it afresh");
    }
    error_locate(error, file->path, (int64_t)block->first_number, (int64_t)block->offset);
    return error->code;
}
