/* inflate: each string is a zlib or gzip stream, or several joined, and becomes its content.
 *
 * A stream does not say how large its content is. What fits a modest room is inflated once. Of anything larger the size
 * is first counted in that room, so that no more is taken for a stream that passes the limit. */
#include <isa-l/igzip_lib.h>

#include "feature/compile/compile.h"
#include "proto/quantity.h"

#define LEAST_ROOM (64 * KiB)
#define USUAL_ROOM (4 * MiB)
#define USUAL_RATIO 8 /* room for each compressed byte */
#define NS_A_BYTE 4   /* of compressed input */

enum outcome { INFLATED, DAMAGED, CUT, TOO_LARGE };

struct inflation {
    struct inflate_state *state;
    struct bytes stream;
    uint64_t limit;
    uint8_t *room; /* content that passes its end goes on at its start */
    size_t room_size;
    uint64_t size; /* of the content */
};

static bool is_gzip(struct bytes stream)
{
    return stream.size >= 2 && stream.data[0] == 0x1f && stream.data[1] == 0x8b;
}

static bool is_zlib(struct bytes stream)
{
    return stream.size >= 2 && (stream.data[0] & 0x8f) == 8 && (stream.data[0] << 8 | stream.data[1]) % 31 == 0;
}

/* Takes one stream off the front of `rest`. */
static enum outcome inflate_member(struct inflation *inflation, struct bytes *rest)
{
    struct inflate_state *state = inflation->state;
    if (!is_gzip(*rest) && !is_zlib(*rest))
        return DAMAGED;
    isal_inflate_init(state);
    state->crc_flag = is_gzip(*rest) ? ISAL_GZIP : ISAL_ZLIB;
    state->next_in = (uint8_t *)rest->data;
    state->avail_in = (uint32_t)rest->size;
    while (state->block_state != ISAL_BLOCK_FINISH) {
        size_t at = inflation->size % inflation->room_size;
        uint32_t room = (uint32_t)MIN(inflation->room_size - at, GiB);
        state->next_out = inflation->room + at;
        state->avail_out = room;
        if (isal_inflate(state) != ISAL_DECOMP_OK)
            return DAMAGED;
        inflation->size += room - state->avail_out;
        if (inflation->size > inflation->limit)
            return TOO_LARGE;
        if (state->avail_out > 0 && state->block_state != ISAL_BLOCK_FINISH)
            return CUT;
    }
    size_t left = MIN(state->avail_in + (size_t)state->read_in_length / 8, rest->size - 1); /* it reads ahead */
    *rest = (struct bytes){rest->data + rest->size - left, left};
    return INFLATED;
}

static int inflate_into(struct inflation *inflation, size_t room_size, struct row_context *row)
{
    inflation->room = row_take(row, room_size, 1);
    if (!inflation->room)
        return TFRD_ERROR_LIMIT;
    inflation->room_size = room_size;
    inflation->size = 0;
    enum outcome outcome = INFLATED;
    for (struct bytes rest = inflation->stream; rest.size && outcome == INFLATED;)
        outcome = inflate_member(inflation, &rest);
    if (outcome == DAMAGED)
        return row_fail(row, "the compressed bytes are damaged, or are followed by others");
    if (outcome == CUT)
        return row_fail(row, "the compressed bytes are cut short");
    row->is_too_large = outcome == TOO_LARGE;
    if (outcome == TOO_LARGE)
        return error_set(row->error, TFRD_ERROR_LIMIT,
                         "the record inflates to more than the limit of %s\n"
                         "  if that is meant, raise max_record_size in the daemon's configuration",
                         quantity_size(row->limits->record_bytes).text);
    return TFRD_OK;
}

/* The stream is a copy, so both passes see the same bytes. */
static int inflate_string(struct inflation *inflation, struct bytes *content, struct row_context *row)
{
    if (!is_gzip(inflation->stream) && !is_zlib(inflation->stream))
        return row_fail(row, "these %zu bytes are neither zlib nor gzip", inflation->stream.size);
    size_t mark = scratch_mark(row->scratch);
    size_t usual = MAX(USUAL_RATIO * inflation->stream.size, USUAL_ROOM);
    int code = inflate_into(inflation, MAX(MIN(usual, scratch_left(row->scratch) / 4 * 3), LEAST_ROOM), row);
    if (!code && inflation->size > inflation->room_size) {
        scratch_rewind(row->scratch, mark);
        code = inflate_into(inflation, inflation->size + 1, row);
    }
    if (code)
        return code;
    scratch_shorten(row->scratch, inflation->room, inflation->size);
    *content = (struct bytes){inflation->room, inflation->size};
    return TFRD_OK;
}

static int run_inflate(const struct op *op, struct value *value, struct row_context *row)
{
    (void)op;
    const struct bytes *streams = (const struct bytes *)value->data;
    uint64_t count = value_count(value);
    size_t longest = 0;
    for (uint64_t i = 0; i < count; i++)
        longest = MAX(longest, streams[i].size);
    struct inflation inflation = {.state = row_take(row, 1, sizeof *inflation.state),
                                  .limit = row->limits->record_bytes};
    struct bytes *contents = row_take(row, count, sizeof *contents);
    uint8_t *copy = row_take(row, longest, 1);
    if (!inflation.state || !contents || !copy)
        return TFRD_ERROR_LIMIT;
    for (uint64_t i = 0; i < count; i++) {
        inflation.stream = (struct bytes){memcpy(copy, streams[i].data, streams[i].size), streams[i].size};
        int code = inflate_string(&inflation, &contents[i], row);
        if (code)
            return code;
        inflation.limit -= inflation.size;
    }
    value->data = (const uint8_t *)contents;
    return TFRD_OK;
}

static int compile_inflate(struct compiler *compiler)
{
    int code = compile_need_strings(compiler);
    if (code)
        return code;
    const struct schema_content *content = compiler->form->facts.content;
    if (content && content->strings && content->images.count == content->strings)
        return compile_fail(compiler, "the strings are JPEG or PNG files, not zlib or gzip\n  use image in its place");
    if (content && content->strings && content->tensors == content->strings)
        return compile_fail(compiler,
                            "the strings are serialised tensors, not zlib or gzip\n  use tensor in its place");
    if (content && range_is_known(content->size)) {
        compiler->column->cost_ns += NS_A_BYTE * (uint64_t)(content->size.min + content->size.max) / 2;
        compiler->column->working_bytes += (1 + USUAL_RATIO) * (uint64_t)content->size.max;
    }
    compiler->column->cost_ns += 1000;
    return compile_add_op(compiler, run_inflate, 0) ? TFRD_OK : TFRD_ERROR_LIMIT;
}

const struct step_rule inflate_steps[] = {
    {"inflate", "inflate", compile_inflate, .effect = STEP_REPLACES},
    {0},
};
