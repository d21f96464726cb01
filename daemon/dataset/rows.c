#include "dataset/rows.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/random.h"

uint64_t rows_cost(size_t most_blocks, enum packing packing)
{
    size_t each = sizeof(struct chosen_block) + 2 * sizeof(uint64_t);
    if (packing != PACKING_NONE)
        each += sizeof(uint32_t) + sizeof(uint64_t);
    return sizeof(struct rows) + (most_blocks + 1) * each;
}

struct rows *rows_new(size_t most_blocks, enum packing packing, struct budget *budget, const char *folder)
{
    struct rows *rows = malloc(sizeof *rows);
    if (!rows)
        return NULL;
    *rows = (struct rows){.references = 1, .packing = packing};
    list_init(&rows->link);
    spool_init(&rows->details, budget, folder);
    spool_init(&rows->sizes, budget, folder);
    spool_init(&rows->pieces, budget, folder);
    charge_force(&rows->charge, budget, rows_cost(most_blocks, packing));
    size_t packed_units = packing == PACKING_NONE ? 0 : most_blocks;
    rows->unit_rows = calloc(most_blocks + 1, sizeof *rows->unit_rows);
    rows->unit_bytes = calloc(most_blocks + 1, sizeof *rows->unit_bytes);
    rows->blocks = calloc(most_blocks + 1, sizeof *rows->blocks);
    rows->unit_blocks = calloc(packed_units + 1, sizeof *rows->unit_blocks);
    rows->unit_pieces_at = calloc(packed_units + 1, sizeof *rows->unit_pieces_at);
    if (rows->unit_rows && rows->unit_bytes && rows->blocks && rows->unit_blocks && rows->unit_pieces_at)
        return rows;
    rows_unref(rows);
    return NULL;
}

struct rows *rows_ref(struct rows *rows)
{
    assert(rows->references > 0);
    rows->references++;
    return rows;
}

void rows_unref(struct rows *rows)
{
    if (!rows || --rows->references > 0)
        return;
    list_remove(&rows->link);
    charge_refund(&rows->charge);
    spool_deinit(&rows->details);
    spool_deinit(&rows->sizes);
    spool_deinit(&rows->pieces);
    free(rows->warning);
    free(rows->unit_rows);
    free(rows->unit_bytes);
    free(rows->blocks);
    free(rows->unit_blocks);
    free(rows->unit_pieces_at);
    free(rows);
}

static bool encode_repeats(const uint32_t *times, uint32_t records, uint32_t count, struct buffer *details)
{
    struct row_record *list = buffer_extend(details, (size_t)count * sizeof *list);
    for (uint32_t record = 0; list && record < records; record++) {
        for (uint32_t repeat = 0; repeat < times[record]; repeat++)
            *list++ = (struct row_record){record, repeat};
    }
    return list != NULL;
}

/* For a choice with no repeats. It has no branch for each record, since a condition may hold at random. */
static bool encode_numbers(const uint32_t *times, uint32_t end, uint32_t count, size_t width, struct buffer *details)
{
    size_t size = round_up(count * width, sizeof(uint32_t));
    uint8_t *out = buffer_extend(details, size);
    if (!out)
        return false;
    store32(out + size - sizeof(uint32_t), 0);
    for (uint32_t record = 0; record < end; record++) {
        if (width == sizeof(uint16_t))
            *(uint16_t *)out = (uint16_t)record;
        else
            *(uint32_t *)out = record;
        out += times[record] * width;
    }
    return true;
}

bool chosen_block_encode(struct chosen_block *block, const uint32_t *times, uint32_t records, struct buffer *details)
{
    uint32_t count = 0, all_bits = 0;
    for (uint32_t record = 0; record < records; record++) {
        count += times[record];
        all_bits |= times[record];
    }
    *block = (struct chosen_block){.block = block->block, .count = count, .details_at = details->size};
    if (count == 0)
        return true;
    uint32_t first = 0, end = records;
    while (times[first] == 0)
        first++;
    while (times[end - 1] == 0)
        end--;
    bool has_repeats = all_bits > 1;
    if (!has_repeats && end - first == count) {
        block->form = CHOSEN_RUN;
        block->first = first;
        return true;
    }
    if (has_repeats) {
        block->form = CHOSEN_REPEATS;
        return encode_repeats(times, records, count, details);
    }
    if (end <= UINT16_MAX + 1) {
        block->form = CHOSEN_NARROW;
        return encode_numbers(times, end, count, sizeof(uint16_t), details);
    }
    block->form = CHOSEN_WIDE;
    return encode_numbers(times, end, count, sizeof(uint32_t), details);
}

/* Saved states hold the fingerprint, so neither it nor the forms' bytes may ever change. */
int rows_add_block(struct rows *rows, struct chosen_block block, struct bytes details, tfrd_error *error)
{
    assert(block.count > 0 && (rows->block_count == 0 || rows->blocks[rows->block_count - 1].block < block.block));
    uint64_t hash = random_derive(rows->fingerprint, (uint64_t)block.block << 32 | block.count);
    rows->fingerprint = details.size ? XXH3_64bits_withSeed(details.data, details.size, hash ^ block.form)
                                     : random_derive(hash, block.first);
    block.details_at = rows->details.size;
    rows->blocks[rows->block_count++] = block;
    return details.size ? spool_append(&rows->details, details.data, details.size, error) : TFRD_OK;
}

void rows_end_unit(struct rows *rows, uint64_t row_count, uint64_t bytes)
{
    assert(row_count > 0 && row_count <= UINT32_MAX);
    size_t unit = rows->unit_count++;
    rows->count += row_count;
    rows->unit_rows[unit + 1] = rows->count;
    rows->unit_bytes[unit + 1] = rows->unit_bytes[unit] + bytes;
    if (rows->packing == PACKING_NONE) {
        assert(rows->unit_count == rows->block_count);
        return;
    }
    rows->unit_blocks[unit + 1] = (uint32_t)rows->block_count;
    rows->unit_pieces_at[unit + 1] = rows->pieces.size;
}

int rows_finish(struct rows *rows, tfrd_error *error)
{
    int code = spool_finish(&rows->details, error);
    if (!code)
        code = spool_finish(&rows->sizes, error);
    return code ? code : spool_finish(&rows->pieces, error);
}

static const uint32_t *numbers_of(const struct rows *rows, size_t unit)
{
    return (const uint32_t *)(rows->pieces.data + rows->unit_pieces_at[unit]);
}

struct piece_cursor rows_pieces(const struct rows *rows, size_t unit, uint32_t row)
{
    const uint32_t *numbers = numbers_of(rows, unit);
    if (rows->packing == PACKING_WHOLE) {
        uint64_t list_at = rows->unit_rows[unit + 1] - rows->unit_rows[unit] + 1;
        return (struct piece_cursor){rows, unit, list_at + numbers[row], list_at + numbers[row + 1]};
    }
    size_t items = (rows->unit_pieces_at[unit + 1] - rows->unit_pieces_at[unit]) / sizeof *numbers;
    uint64_t at = row * rows->row_length;
    size_t item = 0;
    for (size_t left = items; left > 1; left -= left / 2)
        item += numbers[item + left / 2 - 1] <= at ? left / 2 : 0;
    return (struct piece_cursor){rows, unit, at, MIN(at + rows->row_length, numbers[items - 1]), (uint32_t)item};
}

bool rows_next_piece(struct piece_cursor *cursor, struct row_piece *piece)
{
    const struct rows *rows = cursor->rows;
    const uint32_t *numbers = numbers_of(rows, cursor->unit);
    if (cursor->at == cursor->end)
        return false;
    uint32_t item;
    *piece = (struct row_piece){0};
    if (rows->packing == PACKING_WHOLE) {
        item = numbers[cursor->at++];
    } else {
        item = cursor->item++;
        uint32_t start = item ? numbers[item - 1] : 0;
        piece->length = numbers[item] - start;
        piece->start = (uint32_t)(cursor->at - start);
        piece->count = (uint32_t)(MIN(numbers[item], cursor->end) - cursor->at);
        cursor->at += piece->count;
    }
    size_t count;
    const struct chosen_block *blocks = rows_blocks(rows, cursor->unit, &count);
    for (size_t left = count; left > 1; left -= left / 2)
        piece->block += blocks[piece->block + left / 2].before <= item ? (uint32_t)(left / 2) : 0;
    piece->record = rows_record(rows, &blocks[piece->block], item - blocks[piece->block].before);
    return true;
}
