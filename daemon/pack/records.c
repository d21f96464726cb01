#include "pack/records.h"

#include <inttypes.h>

#include "pack/parts.h"

static int copy_records(struct input_file *file, tfrd_error *error)
{
    struct packer *packer = file->packer;
    if (packer->settings->field_count)
        return error_set(error, TFRD_ERROR_USAGE,
                         "%s holds TFRecords, which are copied as they are\n  leave --field, --type and --const out",
                         file->path);
    uint64_t damaged = 0;
    for (;;) {
        struct walk_item item;
        int code = walk_next(&file->walk, &item, error);
        if (code)
            return code;
        if (item.kind == WALK_END)
            break;
        if (item.kind == WALK_RECORD)
            code = shard_set_write(&packer->output, item.payload, error);
        else if (packer->settings->skips_damage)
            damaged++;
        else
            code = error_data(error, file->path, (int64_t)item.number, (int64_t)item.offset,
                              "%s\n  --skip-damaged copies the good records alone", item.damage->reason);
        if (code)
            return code;
        input_file_skip(file, 0);
    }
    if (damaged)
        packer_note(packer, "%s: left out %" PRIu64 " damaged records", file->path, damaged);
    return TFRD_OK;
}

const struct input_format records_format = {.read = copy_records};

static int copy_shard(struct packer *packer, const struct shard_file *shard, tfrd_error *error)
{
    struct input_file file;
    int code = input_file_open_object(&file, packer, shard, error);
    if (code)
        return code;
    code = copy_records(&file, error);
    input_file_close(&file);
    return code;
}

int records_pack_source(struct packer *packer, tfrd_error *error)
{
    struct source source;
    int code = input_find(packer, packer->settings->inputs, packer->settings->input_count, &source, error);
    if (code)
        return code;
    if (source.warning)
        packer_note(packer, "%s", source.warning);
    for (size_t i = 0; i < source.count; i++)
        packer->total_bytes += source.files[i].identity.size;
    for (size_t i = 0; !code && i < source.count; i++)
        code = copy_shard(packer, &source.files[i], error);
    for (size_t i = 0; !code && i < source.count; i++) {
        if (parts_note_partition(packer, source.files[i].path, true))
            break;
    }
    source_deinit(&source);
    return code;
}
