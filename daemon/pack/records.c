/* TFRecords, copied record for record: to reshard, compress or decompress. */
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "pack/pack.h"
#include "storage/source.h"

int pack_records(struct packer *packer, struct inlet *inlet, tfrd_error *error)
{
    if (packer->settings->field_count)
        return error_set(error, TFRD_ERROR_USAGE,
                         "%s holds TFRecords, which are copied as they are\n  leave --field, --type and --const out",
                         inlet->path);
    uint64_t damaged = 0;
    int code;
    for (struct walk_item item; !(code = walk_next(&inlet->walk, &item, error)) && item.kind != WALK_END;
         inlet_skip(inlet, 0)) {
        if (item.kind == WALK_DAMAGE && !packer->settings->skips_damage)
            return error_data(error, inlet->path, (int64_t)item.number, (int64_t)item.offset,
                              "%s\n  --skip-damaged copies the good records alone", item.damage->reason);
        damaged += item.kind == WALK_DAMAGE;
        if (item.kind == WALK_RECORD && (code = shard_set_write(&packer->output, item.payload, error)))
            break;
    }
    if (damaged)
        packer_note(packer, "%s: left out %" PRIu64 " damaged records", inlet->path, damaged);
    return code;
}

int pack_shards(struct packer *packer, tfrd_error *error)
{
    char here[PATH_MAX];
    struct source source;
    struct source_request request = {(const char *const *)packer->settings->inputs, packer->settings->input_count,
                                     getcwd(here, sizeof here) ? here : "/", .limits = packer->limits};
    int code = source_init(&source, &request, error);
    if (source.warning)
        packer_note(packer, "%s", source.warning);
    packer->total_bytes = 0;
    for (size_t i = 0; i < source.count; i++)
        packer->total_bytes += source.files[i].identity.size;
    for (size_t i = 0; !code && i < source.count; i++) {
        struct inlet inlet;
        if ((code = inlet_open(&inlet, packer, source.files[i].path, error)))
            break;
        code = pack_records(packer, &inlet, error);
        inlet_close(&inlet);
    }
    source_deinit(&source);
    return code;
}
