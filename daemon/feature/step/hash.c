/* hash: XXH3-64 of each string, or of each integer's 8 little-endian bytes, modulo n. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "feature/step/number.h"

#define NS_A_VALUE 6

/* `reciprocal` is UINT64_MAX / modulus, which makes the quotient one too small at most. */
static inline uint64_t reduce(uint64_t hash, uint64_t modulus, uint64_t reciprocal)
{
    uint64_t rest = hash - (uint64_t)((unsigned __int128)hash * reciprocal >> 64) * modulus;
    return MIN(rest, rest - modulus);
}

static int run_hash(const struct op *op, struct value *value, struct row_context *row)
{
    uint64_t modulus = *(const uint64_t *)op->settings;
    uint64_t reciprocal = UINT64_MAX / modulus;
    uint64_t count = value_count(value);
    uint64_t *out = (uint64_t *)row_place(row, op->is_final, count, TFRD_INT64);
    if (!out)
        return TFRD_ERROR_LIMIT;
    const uint8_t *in = value->data;
    if (value->dtype == TFRD_BYTES) {
        const struct bytes *strings = (const struct bytes *)in;
        for (uint64_t i = 0; i < count; i++)
            out[i] = reduce(XXH3_64bits(strings[i].data, strings[i].size), modulus, reciprocal);
    } else {
        for (uint64_t i = 0; i < count; i++)
            out[i] = reduce(XXH3_64bits(in + i * sizeof(int64_t), sizeof(int64_t)), modulus, reciprocal);
    }
    value->dtype = TFRD_INT64;
    value->data = (const uint8_t *)out;
    return TFRD_OK;
}

static int compile_hash(struct compiler *compiler)
{
    struct form *form = compiler->form;
    int64_t modulus;
    int code = compile_integer(compiler, 0, 1, INT64_MAX, &modulus);
    if (code)
        return code;
    if (dtype_is_float(form->dtype))
        return compile_fail(compiler, "hash needs strings or integers, but gets %s\n  put cast(int64) before it",
                            dtype_name(form->dtype));
    if (form->dtype != TFRD_BYTES && form->dtype != TFRD_UINT64 && number_add_cast(compiler, TFRD_INT64))
        return TFRD_ERROR_LIMIT;
    struct op *op = compile_add_op(compiler, run_hash, sizeof modulus);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = OP_FLAT;
    *(int64_t *)op->settings = modulus;
    form->dtype = TFRD_INT64;
    compiler->facts.ints = (struct range){0, modulus - 1};
    compiler->facts.certainty = FACTS_LIKELY;
    compiler->column->cost_ns += NS_A_VALUE * (uint64_t)MIN(form_count(form).min, INT32_MAX);
    return TFRD_OK;
}

const struct step_rule hash_steps[] = {
    {"hash", "hash(n)", compile_hash, 1, {"n"}, .effect = STEP_MAPS},
    {0},
};
