#include "shard/scan.h"

#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/cpu.h"
#include "record/frame.h"
#include "record/schema.h"
#include "shard/layout.h"
#include "shard/scan_part.h"
#include "storage/cache_file.h"
#include "storage/path.h"

#define MAX_INDEX_BYTES GiB
#define SCAN_MEMORY (2 * MiB)

/* A plain shard is read in stretches. After each, more cores may join in, or what is done may be saved. */
#define FIRST_STRETCH (256 * KiB)
#define LONGEST_STRETCH (64 * MiB) /* beside which starting a thread costs nothing */
#define SHORTEST_SAVED_STRETCH (8 * MiB)
#define SMALLEST_SHARED_SHARD (4 * MiB)
#define CHECKPOINT_SUFFIX "partial"

struct scan {
    const struct index_request *request;
    struct index *index;
    struct walk walk;
    struct schema schema;
    struct buffer blocks, points;
    struct index_block *open_block; /* the last of `blocks`, while it takes more records */
    uint64_t reported;
    bool is_over;
};

static struct index_point *last_point(const struct scan *scan)
{
    return scan->points.size ? (struct index_point *)(scan->points.data + scan->points.size) - 1 : NULL;
}

/* Writes a zlib stream, and returns its size or 0. */
static size_t deflate_history(const struct input_point *point, uint8_t *packed, size_t room)
{
    struct isal_zstream *stream = malloc(sizeof *stream);
    if (!stream)
        return 0;
    isal_deflate_stateless_init(stream);
    stream->level = 1;
    stream->gzip_flag = IGZIP_ZLIB;
    stream->end_of_stream = 1;
    stream->next_in = (uint8_t *)point->history;
    stream->avail_in = point->history_size;
    stream->next_out = packed;
    stream->avail_out = (uint32_t)room;
    size_t size = isal_deflate_stateless(stream) == COMP_OK ? stream->total_out : 0;
    free(stream);
    return size;
}

static bool add_history(struct buffer *histories, const struct input_point *found, struct index_point *point)
{
    if (found->history_size == 0)
        return true;
    if (!buffer_reserve(histories, INDEX_MAX_HISTORY))
        return false;
    uint8_t *packed = histories->data + histories->size;
    size_t size = deflate_history(found, packed, INDEX_MAX_HISTORY);
    if (size == 0)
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
    if (done <= scan->reported)
        return;
    if (scan->request->progress)
        *scan->request->progress += done - scan->reported;
    scan->reported = done;
}

static int start_block(struct scan *scan, uint64_t offset, uint64_t number, tfrd_error *error)
{
    if (scan->blocks.size + scan->points.size + scan->index->histories.size > MAX_INDEX_BYTES)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "the shard's index would pass 1 GiB\n  split the shard with `tfrd pack --shards`");
    const struct input_point *point = input_point(&scan->walk.input, offset);
    scan->open_block = buffer_extend(&scan->blocks, sizeof(struct index_block));
    if (!scan->open_block || (point && !add_point(scan, point)))
        return error_memory(error);
    *scan->open_block = (struct index_block){.offset = offset, .first_number = number};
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

static inline int add_to_block(struct scan *scan, uint64_t offset, uint64_t number, struct part_record record,
                               tfrd_error *error)
{
    int code = likely(scan->open_block) ? TFRD_OK : start_block(scan, offset, number, error);
    if (code)
        return code;
    struct index_totals *totals = &scan->index->totals;
    totals->records++;
    totals->bytes += record.length + FRAME_OVERHEAD;
    totals->largest_record = MAX(totals->largest_record, record.length);

    struct index_block *block = scan->open_block;
    block->records++;
    block->bytes += record.length + FRAME_OVERHEAD;
    block->digest = index_digest(block->digest, record.length, record.crc);
    if (block->bytes >= (totals->compression == COMPRESSION_NONE ? BLOCK_BYTES_PLAIN : BLOCK_BYTES_COMPRESSED))
        end_block(scan);
    return TFRD_OK;
}

static void note_unparsed(struct scan *scan, uint64_t offset, uint64_t number)
{
    struct index_totals *totals = &scan->index->totals;
    if (totals->unparsed_number < 0) {
        totals->unparsed_number = (int64_t)number;
        totals->unparsed_offset = (int64_t)offset;
    }
}

static int add_record(struct scan *scan, const struct walk_item *item, tfrd_error *error)
{
    int code = schema_add_record(&scan->schema, item->payload, &scan->request->limits, error);
    if (!code)
        code =
            add_to_block(scan, item->offset, item->number, (struct part_record){item->payload.size, item->crc}, error);
    if (code)
        error_locate(error, scan->request->file->path, (int64_t)item->number, (int64_t)item->offset);
    if (unlikely(scan->schema.unparsed))
        note_unparsed(scan, item->offset, item->number);
    return code;
}

static void add_damage(struct scan *scan, const struct damage *damage)
{
    struct index_totals *totals = &scan->index->totals;
    if (totals->skipped == 0)
        totals->first_damage = *damage;
    totals->skipped++;
    end_block(scan);
}

/* Reads the records that start before `offset`. */
static int read_until(struct scan *scan, uint64_t offset, tfrd_error *error)
{
    int code = TFRD_OK;
    while (!code && !scan->is_over && scan->walk.offset < offset) {
        struct walk_item item;
        code = walk_next(&scan->walk, &item, error);
        if (!code && item.kind == WALK_RECORD)
            code = add_record(scan, &item, error);
        else if (!code && item.kind == WALK_DAMAGE)
            add_damage(scan, item.damage);
        else
            scan->is_over = true;
    }
    return code;
}

/* A part that does not start where the walk stands is passed over, and the walk reads its stretch itself. */
static int add_part(struct scan *scan, const struct scan_part *part, tfrd_error *error)
{
    uint64_t offset = scan->walk.offset, number = scan->walk.number;
    size_t count = part->records.size / sizeof(struct part_record);
    if (scan->is_over || count == 0 || part->start != offset)
        return TFRD_OK;
    const struct part_record *records = (const struct part_record *)part->records.data;
    struct bytes schema = {part->schema.data, part->schema.size};
    int code = schema_add_packed(&scan->schema, schema, &scan->request->limits, error);
    for (size_t i = 0; !code && i < count; i++, number++) {
        if ((int64_t)i == part->first_unparsed)
            note_unparsed(scan, offset, number);
        code = add_to_block(scan, offset, number, records[i], error);
        offset += records[i].length + FRAME_OVERHEAD;
    }
    if (code)
        error_locate(error, scan->request->file->path, -1, -1);
    walk_jump(&scan->walk, offset, number);
    return code;
}

/* Reads one stretch, while free cores read those that follow it. */
static int read_stretches(struct scan *scan, unsigned cores, tfrd_error *error)
{
    const struct index_totals *totals = &scan->index->totals;
    uint64_t left = scan->request->file->identity.size - scan->walk.offset;
    uint64_t usual_record = totals->bytes / MAX(totals->records, 1);
    uint64_t stretch = MIN(usual_record * SCAN_PART_RECORDS * 3 / 4, left / MIN(cores, SCAN_MAX_PARTS + 1) + 1);
    stretch = CLAMP(stretch, FIRST_STRETCH, LONGEST_STRETCH);

    struct scan_part parts[SCAN_MAX_PARTS];
    size_t count = 0;
    for (; count < SCAN_MAX_PARTS && (count + 1) * stretch < left && usual_record < SCAN_PART_LARGEST_RECORD; count++) {
        uint64_t from = scan->walk.offset + (count + 1) * stretch;
        parts[count] = (struct scan_part){scan->request, from, from + stretch};
        if (!scan_part_start(&parts[count], cores))
            break;
    }
    int code = read_until(scan, scan->walk.offset + stretch, error);
    for (size_t i = 0; i < count; i++) {
        scan_part_finish(&parts[i]);
        if (!code)
            code = add_part(scan, &parts[i], error);
        if (!code)
            code = read_until(scan, parts[i].until, error);
        scan_part_deinit(&parts[i]);
    }
    return code;
}

static bool is_worth_sharing(const struct shard_file *file)
{
    return file->identity.size >= SMALLEST_SHARED_SHARD && !path_is_url(file->path);
}

static int read_on_free_cores(struct scan *scan, tfrd_error *error)
{
    unsigned cores = cpu_count();
    int code = read_until(scan, FIRST_STRETCH, error);
    while (!code && !scan->is_over)
        code = read_stretches(scan, cores, error);
    return code;
}

uint64_t index_scan_memory(const struct shard_file *file, const struct limits *limits)
{
    (void)limits;
    static atomic_uint cores; /* asking reads files */
    if (!cores)
        cores = cpu_count();
    return SCAN_MEMORY + (is_worth_sharing(file) ? MIN(cores - 1, SCAN_MAX_PARTS) * SCAN_PART_MEMORY : 0);
}

static void resume_from_checkpoint(struct scan *scan, XXH128_hash_t key)
{
    const struct index_request *request = scan->request;
    struct buffer head = {0};
    struct index *saved = calloc(1, sizeof *saved);
    tfrd_error error;
    if (saved && cache_file_load(request->cache_folder, key, CHECKPOINT_SUFFIX, LAYOUT_MAX_HEAD, &head) &&
        layout_unpack(saved, (struct bytes){head.data, head.size}, request->file->identity.size, &request->limits) &&
        buffer_append(&scan->blocks, saved->blocks, saved->block_count * sizeof *saved->blocks)) {
        struct bytes schema = {saved->schema.data, saved->schema.size};
        if (schema_add_packed(&scan->schema, schema, &request->limits, &error) == TFRD_OK) {
            scan->index->totals = saved->totals;
            walk_jump(&scan->walk, saved->totals.bytes, saved->totals.records);
        } else {
            scan->blocks.size = 0;
            schema_deinit(&scan->schema);
        }
    }
    index_free(saved);
    buffer_deinit(&head);
}

/* Between two blocks, and with no damage so far, the scan's state is the index of a shorter shard. */
static void save_checkpoint(const struct scan *scan, XXH128_hash_t key)
{
    struct index so_far = {.totals = scan->index->totals,
                           .blocks = (struct index_block *)scan->blocks.data,
                           .block_count = scan->blocks.size / sizeof(struct index_block)};
    struct buffer head = {0};
    if (!scan->open_block && so_far.totals.skipped == 0 && schema_pack(&scan->schema, &so_far.schema) &&
        layout_pack(&so_far, &head))
        cache_file_save(scan->request->cache_folder, key, CHECKPOINT_SUFFIX, (struct bytes){head.data, head.size});
    buffer_deinit(&so_far.schema);
    buffer_deinit(&head);
}

/* Fetching is dear, so a scan that is interrupted goes on from near where it stopped. */
static int read_with_checkpoints(struct scan *scan, tfrd_error *error)
{
    const struct shard_file *file = scan->request->file;
    char *name = file_real_name(file);
    if (!name)
        return error_memory(error);
    XXH128_hash_t key = XXH3_128bits_withSeed(name, strlen(name), file_mark(file).words[0]);
    free(name);
    resume_from_checkpoint(scan, key);
    int code = TFRD_OK;
    while (!code && !scan->is_over) {
        code = read_until(scan, scan->walk.offset + MAX(SHORTEST_SAVED_STRETCH, scan->walk.offset / 64), error);
        while (!code && !scan->is_over && scan->open_block)
            code = read_until(scan, scan->walk.offset + 1, error);
        if (!code && !scan->is_over)
            save_checkpoint(scan, key);
    }
    char *path = code ? NULL : cache_file_path(scan->request->cache_folder, key, CHECKPOINT_SUFFIX);
    if (path)
        unlink(path);
    free(path);
    return code;
}

static int read_all(struct scan *scan, tfrd_error *error)
{
    const struct shard_file *file = scan->request->file;
    bool is_plain = scan->index->totals.compression == COMPRESSION_NONE;
    if (is_plain && is_worth_sharing(file))
        return read_on_free_cores(scan, error);
    if (is_plain && path_is_url(file->path) && file_has_stable_mark(file) &&
        file->identity.size > SHORTEST_SAVED_STRETCH)
        return read_with_checkpoints(scan, error);
    return read_until(scan, UINT64_MAX, error);
}

/* Leaves its blocks and points in the scan. Sets `is_in_doubt` if it went badly, and the quick inflater or the disk
 * cache may be the cause. */
static int run_scan(struct scan *scan, unsigned flags, bool *is_in_doubt, tfrd_error *error)
{
    const struct index_request *request = scan->request;
    struct walk_request walk = {request->file,
                                &request->limits,
                                INPUT_RECORDS | INPUT_POINTS | flags,
                                request->cancel,
                                .reserve = request->reserve,
                                .reserve_context = request->reserve_context};
    int code = walk_open(&scan->walk, &walk, error);
    if (code)
        return code;
    schema_init(&scan->schema);
    scan->index->totals = (struct index_totals){
        .compression = scan->walk.input.compression, .unparsed_number = -1, .unparsed_offset = -1};
    code = read_all(scan, error);
    if (!code)
        end_block(scan);
    if (!code && !schema_pack(&scan->schema, &scan->index->schema))
        code = error_memory(error);
    bool went_badly = code == TFRD_ERROR_DATA || scan->index->totals.skipped > 0;
    *is_in_doubt = scan->walk.input.has_given_up || (went_badly && scan->walk.reader.has_read_cache);
    schema_deinit(&scan->schema);
    walk_deinit(&scan->walk);
    return code;
}

int scan_shard(struct index *index, const struct index_request *request, tfrd_error *error)
{
    struct scan scan = {.request = request, .index = index};
    bool is_in_doubt = false;
    scan_parts_enter();
    int code = run_scan(&scan, INPUT_QUICK, &is_in_doubt, error);
    if (is_in_doubt) {
        scan.blocks.size = scan.points.size = index->histories.size = index->schema.size = 0;
        scan.open_block = NULL;
        scan.is_over = false;
        code = run_scan(&scan, INPUT_AFRESH, &is_in_doubt, error);
    }
    scan_parts_leave();
    report_progress(&scan, request->file->identity.size);
    index->blocks = (struct index_block *)scan.blocks.data;
    index->points = scan.points.size ? (struct index_point *)scan.points.data : NULL;
    index->block_count = scan.blocks.size / sizeof *index->blocks;
    index->was_scanned = true;
    if (!index->points)
        buffer_deinit(&scan.points);
    return code;
}

/* Whether a walk from `start` meets no good record before `end`, and as much damage as the index says. */
static bool gap_is_damaged(const struct index_request *request, uint64_t start, uint64_t end, uint64_t *damaged)
{
    struct walk walk;
    struct walk_request from_start = {
        request->file, &request->limits, INPUT_AS_IS | INPUT_AFRESH, request->cancel, start, end};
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
