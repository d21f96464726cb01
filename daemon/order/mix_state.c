#include "order/mix_state.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#define MAX_TEXT (8 << 20) /* more than two mixes of the most parts take */

/* A fingerprint is a string, because many JSON readers round numbers to 53 bits. */
static json_t *write_part(const struct mix_part *part)
{
    char fingerprint[17];
    snprintf(fingerprint, sizeof fingerprint, "%016" PRIx64, part->fingerprint);
    return json_pack("{s:s, s:f, s:s, s:I, s:I, s:[I,I], s:[I,I]}", "name", part->name, "weight", part->weight,
                     "fingerprint", fingerprint, "rows", (json_int_t)part->rows, "served", (json_int_t)part->served,
                     "buffer", (json_int_t)part->first.buffer, (json_int_t)part->later.buffer, "lanes",
                     (json_int_t)part->first.lanes, (json_int_t)part->later.lanes);
}

static json_t *write_mix(const struct mix *mix)
{
    json_t *parts = json_array();
    bool ok = true;
    for (size_t i = 0; i < mix->part_count; i++)
        ok &= json_array_append_new(parts, write_part(&mix->parts[i])) == 0;
    json_t *object = json_pack("{s:I, s:I, s:o}", "origin", (json_int_t)mix->origin, "epoch_size",
                               (json_int_t)mix->epoch_size, "parts", parts);
    if (mix->earlier)
        ok &= json_object_set_new(object, "earlier", write_mix(mix->earlier)) == 0;
    if (ok)
        return object;
    json_decref(object);
    return NULL;
}

char *mix_format(const struct mix *mix)
{
    json_t *object = write_mix(mix);
    char *text = json_dumps(object, JSON_ENSURE_ASCII);
    json_decref(object);
    return text;
}

static int refuse(const char *what, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_USAGE,
                     "this is not a saved loader state: its \"mix\" has %s\n  pass what was saved, unchanged", what);
}

static bool is_within(json_int_t number, uint64_t low, uint64_t high)
{
    return number >= 0 && (uint64_t)number >= low && (uint64_t)number <= high;
}

static bool read_form(struct cycle_form *form, json_int_t buffer, json_int_t lanes)
{
    *form = (struct cycle_form){(uint64_t)buffer, (uint64_t)lanes};
    return is_within(buffer, 1, INT64_MAX) && is_within(lanes, 0, ORDER_MAX_LANES);
}

static int read_part(struct mix_part *part, json_t *object, tfrd_error *error)
{
    const char *name, *fingerprint;
    json_int_t rows, served, buffers[2], lanes[2];
    if (json_unpack(object, "{s:s, s:F, s:s, s:I, s:I, s:[I,I], s:[I,I]}", "name", &name, "weight", &part->weight,
                    "fingerprint", &fingerprint, "rows", &rows, "served", &served, "buffer", &buffers[0], &buffers[1],
                    "lanes", &lanes[0], &lanes[1]) != 0)
        return refuse("a part that lacks a field", error);
    char *end;
    part->fingerprint = strtoull(fingerprint, &end, 16);
    part->rows = (uint64_t)rows;
    part->served = (uint64_t)served;
    part->source = SIZE_MAX;
    bool is_sound = *end == '\0' && strlen(name) <= MIX_MAX_NAME && part->weight >= 0 &&
                    is_within(rows, 1, MIX_MAX_ROW) && is_within(served, 0, MIX_MAX_ROW) &&
                    read_form(&part->first, buffers[0], lanes[0]) && read_form(&part->later, buffers[1], lanes[1]);
    if (!is_sound)
        return refuse("a part with a wrong number", error);
    part->name = strdup(name);
    return part->name ? TFRD_OK : error_memory(error);
}

static int read_parts(struct mix *mix, json_t *parts, tfrd_error *error)
{
    bool has_weight = false;
    for (size_t i = 0; i < mix->part_count; i++) {
        struct mix_part *part = &mix->parts[i];
        int code = read_part(part, json_array_get(parts, i), error);
        if (code)
            return code;
        if (i > 0 && strcmp(part[-1].name, part->name) >= 0)
            return refuse("parts that are not in the order of their names", error);
        has_weight |= part->weight > 0;
    }
    if (!has_weight)
        return refuse("no part with a weight", error);
    return mix_count_lanes(mix) ? TFRD_OK : refuse("too many lanes", error);
}

/* Leaves what it has read in `result`, also on failure. */
static int read_mix(struct mix **result, json_t *object, uint64_t seed, tfrd_error *error)
{
    json_int_t origin, epoch_size;
    json_t *parts;
    if (json_unpack(object, "{s:I, s:I, s:o}", "origin", &origin, "epoch_size", &epoch_size, "parts", &parts) != 0 ||
        !is_within(origin, 0, MIX_MAX_ROW) || !is_within(epoch_size, 1, MIX_MAX_ROW) || json_array_size(parts) == 0 ||
        json_array_size(parts) > MIX_MAX_PARTS)
        return refuse("no origin, epoch_size or parts", error);
    struct mix *mix = mix_allocate(json_array_size(parts));
    *result = mix;
    if (!mix)
        return error_memory(error);
    mix->origin = (uint64_t)origin;
    mix->epoch_size = (uint64_t)epoch_size;
    int code = read_parts(mix, parts, error);
    if (code)
        return code;
    return mix_finish(mix, seed) ? TFRD_OK : error_memory(error);
}

int mix_parse(struct mix **result, struct bytes text, uint64_t seed, tfrd_error *error)
{
    json_t *object = text.size <= MAX_TEXT ? json_loadb((const char *)text.data, text.size, 0, NULL) : NULL;
    if (!object)
        return refuse("no JSON object", error);
    struct mix *mix = NULL;
    int code = read_mix(&mix, object, seed, error);
    json_t *earlier = json_object_get(object, "earlier");
    if (!code && earlier)
        code = read_mix(&mix->earlier, earlier, seed, error);
    json_decref(object);
    if (code) {
        mix_free(mix);
        return code;
    }
    *result = mix;
    return TFRD_OK;
}
