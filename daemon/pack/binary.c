/* Records of one length, between a header and a footer. A field is a range of a record's bytes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "pack/pack.h"
#include "proto/quantity.h"

struct slice {
    struct field field;
    uint64_t first, count; /* a byte, and values */
};

static int find_slice(struct slice *slice, const struct field *field, uint64_t record_bytes, tfrd_error *error)
{
    char from[32];
    const char *dots = strstr(field->range, "..");
    snprintf(from, sizeof from, "%.*s", (int)(dots ? (size_t)(dots - field->range) : strlen(field->range)),
             field->range);
    uint64_t size = field->dtype < 0 ? 1 : dtype_size((tfrd_dtype)field->dtype), first = 0, last = record_bytes - 1;
    if (field->dtype < 0 || (*from && !quantity_parse_count(from, &first)) ||
        (dots && dots[2] && !quantity_parse_count(dots + 2, &last)))
        return error_set(error, TFRD_ERROR_USAGE,
                         "--field %s: expected bytes and a type, as in 0:uint8, 4..11:int32 or 1..:uint8:raw",
                         field->name);
    last = dots ? last : first + size - 1;
    if (first > last || last >= record_bytes)
        return error_set(error, TFRD_ERROR_USAGE,
                         "--field %s: a record has the bytes 0..%" PRIu64
                         ", and %s is not among them\n  both ends of a range count",
                         field->name, record_bytes - 1, field->range);
    if ((last - first + 1) % size)
        return error_set(error, TFRD_ERROR_USAGE,
                         "--field %s: %" PRIu64
                         " bytes are not a whole number of %s values\n  both ends of a range count",
                         field->name, last - first + 1, dtype_name((tfrd_dtype)field->dtype));
    *slice = (struct slice){*field, first, (last - first + 1) / size};
    return TFRD_OK;
}

static int find_slices(struct packer *packer, struct slice *slices, size_t *count, tfrd_error *error)
{
    static const struct field whole = {FIELD_RANGE, "record", "..", TFRD_UINT8, true};
    const struct pack_settings *settings = packer->settings;
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < settings->field_count; i++) {
        if (settings->fields[i].kind == FIELD_RANGE)
            code = find_slice(&slices[(*count)++], &settings->fields[i], settings->record_bytes, error);
    }
    if (!*count)
        code = find_slice(&slices[(*count)++], &whole, settings->record_bytes, error);
    for (const struct slice *slice = slices; !code && packer->index == 0 && slice < slices + *count; slice++) {
        if (slice->field.is_raw && slice->field.dtype != TFRD_BYTES)
            packer_hint(packer, slice->field.name, "raw(%s) | reshape(%" PRIu64 ")",
                        dtype_name((tfrd_dtype)slice->field.dtype), slice->count);
    }
    return code;
}

static int read_records(struct packer *packer, struct inlet *inlet, const struct slice *slices, size_t count,
                        tfrd_error *error)
{
    const struct pack_settings *settings = packer->settings;
    uint64_t size = settings->record_bytes, footer = settings->footer_bytes, number = 0;
    struct bytes bytes;
    int code = inlet_peek(inlet, settings->header_bytes + footer, &bytes, error);
    if (!code && bytes.size < settings->header_bytes + footer)
        code = error_data(error, inlet->path, -1, -1, "its %zu bytes are fewer than --header-bytes and --footer-bytes",
                          bytes.size);
    for (size_t passed = settings->header_bytes; !code; passed = size, number++) {
        inlet_skip(inlet, passed);
        if ((code = inlet_peek(inlet, size + footer, &bytes, error)) || bytes.size == footer)
            break;
        if (bytes.size < size + footer)
            return error_data(error, inlet->path, (int64_t)number, (int64_t)inlet->walk.offset,
                              "the last record is partial: %" PRIu64 " of %" PRIu64 " bytes\n"
                              "  the file is cut, or --record-bytes, --header-bytes or --footer-bytes is wrong",
                              bytes.size - footer, size);
        for (size_t i = 0; !code && i < count; i++)
            code = packer_add_numbers(packer, &slices[i].field, bytes.data + slices[i].first, slices[i].count, error);
        code = code ? code : packer_emit(packer, error);
    }
    return code;
}

int pack_binary(struct packer *packer, struct inlet *inlet, tfrd_error *error)
{
    if (!packer->settings->record_bytes)
        return error_set(error, TFRD_ERROR_USAGE, "binary input needs --record-bytes");
    size_t count = 0;
    struct slice *slices = calloc(packer->settings->field_count + 1, sizeof *slices);
    int code = slices ? find_slices(packer, slices, &count, error) : error_memory(error);
    code = code ? code : read_records(packer, inlet, slices, count, error);
    free(slices);
    return code;
}
