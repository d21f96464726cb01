#include "shard/scan_part.h"

#include "record/schema.h"

static atomic_uint scanning_threads;

void scan_parts_enter(void)
{
    scanning_threads++;
}

void scan_parts_leave(void)
{
    scanning_threads--;
}

/* Returns false if the schema may hold something of a record that the list does not. */
static bool read_records(struct scan_part *part, struct walk *walk, struct schema *schema)
{
    struct part_record *records = (struct part_record *)part->records.data;
    size_t count = 0;
    tfrd_error error; /* the scan meets it again */
    for (; count < SCAN_PART_RECORDS && walk->offset < part->until; count++) {
        struct walk_item item;
        if (walk_next(walk, &item, &error) || item.kind != WALK_RECORD)
            break;
        if (schema_add_record(schema, item.payload, &part->request->limits, &error))
            return false;
        if (unlikely(schema->unparsed) && part->first_unparsed < 0)
            part->first_unparsed = (int64_t)count;
        records[count] = (struct part_record){(uint32_t)item.payload.size, item.crc};
    }
    part->records.size = count * sizeof *records;
    return true;
}

static void *run(void *argument)
{
    struct scan_part *part = argument;
    const struct index_request *request = part->request;
    struct limits limits = request->limits;
    limits.record_bytes = MIN(limits.record_bytes, SCAN_PART_LARGEST_RECORD);
    struct walk_request from_middle = {request->file, &limits, INPUT_AS_IS, request->cancel, part->from, part->until};
    struct walk walk;
    tfrd_error error;
    if (!buffer_reserve(&part->records, SCAN_PART_RECORDS * sizeof(struct part_record)) ||
        walk_open(&walk, &from_middle, &error))
        return NULL;
    struct schema schema;
    schema_init(&schema);
    if (walk_find_header(&walk, part->until - part->from)) {
        part->start = walk.offset;
        if (!read_records(part, &walk, &schema) || !schema_pack(&schema, &part->schema))
            part->records.size = 0;
    }
    schema_deinit(&schema);
    walk_deinit(&walk);
    return NULL;
}

bool scan_part_start(struct scan_part *part, unsigned cores)
{
    part->first_unparsed = -1;
    if (scanning_threads++ < cores && pthread_create(&part->thread, NULL, run, part) == 0)
        return true;
    scanning_threads--;
    return false;
}

void scan_part_finish(struct scan_part *part)
{
    pthread_join(part->thread, NULL);
    scanning_threads--;
}

void scan_part_deinit(struct scan_part *part)
{
    buffer_deinit(&part->records);
    buffer_deinit(&part->schema);
}
