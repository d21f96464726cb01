#include "shard/scan.h"

#include <xxhash.h>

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

static struct index_point *last_point(const struct scan *scan)
{
    return scan->points.size ? (struct index_point *)(scan->points.data + scan->points.size) - 1 : NULL;
}

static bool add_history(struct buffer *histories, const struct input_point *found, struct index_point *point)
{
    if (found->history_size == 0)
        return true;
    uLongf size = compressBound(found->history_size);
    if (!buffer_reserve(histories, size))
        return false;
    uint8_t *packed = histories->data + histories->size;
    if (compress2(packed, &size, found->history, found->history_size, Z_BEST_SPEED) != Z_OK)
        return false;
    point->history_at = histories->size;
    point->history_size = (uint32_t)size;
    point->history_hash = XXH3_64bits(packed, size);
    histories->size += size;
    return true;
}

static bool add_point(struct scan *scan, const struct input_point *found)
{
    struct index_point point = {.stored_at = found->stored_at, .offset = found->offset, .bits = found->bits};
    const struct index_point *last = last_point(scan);
    if (last && last->stored_at == point.stored_at && last->bits == point.bits)
        point = *last;
    else if (!add_history(&scan->index->histories, found, &point))
        return false;
    return buffer_append(&scan->points, &point, sizeof point);
}

static void report_progress(struct scan *scan, uint64_t done)
{
    if (scan->request->progress)
        *scan->request->progress += done - scan->reported;
    scan->reported = done;
}

static int start_block(struct scan *scan, const struct walk_item *item, tfrd_error *error)
{
    if (scan->blocks.size + scan->points.size + scan->index->histories.size > MAX_INDEX_BYTES)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "the shard's index would pass 1 GiB\n  split the shard with `tfrd pack --shards`");
    const struct input_point *point = input_point(&scan->walk.input, item->offset);
    scan->open_block = buffer_extend(&scan->blocks, sizeof(struct index_block));
    if (!scan->open_block || (point && !add_point(scan, point)))
        return error_memory(error);
    *scan->open_block = (struct index_block){.offset = item->offset, .first_number = item->number};
    return TFRD_OK;
}

static void end_block(struct scan *scan)
{
    const struct index_block *block = scan->open_block;
    if (block && scan->points.size)
        last_point(scan)->stored_end = input_stored_end(&scan->walk.input, block->offset + block->bytes);
    scan->open_block = NULL;
    report_progress(scan, scan->walk.input.consumed);
}

static int add_record(struct scan *scan, const struct walk_item *item, tfrd_error *error)
{
    int code = scan->open_block ? TFRD_OK : start_block(scan, item, error);
    if (!code)
        code = schema_add_record(&scan->schema, item->payload, &scan->request->limits, error);
    if (code) {
        error_locate(error, scan->request->file->path, (int64_t)item->number, (int64_t)item->offset);
        return code;
    }
    struct index_totals *totals = &scan->index->totals;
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
    if (block->bytes >= (totals->compression == COMPRESSION_NONE ? BLOCK_BYTES_PLAIN : BLOCK_BYTES_COMPRESSED))
        end_block(scan);
    return TFRD_OK;
}

static void add_damage(struct scan *scan, const struct damage *damage)
{
    struct index_totals *totals = &scan->index->totals;
    if (totals->skipped == 0)
        totals->first_damage = *damage;
    totals->skipped++;
    end_block(scan);
}

static int read_all(struct scan *scan, tfrd_error *error)
{
    for (;;) {
        struct walk_item item;
        int code = walk_next(&scan->walk, &item, error);
        if (!code && item.kind == WALK_RECORD)
            code = add_record(scan, &item, error);
        else if (!code && item.kind == WALK_DAMAGE)
            add_damage(scan, item.damage);
        if (code || item.kind == WALK_END)
            return code;
    }
}

int scan_shard(struct index *index, const struct index_request *request, tfrd_error *error)
{
    struct scan scan = {.request = request, .index = index};
    struct walk_request walk = {request->file,
                                &request->limits,
                                INPUT_RECORDS | INPUT_POINTS,
                                request->cancel,
                                .reserve = request->reserve,
                                .reserve_context = request->reserve_context};
    int code = walk_open(&scan.walk, &walk, error);
    if (code)
        return code;
    schema_init(&scan.schema);
    index->totals =
        (struct index_totals){.compression = scan.walk.input.compression, .unparsed_number = -1, .unparsed_offset = -1};

    code = read_all(&scan, error);
    if (!code)
        end_block(&scan);
    if (!code && !schema_pack(&scan.schema, &index->schema))
        code = error_memory(error);
    report_progress(&scan, request->file->identity.size);
    index->blocks = (struct index_block *)scan.blocks.data;
    index->points = (struct index_point *)scan.points.data;
    index->block_count = scan.blocks.size / sizeof *index->blocks;
    index->was_scanned = true;
    schema_deinit(&scan.schema);
    walk_deinit(&scan.walk);
    return code;
}

/* Whether a walk from `start` meets no good record before `end`, and as much damage as the index says. */
static bool gap_is_damaged(const struct index_request *request, uint64_t start, uint64_t end, uint64_t *damaged)
{
    struct walk walk;
    struct walk_request from_start = {request->file, &request->limits, INPUT_AS_IS, request->cancel, start, end};
    tfrd_error error;
    if (walk_open(&walk, &from_start, &error))
        return false;
    struct walk_item item;
    int code = walk_next(&walk, &item, &error);
    while (!code && item.kind == WALK_DAMAGE) {
        ++*damaged;
        code = walk_next(&walk, &item, &error);
    }
    walk_deinit(&walk);
    return !code && (item.kind == WALK_END ? end == request->file->identity.size : item.offset == end);
}

bool scan_confirms_damage(const struct index *index, const struct index_request *request)
{
    if (index->totals.skipped == 0)
        return true;
    if (index->totals.compression != COMPRESSION_NONE)
        return false; /* a stream's own check covers all of it, so only a whole pass can tell */
    uint64_t start = 0, damaged = 0;
    for (size_t i = 0; i <= index->block_count; i++) {
        bool is_tail = i == index->block_count;
        uint64_t end = is_tail ? request->file->identity.size : index->blocks[i].offset;
        if (start < end && !gap_is_damaged(request, start, end, &damaged))
            return false;
        if (!is_tail)
            start = end + index->blocks[i].bytes;
    }
    return damaged == index->totals.skipped;
}
