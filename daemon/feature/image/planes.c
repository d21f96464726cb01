#include "feature/image/planes.h"

#include "feature/step/chain.h"

#define MAX_CHANNELS 4

/* Says whether one kernel can do the chain's work, and how for this channel. */
static bool read_chain(const struct chain *chain, size_t channel, struct kernel_plane *plane)
{
    const struct link *link = chain->links, *end = link + chain->count;
    if (link->kind != LINK_SCALE || link->from != TFRD_UINT8)
        return false;
    bool only_casts = link->a == 1 && link->b == 0;
    if (only_casts && link + 1 < end && link[1].kind == LINK_SCALE)
        link++;
    *plane = (struct kernel_plane){.a = (float)link->a, .b = (float)link->b};
    link++;
    if (link < end && link->kind == LINK_NORMALIZE) {
        plane->normalizes = true;
        plane->mean = link->mean[channel];
        plane->deviation = link->deviation[channel];
        link++;
    }
    return link == end;
}

static int run_planes(const struct op *op, struct value *value, struct row_context *row)
{
    int64_t *shape = value->shape + value->axes - 3;
    size_t pixels = (size_t)(shape[0] * shape[1]), channels = (size_t)shape[2];
    uint64_t count = value_count(value);
    float *out = (float *)row_place(row, op->is_final, count, TFRD_FLOAT32);
    if (!out)
        return TFRD_ERROR_LIMIT;
    for (size_t c = 0; c < channels; c++) {
        struct kernel_plane plane;
        read_chain(op->settings, c, &plane);
        plane.is_cold = row->is_cold && (uint8_t *)out == row->target;
        for (uint64_t image = 0; image < count; image += pixels * channels)
            row->kernels->scale_plane(out + image + c * pixels, value->data + image + c, pixels, channels, &plane);
    }
    shape[2] = shape[1];
    shape[1] = shape[0];
    shape[0] = (int64_t)channels;
    value->dtype = TFRD_FLOAT32;
    value->data = (const uint8_t *)out;
    return TFRD_OK;
}

bool planes_fuse(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    struct op *op = compile_last_op(compiler, chain_run);
    struct kernel_plane plane;
    /* A constant such as a pad's must still be able to pass through the chain by itself. */
    if (!op || compiler->constant_count || !read_chain(op->settings, 0, &plane))
        return false;
    if (form->axes < 3 || form->axis[form->axes - 1].size.max > MAX_CHANNELS)
        return false;
    op->run = run_planes;
    op->kind = OP_GENERAL;
    op->effect = STEP_REPLACES;
    return true;
}
