#include "feature/value.h"

static int64_t saturating_product(int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

struct range form_count(const struct form *form)
{
    struct range count = {1, 1};
    for (unsigned a = 0; a < form->axes; a++) {
        count.min = saturating_product(count.min, form->axis[a].size.min);
        count.max = saturating_product(count.max, form->axis[a].size.max);
    }
    return count;
}

bool form_axis_is_exact(const struct form_axis *axis)
{
    return range_is_fixed(axis->size) || (!axis->is_loose && axis->size.max < INT32_MAX);
}

/* Of two axes that vary, one may be short just where the other is long. */
bool form_count_is_exact(const struct form *form)
{
    unsigned varying = 0;
    for (unsigned a = 0; a < form->axes; a++) {
        if (!form_axis_is_exact(&form->axis[a]))
            return false;
        varying += !range_is_fixed(form->axis[a].size);
    }
    return varying <= 1 && !form_has_splits(form);
}

struct form_facts form_facts_after(const struct form *form, enum step_effect effect)
{
    struct form_facts facts = form->facts;
    facts.raw_size = 0;
    switch (effect) {
    case STEP_KEEPS:
        return facts;
    case STEP_MAPS:
        return (struct form_facts){.certainty = facts.certainty, .ints = RANGE_UNKNOWN, .multiple = facts.multiple};
    case STEP_DROPS:
        if (facts.certainty == FACTS_EXACT)
            facts.certainty = FACTS_LOOSE;
        facts.multiple = 0;
        return facts;
    case STEP_ADDS:
        facts.multiple = 0;
        return facts;
    default:
        return (struct form_facts){.ints = RANGE_UNKNOWN};
    }
}

void form_forget_axes(struct form *form)
{
    form->has_steps = false;
    form->is_image = false;
    form->is_planar = false;
}

bool form_has_splits(const struct form *form)
{
    bool found = false;
    for (unsigned a = 0; a < form->axes; a++)
        found |= form->axis[a].has_splits;
    return found;
}

void value_make_empty(struct value *value, const struct form *form)
{
    static const int64_t nothing[2];
    *value = (struct value){.dtype = form->dtype, .data = (const uint8_t *)nothing};
    value_add_axis(value, 0, NULL);
    for (unsigned a = 1; a < form->axes; a++)
        value_add_axis(value, form->axis[a].size.min, form->axis[a].has_splits ? nothing : NULL);
}

/* `out` may be a slot, which is never read, so short items are first repeated in a tile. */
void items_fill(uint8_t *out, const uint8_t *item, size_t size, uint64_t count)
{
    if (size == 0 || count == 0)
        return;
    if (memcmp(item, item + 1, size - 1) == 0) {
        memset(out, item[0], count * size);
        return;
    }
    uint8_t tile[512];
    uint64_t total = count * size;
    size_t run = size;
    if (size <= sizeof tile / 2) {
        memcpy(tile, item, size);
        for (; run < total && 2 * run <= sizeof tile; run *= 2)
            memcpy(tile + run, tile, run);
        item = tile;
    }
    for (uint64_t at = 0; at < total; at += run)
        memcpy(out + at, item, MIN(run, total - at));
}

void elements_fill(uint8_t *out, const union element *element, tfrd_dtype dtype, uint64_t count)
{
    items_fill(out, element->bytes, element_size(dtype), count);
}
