#include "feature/run/stored.h"

#include "feature/convert.h"

#define MISMATCH "the record does not hold what the scan found\n  open a new loader, which scans changed shards again"

/* The first four bytes of a Feature that is one short run, as a little-endian word. */
static inline uint32_t short_header(enum example_kind kind, uint32_t run_size)
{
    return (WIRE_TAG(kind, WIRE_BYTES) | 2 << 8 | WIRE_TAG(1, WIRE_BYTES) << 16) + run_size * 0x01000100;
}

/* Absent, of no kind, or an empty list. */
static inline bool takes_default(const struct column *column, struct found found)
{
    return column->has_default && found.size <= 2;
}

bool stored_read_floats(const struct column *column, const uint8_t *const *payloads, const struct found *found,
                        size_t stride, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++, found += stride) {
        const uint8_t *feature = payloads[i] + found->offset;
        if (likely(found->size == 8 && load32(feature) == short_header(EXAMPLE_FLOAT, 4)))
            memcpy(&out[i], feature + 4, sizeof *out);
        else if (takes_default(column, *found))
            memcpy(&out[i], &column->fallback, sizeof *out);
        else
            return false;
    }
    return true;
}

/* A varint of 1 to 10 bytes, with no branch on its size. The scan has seen that it is one. */
static inline uint64_t join_varint(const uint8_t *run, uint32_t size)
{
    static const struct {
        uint64_t low, high;
    } masks[WIRE_VARINT_MAX + 1] = {
        {0},
        {0x7f},
        {0x7f7f},
        {0x7f7f7f},
        {0x7f7f7f7f},
        {0x7f7f7f7f7f},
        {0x7f7f7f7f7f7f},
        {0x7f7f7f7f7f7f7f},
        {0x7f7f7f7f7f7f7f7f},
        {0x7f7f7f7f7f7f7f7f, 0x7f},
        {0x7f7f7f7f7f7f7f7f, 0x17f},
    };
    uint64_t x = load64(run) & masks[size].low, high = load32(run + 8) & masks[size].high;
    x = (x & 0x007f007f007f007f) | (x & 0x7f007f007f007f00) >> 1;
    x = (x & 0x00003fff00003fff) | (x & 0x3fff00003fff0000) >> 2;
    x = (x & 0x000000000fffffff) | (x & 0x0fffffff00000000) >> 4;
    return x | high << 56 | high >> 8 << 63;
}

bool stored_read_integers(const struct column *column, const uint8_t *const *payloads, const struct found *found,
                          size_t stride, size_t count, int64_t *out)
{
    size_t i = 0;
    /* Most columns hold only small numbers. From the first other thing on, the general loop takes the chunk. */
    for (; i < count; i++, found += stride) {
        uint64_t word = load64(payloads[i] + found->offset);
        uint32_t size = found->size - 4;
        if (unlikely(size - 1 >= 4 || (uint32_t)word != short_header(EXAMPLE_INT64, size)))
            break;
        uint32_t x = (uint32_t)(word >> 32) & 0x7f7f7f7fu >> (32 - 8 * size);
        x -= (x & 0x7f007f00) >> 1;
        out[i] = (x & 0x3fff) | (x >> 2 & 0xfffc000);
    }
    for (; i < count; i++, found += stride) {
        const uint8_t *feature = payloads[i] + found->offset;
        uint32_t size = found->size - 4;
        if (likely(size - 1 < WIRE_VARINT_MAX && load32(feature) == short_header(EXAMPLE_INT64, size)))
            out[i] = (int64_t)join_varint(feature + 4, size);
        else if (takes_default(column, *found))
            out[i] = column->fallback.integer;
        else
            return false;
    }
    return true;
}

/* Whether the Feature is nothing but one run of the column's kind that is not an empty list. */
static inline bool is_one_run(const struct column *column, struct example_value feature, struct bytes *run)
{
    uint64_t size;
    struct wire wire = feature.part;
    if (feature.rest.at || wire_left(&wire) < 4 || *wire.at++ != WIRE_TAG(column->kind, WIRE_BYTES) ||
        !wire_varint(&wire, &size) || size != wire_left(&wire) || size < 2 || *wire.at++ != WIRE_TAG(1, WIRE_BYTES) ||
        !wire_varint(&wire, &size) || size != wire_left(&wire))
        return false;
    *run = (struct bytes){wire.at, size};
    return size || column->kind == EXAMPLE_BYTES;
}

const uint8_t *stored_find_array(const struct column *column, const uint8_t *payload, struct found found)
{
    struct bytes run;
    if (found.size == FOUND_IN_PARTS ||
        !is_one_run(column, example_value_of((struct bytes){payload + found.offset, found.size}), &run))
        return NULL;
    return run.size == column->array_count * dtype_size(column->array_dtype) ? run.data : NULL;
}

static bool copy_integers_as_floats(uint8_t *out, uint64_t room, struct bytes run, uint64_t *count)
{
    *count = 0;
    for (struct wire wire = wire_of(run); wire_left(&wire); ++*count) {
        uint64_t value;
        if (*count == room || !wire_varint(&wire, &value))
            return false;
        convert(out + *count * sizeof(float), TFRD_FLOAT32, &value, TFRD_INT64, 1);
    }
    return true;
}

/* Writes exactly feature->count elements. */
static int copy_feature(const struct column *column, struct example_feature *feature, uint8_t *out,
                        struct row_context *row)
{
    size_t size = element_size(column->stored.dtype);
    uint64_t room = feature->count, count = 0;
    for (struct bytes run; room && example_next_run(feature, &run); room -= count, out += count * size) {
        if (feature->kind == EXAMPLE_INT64 && column->kind == EXAMPLE_FLOAT) {
            if (!copy_integers_as_floats(out, room, run, &count))
                break;
        } else if (feature->kind != column->kind) {
            break;
        } else if (column->kind == EXAMPLE_INT64) {
            if ((count = row->kernels->varints((int64_t *)out, room, run)) == SIZE_MAX)
                break;
        } else if (column->kind == EXAMPLE_FLOAT) {
            count = MIN(run.size / sizeof(float), room);
            memcpy(out, run.data, count * sizeof(float));
        } else {
            count = 1;
            memcpy(out, &run, sizeof run);
        }
    }
    return room ? row_fail(row, MISMATCH) : TFRD_OK;
}

/* How many values a Feature with none gets from the default. */
static uint64_t default_count(const struct column *column)
{
    const struct form *form = &column->stored;
    return !column->has_default ? 0 : form->axes > column->is_list ? (uint64_t)form->axis[form->axes - 1].size.min : 1;
}

static int read_one_run(const struct column *column, struct bytes run, bool is_final, struct value *value,
                        uint64_t *count, struct row_context *row)
{
    if (column->kind == EXAMPLE_FLOAT) {
        *count = run.size / sizeof(float);
        value->data = run.data;
        return TFRD_OK;
    }
    if (column->kind == EXAMPLE_BYTES) {
        *count = 1;
        row->string = run;
        value->data = (const uint8_t *)&row->string;
        return TFRD_OK;
    }
    uint64_t capacity = MIN(run.size, column->stored.axes ? (uint64_t)column->stored.axis[0].size.max : 1);
    int64_t *out = (int64_t *)row_place(row, is_final, capacity, TFRD_INT64);
    if (!(value->data = (const uint8_t *)out))
        return TFRD_ERROR_LIMIT;
    *count = row->kernels->varints(out, capacity, run);
    return *count == SIZE_MAX ? row_fail(row, MISMATCH) : TFRD_OK;
}

static int read_any_feature(const struct column *column, struct example_value stored, bool is_final,
                            struct value *value, uint64_t *count, struct row_context *row)
{
    struct example_feature feature;
    if (!example_feature_open(&feature, stored))
        return row_fail(row, MISMATCH);
    *count = feature.count ? feature.count : default_count(column);
    uint8_t *out = row_place(row, is_final, *count, value->dtype);
    if (!(value->data = out))
        return TFRD_ERROR_LIMIT;
    if (feature.count == 0)
        elements_fill(out, &column->fallback, value->dtype, *count);
    return copy_feature(column, &feature, out, row);
}

static int read_feature(const struct column *column, struct example_value stored, bool is_final, struct value *value,
                        struct row_context *row)
{
    struct bytes run;
    uint64_t count;
    int code = is_one_run(column, stored, &run) ? read_one_run(column, run, is_final, value, &count, row)
                                                : read_any_feature(column, stored, is_final, value, &count, row);
    if (code)
        return code;
    value->is_absent = count == 0;
    if (column->stored.axes)
        value_add_axis(value, (int64_t)count, NULL);
    return column->stored.axes || count <= 1 ? TFRD_OK : row_fail(row, MISMATCH);
}

/* Opens every step, and fills `splits` with where each one's values will start. */
static int open_steps(const struct column *column, struct example_value list, struct example_feature *features,
                      int64_t *splits, uint64_t steps, struct row_context *row)
{
    const struct form *form = &column->stored;
    bool varies = form->axes == 2 && form->axis[1].has_splits;
    splits[0] = 0;
    for (uint64_t i = 0; i < steps; i++) {
        struct example_value step = {0};
        example_next_step(&list, &step);
        if (!example_feature_open(&features[i], step))
            return row_fail(row, MISMATCH);
        int64_t count = (int64_t)(features[i].count ? features[i].count : default_count(column));
        if (!varies && count != (form->axes == 2 ? form->axis[1].size.min : 1))
            return row_fail(row, MISMATCH);
        splits[i + 1] = splits[i] + count;
    }
    return TFRD_OK;
}

static int read_list(const struct column *column, struct example_value list, bool is_present, bool is_final,
                     struct value *value, struct row_context *row)
{
    const struct form *form = &column->stored;
    value->is_absent = !is_present && !column->has_default;
    if (value->is_absent)
        return TFRD_OK;
    uint64_t steps = is_present ? 0 : (uint64_t)form->axis[0].size.min;
    for (struct example_value rest = list, step; example_next_step(&rest, &step);)
        steps++;
    struct example_feature *features = row_take(row, steps, sizeof *features);
    int64_t *splits = row_take(row, steps + 1, sizeof *splits);
    int code = features && splits ? open_steps(column, list, features, splits, steps, row) : TFRD_ERROR_LIMIT;
    uint8_t *out = code ? NULL : row_place(row, is_final, (uint64_t)splits[steps], value->dtype);
    if (!(value->data = out))
        return code ? code : TFRD_ERROR_LIMIT;

    for (uint64_t i = 0; !code && i < steps; i++) {
        uint8_t *step_out = out + (size_t)splits[i] * element_size(value->dtype);
        if (features[i].count == 0)
            elements_fill(step_out, &column->fallback, value->dtype, (uint64_t)(splits[i + 1] - splits[i]));
        code = copy_feature(column, &features[i], step_out, row);
    }
    value_add_axis(value, (int64_t)steps, NULL);
    if (form->axes == 2)
        value_add_axis(value, form->axis[1].size.min, form->axis[1].has_splits ? splits : NULL);
    return code;
}

int stored_read(const struct column *column, struct stored stored, bool is_final, struct value *value,
                struct row_context *row)
{
    struct example_value found =
        unlikely(stored.found.size == FOUND_IN_PARTS)
            ? locator_find_slowly(stored.locator, stored.payload, column->key)
            : example_value_of((struct bytes){stored.payload.data + stored.found.offset, stored.found.size});
    value->dtype = column->stored.dtype;
    value->axes = 0;
    return column->is_list ? read_list(column, found, stored.found.offset != 0, is_final, value, row)
                           : read_feature(column, found, is_final, value, row);
}
