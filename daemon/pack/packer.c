#include "pack/packer.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "feature/convert.h"
#include "feature/plan.h"
#include "pack/number.h"

static bool is_float_constant(const struct number *number)
{
    return number->form & (FORM_FLOAT | FORM_POINT | FORM_POINT_3);
}

static void note_rounded_constants(struct packer *packer)
{
    for (size_t i = 0; i < packer->settings->field_count; i++) {
        const struct field *field = &packer->settings->fields[i];
        if (field->kind != FIELD_CONSTANT)
            continue;
        struct number number = number_parse(bytes_of(field->range));
        if (is_float_constant(&number) && !number_fits_float(&number))
            packer_note(packer, "--const %s: float32 holds %s as %.9g\n  a column of float64, or an integer, is exact",
                        field->name, field->range, number_float(&number));
    }
}

int packer_init(struct packer *packer, const struct pack_settings *settings, tfrd_error *error)
{
    *packer = (struct packer){.settings = settings, .limits = LIMITS_DEFAULT};
    note_rounded_constants(packer);
    return shard_set_init(&packer->output, &settings->output, error);
}

static void free_hint(struct plan_feature *hint)
{
    free((char *)hint->name);
    free((char *)hint->expression);
}

void packer_deinit(struct packer *packer)
{
    assert(!packer->learnt);
    struct plan_feature *hints = (struct plan_feature *)packer->hints.data;
    for (size_t i = 0; i < packer->hints.size / sizeof *hints; i++)
        free_hint(&hints[i]);
    buffer_deinit(&packer->hints);
    row_deinit(&packer->row);
    shard_set_deinit(&packer->output);
}

void packer_restart(struct packer *packer)
{
    assert(packer->must_repeat && packer->can_repeat);
    packer->must_repeat = false;
    packer->is_repeating = true;
    packer->index = 0;
    packer->done_bytes = 0;
    shard_set_clear(&packer->output);
}

void packer_hint(struct packer *packer, const char *name, const char *format, ...)
{
    char steps[256];
    va_list values;
    va_start(values, format);
    vsnprintf(steps, sizeof steps, format, values);
    va_end(values);
    struct plan_feature hint = {strdup(name), strdup(steps)};
    if (!hint.name || !hint.expression || !buffer_append(&packer->hints, &hint, sizeof hint))
        free_hint(&hint);
}

void packer_note(struct packer *packer, const char *format, ...)
{
    char text[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    packer->settings->on_note(packer->settings->context, text);
}

void packer_progress(struct packer *packer, uint64_t more)
{
    packer->done_bytes += more;
    packer->settings->on_progress(packer->settings->context, packer->done_bytes, packer->total_bytes);
}

const struct field *packer_find_type(const struct packer *packer, const char *name)
{
    for (size_t i = 0; i < packer->settings->field_count; i++) {
        const struct field *field = &packer->settings->fields[i];
        if (field->kind == FIELD_TYPE && strcmp(field->name, name) == 0)
            return field;
    }
    return NULL;
}

static void add_constant(struct row *row, const struct field *field)
{
    struct bytes name = bytes_of(field->name);
    struct number number = number_parse(bytes_of(field->range));
    __int128 wide;
    if (number.form == FORM_INTEGER && number_integer(&number, &wide)) {
        int64_t integer = (int64_t)wide;
        row_put_numbers(row, name, EXAMPLE_INT64, &integer, 1);
    } else if (is_float_constant(&number)) {
        float real = number_float(&number);
        row_put_numbers(row, name, EXAMPLE_FLOAT, &real, 1);
    } else {
        row_put_string(row, name, number.text);
    }
}

static int add_own_features(struct packer *packer, tfrd_error *error)
{
    for (size_t i = 0; i < packer->settings->field_count; i++) {
        const struct field *field = &packer->settings->fields[i];
        if (field->kind != FIELD_CONSTANT && field->kind != FIELD_INDEX)
            continue;
        if (row_has_key(&packer->row, bytes_of(field->name)))
            return error_set(error, TFRD_ERROR_USAGE,
                             "the input has a feature named \"%s\" already\n  choose another name", field->name);
        if (field->kind == FIELD_CONSTANT)
            add_constant(&packer->row, field);
        else
            row_put_numbers(&packer->row, bytes_of(field->name), EXAMPLE_INT64, &packer->index, 1);
    }
    return TFRD_OK;
}

int packer_write(struct packer *packer, struct bytes payload, tfrd_error *error)
{
    if (payload.size > packer->limits.record_bytes)
        return error_set(error, TFRD_ERROR_LIMIT, "record %" PRIu64 " would pass 1 GiB\n  split it into smaller ones",
                         packer->index);
    packer->index++;
    return shard_set_write(&packer->output, payload, error);
}

int packer_emit(struct packer *packer, tfrd_error *error)
{
    struct bytes payload;
    int code = add_own_features(packer, error);
    if (!code && !packer->must_repeat)
        code = row_serialise(&packer->row, &payload) ? packer_write(packer, payload, error) : error_memory(error);
    row_clear(&packer->row);
    return code;
}

static void add_raw_numbers(struct row *row, const struct field *field, const uint8_t *data, size_t count)
{
    size_t size = dtype_size(field->dtype);
    if (!field->is_big_endian) {
        row_put_string(row, bytes_of(field->name), (struct bytes){data, count * size});
        return;
    }
    uint8_t swapped[4096];
    for (size_t at = 0; at < count * size; at += sizeof swapped) {
        size_t part = MIN(sizeof swapped, count * size - at);
        convert_swap_bytes(swapped, data + at, size, part / size);
        row_gather_numbers(row, swapped, part);
    }
    row_put_gathered_raw(row, bytes_of(field->name));
}

int packer_add_numbers(struct packer *packer, const struct field *field, const uint8_t *data, size_t count,
                       bool *is_rounded, tfrd_error *error)
{
    assert(field->has_dtype);
    if (field->is_raw || field->dtype == TFRD_BYTES) {
        add_raw_numbers(&packer->row, field, data, count);
        return TFRD_OK;
    }
    struct stored_form form = stored_form_of(field->dtype, false);
    size_t size = dtype_size(field->dtype);
    for (size_t i = 0; i < count; i++) {
        double number; /* or any smaller type */
        if (field->is_big_endian)
            convert_swap_bytes(&number, data + i * size, size, 1);
        else
            memcpy(&number, data + i * size, size);
        if (!stored_form_gather(form, &packer->row, &number, field->dtype))
            return error_set(error, TFRD_ERROR_DATA,
                             "%s: a value is too large for int64\n  keep it with :raw after its type, as in %s",
                             field->name, field->range ? "uint64:raw" : "--type NAME=uint64:raw");
        if (field->dtype == TFRD_FLOAT64 && !*is_rounded)
            *is_rounded = !double_fits_float(number);
    }
    stored_form_put(form, &packer->row, field->name);
    return TFRD_OK;
}

int packer_refuse_ranges(const struct packer *packer, const char *format, tfrd_error *error)
{
    for (size_t i = 0; i < packer->settings->field_count; i++) {
        const struct field *field = &packer->settings->fields[i];
        if (field->kind == FIELD_RANGE)
            return error_set(error, TFRD_ERROR_USAGE,
                             "--field %s: %s have no columns or bytes to choose; only @index applies", field->name,
                             format);
    }
    return TFRD_OK;
}
