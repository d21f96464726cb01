#include "stream/packed_rows.h"

#include "record/frame.h"

static struct fill_row find_record(const struct row_place *place, const struct span_choice *choice,
                                   const struct row_piece *piece)
{
    const struct window_owner *owner = place->window->owner;
    struct block_view block = block_set_view(place->window->blocks, choice->first_block + piece->block);
    const struct block_record *record = &block.records[piece->record.record];
    uint64_t first_index = dataset_block_index(owner->dataset, choice->blocks[piece->block].block);
    return (struct fill_row){.frame = block.data + record->offset,
                             .length = record[1].offset - record->offset - FRAME_OVERHEAD,
                             .crc = record->crc,
                             .index = first_index + piece->record.record,
                             .part = owner->part,
                             .repeat = place->repeat + piece->record.repeat};
}

static bool list_row(const struct row_place *place, bool is_filler, struct pack_workspace *own)
{
    const struct window *window = place->window;
    const struct rows *rows = window->owner->rows;
    size_t span = window_piece_at(window, place->place);
    const struct span_choice *choice = &window->choices[span];
    uint32_t row = choice->first_row + (uint32_t)(place->place - window->spans[span].first);
    struct piece_cursor cursor = rows_pieces(rows, window->pieces[span].block, row);
    for (struct row_piece piece; rows_next_piece(&cursor, &piece);) {
        struct fill_row record = find_record(place, choice, &piece);
        struct fill_cut cut = {piece.start, piece.count, piece.length};
        if (!buffer_append(&own->records, &record, sizeof record) ||
            (rows->packing == PACKING_SPLIT && !buffer_append(&own->cuts, &cut, sizeof cut)))
            return false;
        if (is_filler)
            break;
    }
    uint32_t end = (uint32_t)(own->records.size / sizeof(struct fill_row));
    return buffer_append(&own->ends, &end, sizeof end);
}

static bool list_rows(const struct selection *selection, const struct fill_task *task, struct workspace *workspace)
{
    struct pack_workspace *own = &workspace->pack;
    own->records.size = own->cuts.size = own->ends.size = 0;
    workspace->rows.size = 0;
    if (!buffer_reserve(&workspace->rows, task->count * sizeof(struct row_place)))
        return false;
    struct row_place *places = (struct row_place *)workspace->rows.data;
    selection_locate(selection, task->first, task->count, places);
    for (size_t i = 0; i < task->count; i++) {
        if (!list_row(&places[i], task->first + i >= task->valid_rows, own))
            return false;
    }
    return true;
}

int packed_rows_fill(const struct selection *selection, const struct plan *plan, struct workspace *workspace,
                     const struct fill_task *task, struct fill_result *result, tfrd_error *error)
{
    struct pack_workspace *own = &workspace->pack;
    *result = (struct fill_result){.failed_row = SIZE_MAX};
    if (!list_rows(selection, task, workspace))
        return error_memory(error);
    const struct fill_row *records = (const struct fill_row *)own->records.data;
    int code = pack_fill(plan, workspace->fill, own, task, result, error);
    if (result->failed_row != SIZE_MAX)
        selection_blame(selection, &records[result->failed_row], error);
    result->failed_row = SIZE_MAX;
    return code;
}
