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

void elements_fill(uint8_t *out, const union element *element, tfrd_dtype dtype, uint64_t count)
{
    static const union element zero;
    size_t size = element_size(dtype);
    if (memcmp(element->bytes, zero.bytes, size) == 0) {
        memset(out, 0, count * size);
        return;
    }
    for (uint64_t i = 0; i < count; i++)
        memcpy(out + i * size, element->bytes, size);
}
