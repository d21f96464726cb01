#include "dataset/open_checks.h"

#include <inttypes.h>

#include "feature/pack/plan.h"
#include "storage/path.h"

int open_check_records(const struct dataset *dataset, tfrd_error *error)
{
    if (dataset->records > 0)
        return TFRD_OK;
    for (size_t i = 0; i < dataset->shard_count; i++) {
        const struct damage *damage = &dataset->shards[i]->index->totals.first_damage;
        if (dataset->shards[i]->index->totals.skipped)
            return error_data(error, dataset->shards[i]->file.path, (int64_t)damage->number, (int64_t)damage->offset,
                              "%s\n  every record of the source is damaged, so there is nothing to read",
                              damage->reason);
    }
    return error_data(error, dataset->shards[0]->file.path, -1, -1,
                      "the source holds no records: %s empty\n"
                      "  was its writer closed?",
                      dataset->shard_count > 1 ? "all its shards are" : "this shard is");
}

int open_check_plan(const struct plan *plan, const struct dataset *dataset, tfrd_error *error)
{
    if (plan->pieces)
        plan = plan->pieces;
    if (plan->skip || plan->locator.count == 0)
        return TFRD_OK;
    for (size_t i = 0; i < dataset->shard_count; i++) {
        const struct index_totals *totals = &dataset->shards[i]->index->totals;
        if (totals->unparsed_number >= 0)
            return error_data(error, dataset->shards[i]->file.path, totals->unparsed_number, totals->unparsed_offset,
                              "the record is not an Example, like %" PRIu64 " of the %" PRIu64 "\n"
                              "  @record gives any record's bytes; on_error=\"skip\" turns these into filler rows",
                              dataset->schema.unparsed, dataset->records);
    }
    return TFRD_OK;
}

int open_make_plan(struct plan **plan, const struct dataset *dataset, const struct schema *schema,
                   const struct plan_request *request, tfrd_error *error)
{
    int code = pack_plan_new(plan, schema, request, error);
    return code ? code : open_check_plan(*plan, dataset, error);
}

void open_warn(const struct dataset *dataset, struct buffer *warnings)
{
    for (size_t i = 0; dataset->skipped && i < dataset->shard_count; i++) {
        const struct index_totals *totals = &dataset->shards[i]->index->totals;
        if (!totals->skipped)
            continue;
        const struct damage *damage = &totals->first_damage;
        buffer_printf(warnings,
                      "skipped %" PRIu64
                      " damaged record%s, which `tfrd verify` lists; the first is %s: record %" PRIu64
                      " at byte %" PRIu64 ": %.*s\n",
                      dataset->skipped, dataset->skipped == 1 ? "" : "s", dataset->shards[i]->file.path, damage->number,
                      damage->offset, (int)strcspn(damage->reason, "\n"), damage->reason);
        break;
    }
    for (size_t i = 0; i < dataset->shard_count; i++) {
        if (dataset->shards[i]->index->was_scanned && path_is_url(dataset->shards[i]->file.path)) {
            buffer_printf(warnings, "%s\n", INDEX_ADVICE_FOR_URLS);
            break;
        }
    }
    const char *folder = dataset->catalogue->cache_folder;
    if (dataset->has_unsaved_index)
        buffer_printf(warnings,
                      "the index cannot be saved in %s, so it is kept in memory and the next daemon scans again; "
                      "set XDG_CACHE_HOME to a folder that can be written, or run `tfrd index --beside`\n",
                      folder ? folder : "the cache");
}
