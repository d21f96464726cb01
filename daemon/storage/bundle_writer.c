#include "storage/bundle_writer.h"

#include <stdlib.h>
#include <xxhash.h>

#include "storage/path.h"

#define HEAD_PARTS 20 /* at most, so that an open takes few requests */
#define SMALLEST_HEAD_PART (4 * MiB)
#define LARGEST_PART (256 * MiB) /* but for one that holds a single larger index */

static struct bundle_entry *entries_of(const struct bundle_writer *writer)
{
    return (struct bundle_entry *)writer->entries.data;
}

static size_t count_of(const struct bundle_writer *writer)
{
    return writer->entries.size / sizeof(struct bundle_entry);
}

void bundle_writer_init(struct bundle_writer *writer, struct storage *storage, const char *folder, uint64_t head_bytes)
{
    *writer =
        (struct bundle_writer){.storage = storage,
                               .folder = folder,
                               .heads.full_size = CLAMP(head_bytes / HEAD_PARTS, SMALLEST_HEAD_PART, LARGEST_PART),
                               .histories.full_size = LARGEST_PART};
}

void bundle_writer_deinit(struct bundle_writer *writer)
{
    buffer_deinit(&writer->entries);
    buffer_deinit(&writer->heads.content);
    buffer_deinit(&writer->histories.content);
}

/* Takes `path`, which is NULL for want of memory. */
static int put(struct storage *storage, char *path, const struct buffer *content, tfrd_error *error)
{
    int code =
        path ? storage_put(storage, path, (struct bytes){content->data, content->size}, error) : error_memory(error);
    free(path);
    return code;
}

static int store_part(struct bundle_writer *writer, struct bundle_part *part, tfrd_error *error)
{
    if (part->content.size == 0)
        return TFRD_OK;
    uint64_t hash = XXH3_64bits(part->content.data, part->content.size);
    for (; part->first_entry < count_of(writer); part->first_entry++) {
        struct bundle_facts *facts = &entries_of(writer)[part->first_entry].facts;
        struct bundle_span *span = part == &writer->heads ? &facts->head : &facts->histories;
        span->part = hash;
        span->part_size = part->content.size;
    }
    int code = put(writer->storage, bundle_part_path(writer->folder, hash), &part->content, error);
    part->content.size = 0;
    return code;
}

static int add_to_part(struct bundle_writer *writer, struct bundle_part *part, struct bytes bytes,
                       struct bundle_span *span, tfrd_error *error)
{
    int code = part->content.size >= part->full_size ? store_part(writer, part, error) : TFRD_OK;
    *span = (struct bundle_span){.at = part->content.size, .size = bytes.size};
    if (!code && bytes.size && !buffer_append(&part->content, bytes.data, bytes.size))
        code = error_memory(error);
    return code;
}

int bundle_writer_add(struct bundle_writer *writer, struct bundle_entry entry, struct bytes head,
                      struct bytes histories, tfrd_error *error)
{
    int code = add_to_part(writer, &writer->heads, head, &entry.facts.head, error);
    if (!code)
        code = add_to_part(writer, &writer->histories, histories, &entry.facts.histories, error);
    if (!code && !buffer_append(&writer->entries, &entry, sizeof entry))
        code = error_memory(error);
    return code;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(((const struct bundle_entry *)left)->path, ((const struct bundle_entry *)right)->path);
}

static bool keep_others(struct bundle_writer *writer, const struct bundle *old)
{
    size_t own_count = count_of(writer);
    qsort(entries_of(writer), own_count, sizeof(struct bundle_entry), compare_paths);
    for (const struct bundle_entry *entry = old->entries; entry < old->entries + old->count; entry++) {
        bool is_replaced = bsearch(entry, entries_of(writer), own_count, sizeof *entry, compare_paths) != NULL;
        if (!is_replaced && !buffer_append(&writer->entries, entry, sizeof *entry))
            return false;
    }
    return true;
}

/* Parts are few, so a plain list serves. Says whether this one is new to it. */
static bool note_part(struct buffer *parts, const struct bundle_span *span, bool *has_failed)
{
    for (size_t at = 0; at < parts->size; at += sizeof span->part) {
        if (load64(parts->data + at) == span->part)
            return false;
    }
    *has_failed |= !buffer_append(parts, &span->part, sizeof span->part);
    return span->part_size > 0;
}

/* One that cannot be removed only takes room. */
static void remove_unused_parts(const struct bundle_writer *writer, const struct bundle *old)
{
    struct buffer seen = {0};
    bool has_failed = false;
    for (size_t i = 0; i < count_of(writer); i++) {
        note_part(&seen, &entries_of(writer)[i].facts.head, &has_failed);
        note_part(&seen, &entries_of(writer)[i].facts.histories, &has_failed);
    }
    for (size_t i = 0; !has_failed && i < 2 * old->count; i++) {
        const struct bundle_facts *facts = &old->entries[i / 2].facts;
        const struct bundle_span *span = i % 2 ? &facts->histories : &facts->head;
        char *path = note_part(&seen, span, &has_failed) ? bundle_part_path(writer->folder, span->part) : NULL;
        tfrd_error ignored;
        if (path)
            storage_remove(writer->storage, path, &ignored);
        free(path);
    }
    buffer_deinit(&seen);
}

int bundle_writer_finish(struct bundle_writer *writer, tfrd_error *error)
{
    int code = store_part(writer, &writer->heads, error);
    if (!code)
        code = store_part(writer, &writer->histories, error);
    if (code || count_of(writer) == 0)
        return code;

    /* A bucket denies a missing object to those who may not list it. */
    struct bundle old;
    code = bundle_load(&old, writer->storage, writer->folder, NULL, error);
    if (code && code != TFRD_ERROR_ACCESS)
        return code;
    struct buffer directory = {0};
    if (keep_others(writer, &old) && bundle_pack(entries_of(writer), count_of(writer), &directory))
        code = put(writer->storage, path_join(writer->folder, BUNDLE_NAME, false), &directory, error);
    else
        code = error_memory(error);
    if (!code)
        remove_unused_parts(writer, &old);
    writer->entries.size = 0; /* some point into the old directory */
    buffer_deinit(&directory);
    bundle_deinit(&old);
    return code;
}

int bundle_probe(struct storage *storage, const char *folder, tfrd_error *error)
{
    char *path = path_join(folder, BUNDLE_NAME "-probe", false);
    int code = path ? storage_put(storage, path, bytes_of("tfrd\n"), error) : error_memory(error);
    tfrd_error ignored; /* the right to write is enough */
    if (!code)
        storage_remove(storage, path, &ignored);
    free(path);
    return code;
}
