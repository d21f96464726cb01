#include "pack/column_type.h"

#include <inttypes.h>

#define MAX_NAMED 12

static bool fits_int64(const struct number *number)
{
    int64_t ignored;
    return number->form == FORM_INTEGER || number_store(&ignored, number, TFRD_INT64);
}

void column_type_add(struct column_type *type, const struct number *number, struct place place)
{
    type->forms |= number->form;
    if (type->forms & FORM_TEXT)
        return;
    if (!type->has_fraction)
        type->has_fraction = !fits_int64(number);
    if (!type->rounded.count && number->form != FORM_GROUPED && !number_fits_float(number))
        sighting_add(&type->rounded, place, number->text);
}

tfrd_dtype column_type_dtype(const struct column_type *type)
{
    bool has_floats = type->forms & (FORM_FLOAT | FORMS_POINT | FORMS_COMMA | FORM_GROUPED);
    if (type->forms & FORM_TEXT || (type->forms & FORM_DIGITS && !has_floats))
        return TFRD_BYTES;
    if (!has_floats || (type->rounded.count && !type->has_fraction))
        return TFRD_INT64;
    return TFRD_FLOAT32;
}

void rounding_note_add(struct rounding_note *note, const char *name, const struct column_type *type)
{
    if (!type->rounded.count || column_type_dtype(type) != TFRD_FLOAT32)
        return;
    if (note->count == 0) {
        note->name = name;
        note->first = &type->rounded;
    } else if (note->count < MAX_NAMED) {
        buffer_printf(&note->others, "%s\"%s\"", note->count == 1 ? "; so were " : ", ",
                      excerpt_of(bytes_of(name)).text);
    }
    note->count++;
}

void rounding_note_tell(struct rounding_note *note, struct packer *packer)
{
    if (note->count > MAX_NAMED)
        buffer_printf(&note->others, " and %zu more", note->count - MAX_NAMED);
    if (note->count) {
        const struct sighting *first = note->first;
        struct number number = number_parse(bytes_of(first->example.text));
        packer_note(packer,
                    "%s: line %" PRIu64 ": \"%s\" was rounded to float32, which holds %s as %.10g%s\n"
                    "  --type %s keeps such a column exact, and --type %s rounds it with no word",
                    first->place.path, first->place.line, excerpt_of(bytes_of(note->name)).text, first->example.text,
                    (float)number_double(&number), note->others.size ? (const char *)note->others.data : "",
                    shell_assignment(note->name, "float64").text, shell_assignment(note->name, "float32").text);
    }
    buffer_deinit(&note->others);
}
