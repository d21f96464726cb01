#include "shard/scan.h"

#include <fcntl.h>

#include "record/frame.h"
#include "record/schema.h"

#define MAX_INDEX_BYTES GiB

struct scan {
    const struct index_request *request;
    struct index *index;
    struct walk walk;
    struct schema schema;
    struct buffer blocks, points;
    struct index_block *open_block; /* the last of `blocks`, while it takes more records */
    uint64_t reported;
};

static bool add_point(struct scan *scan, const struct input_point *found)
{
    struct index_point point = {.stored_at = found->stored_at, .offset = found->offset, .bits = found->bits};
    if (scan->points.size) {
        struct index_point last = ((struct index_point *)(scan->points.data + scan->points.size))[-1];
        if (last.stored_at == point.stored_at && last.bits == point.bits)
            return buffer_append(&scan->points, &last, sizeof last);
    }
    struct buffer *windows = &scan->index->windows;
    uLongf size = compressBound(found->window_size);
    if (!buffer_reserve(windows, size) ||
        compress2(windows->data + windows->size, &size, found->window, found->window_size, Z_BEST_SPEED) != Z_OK)
        return false;
    point.window_at = windows->size;
    point.window_size = (uint32_t)size;
    windows->size += size;
    return buffer_append(&scan->points, &point, sizeof point);
}

static int start_block(struct scan *scan, const struct walk_item *item, tfrd_error *error)
{
    if (scan->blocks.size + scan->points.size + scan->index->windows.size > MAX_INDEX_BYTES)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "the shard's index would pass 1 GiB\n  split the shard with `tfrd pack --shards`");
    const struct input_point *point = input_point(&scan->walk.input, item->offset);
    scan->open_block = buffer_extend(&scan->blocks, sizeof(struct index_block));
    if (!scan->open_block || (point && !add_point(scan, point)))
        return error_memory(error);
    *scan->open_block = (struct index_block){.offset = item->offset, .first_number = item->number};
    return TFRD_OK;
}

static void report_progress(struct scan *scan, uint64_t done)
{
    if (scan->request->progress)
        *scan->request->progress += done - scan->reported;
    scan->reported = done;
}

static int add_record(struct scan *scan, const struct walk_item *item, tfrd_error *error)
{
    struct index_totals *totals = &scan->index->totals;
    int code = scan->open_block ? TFRD_OK : start_block(scan, item, error);
    if (code || (code = schema_add_record(&scan->schema, item->payload, &scan->request->limits, error))) {
        error_locate(error, scan->request->file->path, (int64_t)item->number, (int64_t)item->offset);
        return code;
    }
    if (scan->schema.unparsed && totals->unparsed_number < 0) {
        totals->unparsed_number = (int64_t)item->number;
        totals->unparsed_offset = (int64_t)item->offset;
    }
    uint32_t length = (uint32_t)item->payload.size;
    totals->records++;
    totals->bytes += length + FRAME_OVERHEAD;
    totals->largest_record = MAX(totals->largest_record, length);

    struct index_block *block = scan->open_block;
    block->records++;
    block->bytes += length + FRAME_OVERHEAD;
    block->digest = index_digest(block->digest, length, item->crc);
    if (block->bytes >= (totals->compression == COMPRESSION_NONE ? BLOCK_BYTES_PLAIN : BLOCK_BYTES_COMPRESSED)) {
        scan->open_block = NULL;
        report_progress(scan, scan->walk.input.consumed);
    }
    return TFRD_OK;
}

static int read_all(struct scan *scan, tfrd_error *error)
{
    struct index_totals *totals = &scan->index->totals;
    for (;;) {
        struct walk_item item;
        int code = walk_next(&scan->walk, &item, error);
        if (code || item.kind == WALK_END)
            return code;
        if (item.kind == WALK_DAMAGE) {
            if (totals->skipped++ == 0)
                totals->first_damage = *item.damage;
            scan->open_block = NULL;
            report_progress(scan, scan->walk.input.consumed);
        } else if ((code = add_record(scan, &item, error))) {
            return code;
        }
    }
}

int scan_shard(struct index *index, int fd, const struct index_request *request, tfrd_error *error)
{
    const struct shard_file *file = request->file;
    struct scan scan = {.request = request, .index = index};
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    int code = walk_init(&scan.walk, fd, file->identity.size, file->path, &request->limits,
                         INPUT_RECORDS | INPUT_POINTS, error);
    if (code)
        return code;
    scan.walk.cancel = request->cancel;
    schema_init(&scan.schema);
    index->totals =
        (struct index_totals){.compression = scan.walk.input.compression, .unparsed_number = -1, .unparsed_offset = -1};

    code = read_all(&scan, error);
    if (!code && !schema_pack(&scan.schema, &index->schema))
        code = error_memory(error);
    report_progress(&scan, file->identity.size);
    index->blocks = (struct index_block *)scan.blocks.data;
    index->points = (struct index_point *)scan.points.data;
    index->block_count = scan.blocks.size / sizeof *index->blocks;
    index->was_scanned = true;
    schema_deinit(&scan.schema);
    walk_deinit(&scan.walk);
    return code;
}
