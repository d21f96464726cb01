#include "feature/run/stored.h"

#include "feature/convert.h"

#define MISMATCH "the record does not hold what the scan found\n  open a new loader, which scans changed shards again"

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
static int copy_feature(const struct column_key *key, struct example_feature *feature, uint8_t *out,
                        struct row_context *row)
{
    size_t size = element_size(key->form.dtype);
    uint64_t room = feature->count, count = 0;
    for (struct bytes run; room && example_next_run(feature, &run); room -= count, out += count * size) {
        if (feature->kind == EXAMPLE_INT64 && key->kind == EXAMPLE_FLOAT) {
            if (!copy_integers_as_floats(out, room, run, &count))
                break;
        } else if (feature->kind != key->kind) {
            break;
        } else if (key->kind == EXAMPLE_INT64) {
            count = row->kernels->varints((int64_t *)out, room, run);
            if (count == SIZE_MAX)
                break;
        } else if (key->kind == EXAMPLE_FLOAT) {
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
static uint64_t default_count(const struct column_key *key)
{
    const struct form *form = &key->form;
    if (!key->has_default)
        return 0;
    return form->axes > key->is_list ? (uint64_t)form->axis[form->axes - 1].size.min : 1;
}

static int read_one_run(const struct column_key *key, struct bytes run, bool is_final, struct value *value,
                        uint64_t *count, struct row_context *row)
{
    if (key->kind == EXAMPLE_FLOAT) {
        *count = run.size / sizeof(float);
        value->data = run.data;
        return TFRD_OK;
    }
    if (key->kind == EXAMPLE_BYTES) {
        *count = 1;
        row->string = run;
        value->data = (const uint8_t *)&row->string;
        return TFRD_OK;
    }
    uint64_t capacity = MIN(run.size, key->form.axes ? (uint64_t)key->form.axis[0].size.max : 1);
    int64_t *out = (int64_t *)row_place(row, is_final, capacity, TFRD_INT64);
    if (!out)
        return TFRD_ERROR_LIMIT;
    value->data = (const uint8_t *)out;
    *count = row->kernels->varints(out, capacity, run);
    return *count == SIZE_MAX ? row_fail(row, MISMATCH) : TFRD_OK;
}

static int read_any_feature(const struct column_key *key, struct example_value stored, bool is_final,
                            struct value *value, uint64_t *count, struct row_context *row)
{
    struct example_feature feature;
    if (!example_feature_open(&feature, stored))
        return row_fail(row, MISMATCH);
    *count = feature.count ? feature.count : default_count(key);
    uint8_t *out = row_place(row, is_final, *count, value->dtype);
    if (!out)
        return TFRD_ERROR_LIMIT;
    value->data = out;
    if (feature.count == 0)
        elements_fill(out, &key->fallback, value->dtype, *count);
    return copy_feature(key, &feature, out, row);
}

static int read_feature(const struct column_key *key, struct example_value stored, bool is_final, struct value *value,
                        struct row_context *row)
{
    struct bytes run;
    uint64_t count;
    bool is_one_run = !stored.rest.at && stored_is_one_run(key->kind, stored.part, &run);
    int code = is_one_run ? read_one_run(key, run, is_final, value, &count, row)
                          : read_any_feature(key, stored, is_final, value, &count, row);
    if (code)
        return code;
    value->is_absent = count == 0;
    if (key->form.axes)
        value_add_axis(value, (int64_t)count, NULL);
    return key->form.axes || count <= 1 ? TFRD_OK : row_fail(row, MISMATCH);
}

bool stored_join_runs(enum example_kind kind, const struct bytes *runs, size_t count, uint64_t size, uint8_t *out,
                      int64_t *ends, int64_t start, struct row_context *row)
{
    if (kind == EXAMPLE_FLOAT) {
        for (size_t i = 0; i < count; i++) {
            size_t floats = runs[i].size / sizeof(float);
            if (floats)
                memcpy(out, runs[i].data, floats * sizeof(float));
            out += floats * sizeof(float);
            start += (int64_t)floats;
            ends[i] = start;
        }
        return true;
    }
    uint8_t *joined = scratch_take(row->scratch, size, 1);
    if (!joined || count == 0)
        return joined;
    row->kernels->join_runs(joined, runs, count, ends, start);
    size_t decoded = row->kernels->varints((int64_t *)out, size, (struct bytes){joined, size});
    return decoded == (size_t)(ends[count - 1] - start);
}

/* Finds the one run of each step, if all have the usual encoding. Gives their number, or SIZE_MAX. */
static size_t find_step_runs(const struct column_key *key, struct wire list, struct bytes *runs, uint64_t *total)
{
    size_t count = 0;
    for (*total = 0; wire_left(&list); *total += runs[count++].size) {
        uint64_t size;
        struct bytes feature;
        if (*list.at++ != WIRE_TAG(1, WIRE_BYTES) || !wire_varint(&list, &size) || !wire_take(&list, size, &feature))
            return SIZE_MAX;
        if (size <= 2 && !key->has_default)
            runs[count] = (struct bytes){0};
        else if (!stored_is_one_run(key->kind, wire_of(feature), &runs[count]))
            return SIZE_MAX;
    }
    return count;
}

/* Whether each step has as many values as the key's form says. */
static bool have_their_sizes(const struct form *form, const int64_t *splits, uint64_t steps)
{
    if (form->axes == 2 && form->axis[1].has_splits)
        return true;
    int64_t size = form->axes == 2 ? form->axis[1].size.min : 1;
    bool are_right = true;
    for (uint64_t i = 0; i < steps; i++)
        are_right &= splits[i + 1] - splits[i] == size;
    return are_right;
}

static void add_list_axes(struct value *value, const struct form *form, uint64_t steps, const int64_t *splits)
{
    value_add_axis(value, (int64_t)steps, NULL);
    if (form->axes == 2)
        value_add_axis(value, form->axis[1].size.min, form->axis[1].has_splits ? splits : NULL);
}

/* A feature list of numbers in one pass. It fails, and sets no error, on anything unusual. */
static bool read_usual_list(const struct column_key *key, struct wire list, struct value *value,
                            struct row_context *row)
{
    uint64_t size;
    struct bytes *runs = scratch_take(row->scratch, wire_left(&list) / 2, sizeof *runs);
    size_t steps = runs ? find_step_runs(key, list, runs, &size) : SIZE_MAX;
    if (steps == SIZE_MAX)
        return false;
    scratch_shorten(row->scratch, runs, steps * sizeof *runs);
    int64_t *splits = scratch_take(row->scratch, steps + 1, sizeof *splits);
    uint8_t *out = scratch_take(row->scratch, size, key->kind == EXAMPLE_FLOAT ? 1 : sizeof(int64_t));
    if (!splits || !out)
        return false;
    splits[0] = 0;
    if (!stored_join_runs(key->kind, runs, steps, size, out, splits + 1, 0, row) ||
        !have_their_sizes(&key->form, splits, steps))
        return false;
    value->data = out;
    add_list_axes(value, &key->form, steps, splits);
    return true;
}

/* Opens every step, and fills `splits` with where each one's values will start. */
static int open_steps(const struct column_key *key, struct example_value list, struct example_feature *features,
                      int64_t *splits, uint64_t steps, struct row_context *row)
{
    splits[0] = 0;
    for (uint64_t i = 0; i < steps; i++) {
        struct example_value step = {0};
        example_next_step(&list, &step);
        if (!example_feature_open(&features[i], step))
            return row_fail(row, MISMATCH);
        int64_t count = (int64_t)(features[i].count ? features[i].count : default_count(key));
        splits[i + 1] = splits[i] + count;
    }
    return have_their_sizes(&key->form, splits, steps) ? TFRD_OK : row_fail(row, MISMATCH);
}

static int read_list(const struct column_key *key, struct example_value list, bool is_present, bool is_final,
                     struct value *value, struct row_context *row)
{
    const struct form *form = &key->form;
    value->is_absent = !is_present && !key->has_default;
    if (value->is_absent)
        return TFRD_OK;
    size_t mark = scratch_mark(row->scratch);
    if (is_present && !list.rest.at && key->kind != EXAMPLE_BYTES && read_usual_list(key, list.part, value, row))
        return TFRD_OK;
    scratch_rewind(row->scratch, mark);
    row->scratch->wanted = 0; /* what the shortcut lacked is no need of the record's */

    uint64_t steps = is_present ? 0 : (uint64_t)form->axis[0].size.min;
    for (struct example_value rest = list, step; example_next_step(&rest, &step);)
        steps++;
    struct example_feature *features = row_take(row, steps, sizeof *features);
    int64_t *splits = row_take(row, steps + 1, sizeof *splits);
    if (!features || !splits)
        return TFRD_ERROR_LIMIT;
    int code = open_steps(key, list, features, splits, steps, row);
    if (code)
        return code;
    uint8_t *out = row_place(row, is_final, (uint64_t)splits[steps], value->dtype);
    if (!out)
        return TFRD_ERROR_LIMIT;
    value->data = out;

    for (uint64_t i = 0; !code && i < steps; i++) {
        uint8_t *step_out = out + (size_t)splits[i] * element_size(value->dtype);
        if (features[i].count == 0)
            elements_fill(step_out, &key->fallback, value->dtype, (uint64_t)(splits[i + 1] - splits[i]));
        code = copy_feature(key, &features[i], step_out, row);
    }
    add_list_axes(value, form, steps, splits);
    return code;
}

int stored_read(const struct column_key *key, bool is_final, struct value *value, struct row_context *row)
{
    struct found found = row->found[key->place];
    struct example_value stored = unlikely(found.size == FOUND_IN_PARTS)
                                      ? locator_find_slowly(row->locator, row->payload, key->place)
                                      : example_value_of((struct bytes){row->payload.data + found.offset, found.size});
    value->dtype = key->form.dtype;
    value->axes = 0;
    if (key->is_list)
        return read_list(key, stored, found.offset != 0, is_final, value, row);
    return read_feature(key, stored, is_final, value, row);
}

/* How many varints end in `words` times eight bytes, which may not be more than 255. */
static inline uint64_t count_varint_ends(const uint8_t *data, size_t words)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t sums = 0;
    for (size_t i = 0; i < words; i++)
        sums += ~load64(data + 8 * i) >> 7 & ones;
    return sums * ones >> 56;
}

/* Where a run is `count` varints after `at`, or its end. */
static size_t skip_varints(struct bytes run, size_t at, uint64_t count)
{
    for (; count >= 64 && run.size - at >= 64; at += 64)
        count -= count_varint_ends(run.data + at, 8);
    for (; count >= 8 && run.size - at >= 8; at += 8)
        count -= count_varint_ends(run.data + at, 1);
    for (; count > 0 && at < run.size; at++)
        count -= run.data[at] < 0x80;
    return at;
}

bool stored_read_integers(const struct column_key *key, uint64_t first, uint64_t count, struct value *value,
                          struct row_context *row)
{
    struct found found = row->found[key->place];
    if (key->kind != EXAMPLE_INT64 || key->is_list || key->form.axes != 1 || found.size == FOUND_IN_PARTS)
        return false;
    struct bytes run;
    if (!stored_is_one_run(key->kind, wire_of((struct bytes){row->payload.data + found.offset, found.size}), &run))
        return false;
    size_t start = skip_varints(run, 0, first);
    struct bytes wanted = {run.data + start, skip_varints(run, start, count) - start};
    int64_t *out = row_take(row, wanted.size, sizeof *out);
    if (!out || row->kernels->varints(out, wanted.size, wanted) != count)
        return false;
    *value = (struct value){.dtype = TFRD_INT64, .data = (const uint8_t *)out};
    value_add_axis(value, (int64_t)count, NULL);
    return true;
}

static bool are_alike(const struct value *a, const struct value *b)
{
    if (a->is_absent || b->is_absent)
        return a->is_absent == b->is_absent;
    return a->axes == b->axes && memcmp(a->shape, b->shape, a->axes * sizeof *a->shape) == 0;
}

/* Copies elements to every `width`th place. */
static void spread(uint8_t *out, const struct value *value, size_t width)
{
    uint64_t count = value_count(value);
    size_t size = element_size(value->dtype);
    for (uint64_t i = 0; i < count; i++) {
        if (size == sizeof(float))
            memcpy(out + i * width * size, value->data + i * size, sizeof(float));
        else if (size == sizeof(int64_t))
            memcpy(out + i * width * size, value->data + i * size, sizeof(int64_t));
        else
            memcpy(out + i * width * size, value->data + i * size, sizeof(struct bytes));
    }
}

int stored_read_stack(const struct column *column, bool is_final, struct value *value, struct row_context *row)
{
    size_t width = column->source_keys;
    int code = stored_read(&column->keys[0], false, value, row);
    if (code)
        return code;
    uint8_t *out = NULL;
    if (!value->is_absent) {
        out = row_place(row, is_final, value_count(value) * width, value->dtype);
        if (!out)
            return TFRD_ERROR_LIMIT;
        spread(out, value, width);
    }
    for (size_t k = 1; k < width; k++) {
        struct value next;
        code = stored_read(&column->keys[k], false, &next, row);
        if (code)
            return code;
        if (!are_alike(value, &next))
            return row_fail(row,
                            "stack needs keys of one length, but \"%.200s\" and \"%.200s\" differ in this record\n"
                            "  read them as outputs of their own",
                            row->locator->keys[column->keys[0].place].name,
                            row->locator->keys[column->keys[k].place].name);
        if (out)
            spread(out + k * element_size(value->dtype), &next, width);
    }
    value->data = out;
    value_add_axis(value, (int64_t)width, NULL);
    return TFRD_OK;
}
