#include "pack/column_type.h"

#include <math.h>

#include "feature/convert.h"

#define MINUS_SIGN "\xe2\x88\x92" /* U+2212, as typeset tables have it */
#define POINTS (FORM_POINT | FORM_POINT_3)
#define COMMAS (FORM_COMMA | FORM_COMMA_3)

struct number notation_parse(const struct notation *notation, struct bytes cell, uint8_t *spare)
{
    struct number number = number_parse(cell);
    if (number.form == FORM_TEXT && cell.size > 3 && cell.size < NUMBER_MAX_TEXT &&
        memcmp(cell.data, MINUS_SIGN, 3) == 0) {
        spare[0] = '-';
        memcpy(spare + 1, cell.data + 3, cell.size - 3);
        number = number_parse(cell = (struct bytes){spare, cell.size - 2});
    }
    if (notation->decimal && number.form & (FORM_GROUPED | (notation->decimal == ',' ? POINTS : COMMAS)))
        return number_parse_with_mark(cell, notation->decimal, spare);
    return number;
}

void column_type_add(struct column_type *type, enum number_form form)
{
    type->forms |= form;
    bool has_fraction = type->forms & (FORM_FLOAT | POINTS | COMMAS | FORM_GROUPED);
    type->dtype = type->forms & FORM_TEXT || (type->forms & FORM_DIGITS && !has_fraction) ? TFRD_BYTES
                  : has_fraction                                                          ? TFRD_FLOAT32
                                                                                          : TFRD_INT64;
}

/* Semicolons are what spreadsheets write where the decimal mark is a comma. */
const char *column_type_doubt(const struct column_type *type, const struct notation *notation)
{
    unsigned forms = type->forms;
    if (notation->decimal)
        return NULL;
    if (forms & FORM_GROUPED)
        return "has numbers with separators of thousands";
    if (forms & POINTS && forms & COMMAS)
        return "has both decimal points and decimal commas";
    if (forms & FORM_COMMA_3 && !(forms & FORM_COMMA) && notation->delimiter != ';')
        return "has numbers like 1,500, whose comma may mark decimals or thousands";
    if (forms & FORM_POINT_3 && !(forms & FORM_POINT) && notation->has_commas)
        return "has numbers like 1.500 in a table with decimal commas, so the point may mark thousands";
    return NULL;
}

bool number_store(void *out, const struct number *number, tfrd_dtype dtype)
{
    if (number->form & (FORM_TEXT | FORM_GROUPED))
        return false;
    if (dtype == TFRD_FLOAT32) {
        float value = number_float(number);
        memcpy(out, &value, sizeof value);
        return isfinite(value) || number->digits == UINT64_MAX;
    }
    if (dtype_is_float(dtype)) {
        double value = number_double(number), stored;
        convert(out, dtype, &value, TFRD_FLOAT64, 1);
        convert(&stored, TFRD_FLOAT64, out, dtype, 1);
        return isfinite(stored) || number->digits == UINT64_MAX;
    }
    __int128 value;
    if (!number_integer(number, &value) || !convert_fits(value, dtype))
        return false;
    memcpy(out, &value, dtype_size(dtype));
    return true;
}
