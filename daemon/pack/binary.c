#include "pack/binary.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/quantity.h"

struct slice {
    struct field field;
    uint64_t first, count; /* a byte, and values */
    bool is_rounded;
};

struct slices {
    size_t count;
    struct slice items[];
};

/* A range with one end is one value of the type. */
static bool parse_range(const struct field *field, uint64_t record_bytes, uint64_t *first, uint64_t *last)
{
    const char *dots = strstr(field->range, "..");
    char from[32];
    snprintf(from, sizeof from, "%.*s", dots ? (int)(dots - field->range) : (int)sizeof from - 1, field->range);
    *first = 0;
    if (*from && !quantity_parse_count(from, first))
        return false;
    *last = dots ? record_bytes - 1 : *first + dtype_size(field->dtype) - 1;
    return !dots || !dots[2] || quantity_parse_count(dots + 2, last);
}

static int add_slice(struct packer *packer, struct slices *slices, const struct field *field, tfrd_error *error)
{
    uint64_t record_bytes = packer->settings->record_bytes;
    uint64_t first, last;
    if (!field->has_dtype || !parse_range(field, record_bytes, &first, &last))
        return error_set(error, TFRD_ERROR_USAGE,
                         "--field %s: expected bytes and a type, as in 0:uint8, 4..11:int32 or 1..:uint8:raw",
                         field->name);
    if (first > last || last >= record_bytes)
        return error_set(error, TFRD_ERROR_USAGE,
                         "--field %s: a record has the bytes 0..%" PRIu64 ", and %s is not among them\n"
                         "  both ends of a range count",
                         field->name, record_bytes - 1, field->range);
    uint64_t size = last - first + 1;
    if (size % dtype_size(field->dtype))
        return error_set(error, TFRD_ERROR_USAGE,
                         "--field %s: %" PRIu64 " bytes are not a whole number of %s values\n"
                         "  both ends of a range count",
                         field->name, size, dtype_name(field->dtype));
    uint64_t count = size / dtype_size(field->dtype);
    slices->items[slices->count++] = (struct slice){.field = *field, .first = first, .count = count};
    if (field->is_raw && field->dtype != TFRD_BYTES)
        packer_hint(packer, field->name, "raw(%s) | reshape(%" PRIu64 ")", dtype_name(field->dtype), count);
    return TFRD_OK;
}

static int find_slices(struct packer *packer, tfrd_error *error)
{
    static const struct field whole = {
        .name = "record", .range = "..", .has_dtype = true, .dtype = TFRD_UINT8, .is_raw = true};
    const struct pack_settings *settings = packer->settings;
    if (!settings->record_bytes)
        return error_set(error, TFRD_ERROR_USAGE, "binary input needs --record-bytes");
    struct slices *slices = calloc(1, sizeof *slices + (settings->field_count + 1) * sizeof(struct slice));
    if (!slices)
        return error_memory(error);
    packer->learnt = slices;
    for (size_t i = 0; i < settings->field_count; i++) {
        if (settings->fields[i].kind == FIELD_RANGE && add_slice(packer, slices, &settings->fields[i], error))
            return error->code;
    }
    return slices->count ? TFRD_OK : add_slice(packer, slices, &whole, error);
}

static int add_record(struct packer *packer, const uint8_t *record, tfrd_error *error)
{
    struct slices *slices = packer->learnt;
    for (size_t i = 0; i < slices->count; i++) {
        struct slice *slice = &slices->items[i];
        if (packer_add_numbers(packer, &slice->field, record + slice->first, slice->count, &slice->is_rounded, error))
            return error->code;
    }
    return packer_emit(packer, error);
}

static int skip_header(struct input_file *file, tfrd_error *error)
{
    const struct pack_settings *settings = file->packer->settings;
    uint64_t margins = settings->header_bytes + settings->footer_bytes;
    struct bytes bytes;
    int code = input_file_peek(file, margins, &bytes, error);
    if (code)
        return code;
    if (bytes.size < margins)
        return error_data(error, file->path, -1, -1, "its %zu bytes are fewer than --header-bytes and --footer-bytes",
                          bytes.size);
    input_file_skip(file, settings->header_bytes);
    return TFRD_OK;
}

static int read_records(struct input_file *file, tfrd_error *error)
{
    struct packer *packer = file->packer;
    uint64_t size = packer->settings->record_bytes;
    uint64_t footer = packer->settings->footer_bytes;
    int code = packer->learnt ? TFRD_OK : find_slices(packer, error);
    if (!code)
        code = skip_header(file, error);
    for (int64_t number = 0; !code; number++) {
        struct bytes bytes;
        code = input_file_peek(file, size + footer, &bytes, error);
        if (code || bytes.size == footer)
            break;
        if (bytes.size < size + footer)
            return error_data(error, file->path, number, (int64_t)file->walk.offset,
                              "the last record is partial: %" PRIu64 " of %" PRIu64 " bytes\n"
                              "  the file is cut, or --record-bytes, --header-bytes or --footer-bytes is wrong",
                              bytes.size - footer, size);
        code = add_record(packer, bytes.data, error);
        input_file_skip(file, size);
    }
    return code;
}

static int note_rounding(struct packer *packer, tfrd_error *error)
{
    (void)error;
    const struct slices *slices = packer->learnt;
    for (size_t i = 0; i < slices->count; i++) {
        const struct field *field = &slices->items[i].field;
        if (slices->items[i].is_rounded)
            packer_note(packer, "--field %s: the numbers were rounded to float32\n  %s:float64:raw keeps them",
                        field->name, field->range);
    }
    return TFRD_OK;
}

const struct input_format binary_format = {.read = read_records, .finish = note_rounding, .forget = free};
