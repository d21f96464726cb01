#include "feature/step/chain.h"

#include "feature/convert.h"
#include "feature/run/lookahead.h"

struct span {
    uint8_t *out;
    const uint8_t *in;
    size_t first, count; /* in elements of the value */
    const uint8_t *next; /* what to fetch on the way, if `out` is cold; else NULL */
};

/* Returns the span's count, or the place of the first value whose result does not fit. */
static inline size_t apply(const struct link *link, struct span span, const struct kernels *kernels)
{
    struct kernel_affine affine = {(float)link->a, (float)link->b, span.next};
    float *floats = (float *)span.out;
    const loose_float *in = (const loose_float *)span.in;
    switch (link->kind) {
    case LINK_CAST:
        return convert(span.out, link->to, span.in, link->from, span.count);
    case LINK_ADD:
        if (!dtype_is_float(link->to))
            return convert_add_integer(span.out, span.in, link->to, span.count, link->integer);
        convert_add_float(span.out, span.in, link->to, span.count, link->a);
        break;
    case LINK_SCALE:
        if (link->from == TFRD_UINT8)
            kernels->scale_uint8(floats, span.in, span.count, affine);
        else
            kernels->scale_float(floats, in, span.count, affine);
        break;
    case LINK_NORMALIZE:
        kernels->normalize(floats, in, span.count, link->mean + span.first % link->period,
                           link->deviation + span.first % link->period);
        break;
    case LINK_CLIP:
        convert_clip(span.out, span.in, link->to, span.count, &link->low, &link->high);
        break;
    case LINK_LOG1P:
        if (link->to == TFRD_FLOAT32)
            kernels->log1p_float(floats, in, span.count);
        else
            kernels->log1p_double((double *)span.out, (const loose_double *)span.in, span.count);
        break;
    }
    return span.count;
}

/* Whether its kernel can write past the CPU's cache by itself. */
static bool writes_cold(const struct link *link)
{
    return link->kind == LINK_SCALE && link->from == TFRD_UINT8;
}

static int refuse_value(const struct link *link, const uint8_t *element, struct row_context *row)
{
    return row_fail(row, "the value %s %s %s", convert_describe(element, link->from).text,
                    link->kind == LINK_ADD ? "would leave the range of" : "does not fit", dtype_name(link->to));
}

int chain_run(const struct op *op, struct value *value, struct row_context *row)
{
    const struct chain *chain = op->settings;
    const struct link *last = &chain->links[chain->count - 1];
    uint64_t count = value_count(value);
    uint8_t *out = row_place(row, op->is_final, count, last->to);
    if (!out)
        return TFRD_ERROR_LIMIT;
    _Alignas(64) uint8_t tiles[2][CHAIN_TILE * sizeof(double)];
    bool is_cold = out == row->target && row->is_cold;
    bool ends_in_tile = is_cold && !writes_cold(last);
    size_t tile = chain->count == 1 && last->kind != LINK_NORMALIZE && !is_cold ? count : CHAIN_TILE;
    for (size_t at = 0; at < count; at += tile) {
        size_t in_size = dtype_size(value->dtype), out_at = at * dtype_size(last->to);
        struct span span = {.in = value->data + at * in_size, .first = at, .count = MIN(count - at, tile)};
        const uint8_t *next = is_cold ? lookahead_wanted(row->ahead, span.in) : NULL;
        for (const struct link *link = chain->links; link <= last; link++, span.in = span.out) {
            bool writes_out = link == last && !ends_in_tile;
            span.out = writes_out ? out + out_at : tiles[(link - chain->links) & 1];
            span.next = writes_out ? next : NULL;
            size_t done = apply(link, span, row->kernels);
            if (done < span.count)
                return refuse_value(link, span.in + done * dtype_size(link->from), row);
        }
        if (ends_in_tile)
            row->kernels->copy_cold(out + out_at, span.out, span.count * dtype_size(last->to), next);
        if (is_cold)
            lookahead_step(row->ahead, span.count * in_size);
    }
    value->dtype = last->to;
    value->data = out;
    return TFRD_OK;
}

int chain_add(struct compiler *compiler, struct link link)
{
    struct op *op = compile_last_op(compiler, chain_run);
    /* A step that can fail starts an operation, because an error names the first step of its operation. */
    bool can_fail = !dtype_is_float(link.to) && link.kind != LINK_CLIP;
    if (!op || can_fail || ((struct chain *)op->settings)->count == CHAIN_MAX_LINKS)
        op = compile_add_op(compiler, chain_run, sizeof(struct chain));
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = OP_FLAT;
    struct chain *chain = op->settings;
    link.from = compiler->form->dtype;
    chain->links[chain->count++] = link;
    compiler->form->dtype = link.to;
    return TFRD_OK;
}
