#include "shard/store.h"

#include <stdlib.h>

#include "base/io.h"
#include "shard/layout.h"
#include "storage/local.h"

#define MAGIC "tfrdone2" /* the digit is the label's version */

/* The pieces of a shard that are compared where its times and its mark cannot vouch for it. */
#define SAMPLES_OF_A_COPY 64
#define SAMPLES_AFTER_A_REMOUNT 8

/* The file is this, the index's head, and its histories. */
struct label {
    char magic[8];
    struct file_identity shard;
    struct file_mark own_mark; /* of the index's file, which tells whether it has been copied */
    uint64_t sample;
    uint64_t head_size, histories_size;
};

static bool is_same_mark(struct file_mark left, struct file_mark right)
{
    return memcmp(&left, &right, sizeof left) == 0;
}

static uint64_t sample(const struct store_place *place)
{
    if (place->is_beside)
        return file_reader_sample(place->shard, SAMPLES_OF_A_COPY);
    return file_has_stable_mark(place->shard->file) ? 0 : file_reader_sample(place->shard, SAMPLES_AFTER_A_REMOUNT);
}

static bool is_fresh(const struct label *label, const struct store_place *place, const struct shard_file *own)
{
    const struct shard_file *shard = place->shard->file;
    const struct file_identity *then = &label->shard, *now = &shard->identity;
    if (IS_FUZZING)
        return then->size <= now->size;
    if (then->size != now->size)
        return false;
    bool has_same_time = then->modified_ns == now->modified_ns;
    if (place->is_beside) {
        /* A copy has new times, so only its content can vouch for it. */
        bool is_copy = !is_same_mark(label->own_mark, file_mark(own));
        return (is_copy || has_same_time) && label->sample == sample(place);
    }
    if (!has_same_time)
        return false;
    if (file_has_stable_mark(shard))
        return is_same_mark(then->mark, now->mark) && then->changed_ns == now->changed_ns;

    /* A new mount may bring new numbers, and new times of the last change with them. An object that has no version has
     * no times either. */
    if (is_same_mark(then->mark, now->mark) && now->modified_ns != 0)
        return then->changed_ns == now->changed_ns;
    return label->sample == sample(place);
}

/* An index's file while it is read. */
struct saved {
    struct shard_file file;
    struct file_reader reader;
    struct label label;
};

static void saved_close(struct saved *saved)
{
    file_reader_close(&saved->reader);
    file_deinit(&saved->file);
}

/* Reads the label. On failure nothing is left to close. */
static bool saved_open(struct saved *saved, const char *path)
{
    tfrd_error *ignored = &saved->reader.error;
    enum file_type type;
    if (storage_stat(local_storage(), &(struct stat_request){path}, &saved->file, &type, ignored) ||
        type != FILE_REGULAR)
        return false;
    struct label *label = &saved->label;
    if (file_reader_open(&saved->reader, &saved->file, NULL, ignored) == TFRD_OK &&
        file_reader_read(&saved->reader, label, sizeof *label, 0) == sizeof *label &&
        memcmp(label->magic, MAGIC, sizeof label->magic) == 0)
        return true;
    saved_close(saved);
    return false;
}

bool store_peek(const char *path, struct file_identity *shard)
{
    struct saved saved;
    if (!saved_open(&saved, path))
        return false;
    *shard = saved.label.shard;
    saved_close(&saved);
    return true;
}

static bool read_head(struct index *index, struct saved *saved, const struct limits *limits)
{
    const struct label *label = &saved->label;
    uint64_t after_label = saved->file.identity.size - sizeof *label;
    if (label->head_size > MIN(after_label, LAYOUT_MAX_HEAD) || label->histories_size != after_label - label->head_size)
        return false;
    uint8_t *head = malloc(label->head_size + 1);
    bool is_sound =
        head && file_reader_read(&saved->reader, head, label->head_size, sizeof *label) == (ssize_t)label->head_size &&
        layout_unpack(index, (struct bytes){head, label->head_size}, label->shard.size, limits);
    free(head);
    return is_sound;
}

static bool note_place(struct index *index, const char *path, const struct label *label)
{
    index->path = strdup(path);
    if (!index->path)
        return false;
    index->storage = local_storage();
    index->histories_at = sizeof *label + label->head_size;
    buffer_deinit(&index->histories);
    return true;
}

bool store_load(struct index *index, const struct store_place *place, const struct limits *limits)
{
    struct saved saved;
    if (!saved_open(&saved, place->path))
        return false;
    bool is_loaded = is_fresh(&saved.label, place, &saved.file) && read_head(index, &saved, limits) &&
                     note_place(index, place->path, &saved.label);
    saved_close(&saved);
    return is_loaded;
}

static bool write_file(struct bytes head, struct bytes histories, const struct store_place *place, struct label *label)
{
    *label = (struct label){.shard = place->shard->file->identity,
                            .sample = sample(place),
                            .head_size = head.size,
                            .histories_size = histories.size};
    memcpy(label->magic, MAGIC, sizeof label->magic);
    struct new_file file;
    if (!new_file_start(&file, place->path))
        return false;
    label->own_mark = new_file_mark(&file);

    /* Whoever may read the shard may read its index, which holds some of its bytes; nobody else. */
    if (place->is_beside)
        new_file_share_like(&file, place->shard->file->path);
    if (io_write(file.fd, label, sizeof *label) && io_write(file.fd, head.data, head.size) &&
        io_write(file.fd, histories.data, histories.size))
        return new_file_finish(&file, place->path);
    new_file_discard(&file);
    return false;
}

bool store_save(struct index *index, const struct store_place *place)
{
    struct label label;
    struct buffer head = {0};
    struct bytes histories = {index->histories.data, index->histories.size};
    bool is_saved = layout_pack(index, &head) &&
                    write_file((struct bytes){head.data, head.size}, histories, place, &label) &&
                    note_place(index, place->path, &label);
    buffer_deinit(&head);
    return is_saved;
}

bool store_copy(struct bytes head, struct bytes histories, const struct store_place *place)
{
    struct label label;
    return write_file(head, histories, place, &label);
}
