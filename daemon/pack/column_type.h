/* The type of a table's column or a JSON key, from all that its values have looked like so far. One thread.
 *
 * Integers are int64. Numbers written as floats are float32, unless all are whole and float32 would change one, as with
 * ids that pandas wrote with ".0": those are int64 too. Anything else makes the column text. */
#pragma once

#include "pack/number.h"
#include "pack/packer.h"
#include "pack/sighting.h"

struct column_type {
    unsigned forms;          /* of enum number_form; 0 until there is a value */
    bool has_fraction;       /* or any other number that int64 cannot hold */
    struct sighting rounded; /* the first number that float32 would change */
};

void column_type_add(struct column_type *type, const struct number *number, struct place place);

/* int64, float32 or bytes. */
tfrd_dtype column_type_dtype(const struct column_type *type);

/* Gathers the columns whose numbers were rounded, since a table of doubles has many. All zeros is none. */
struct rounding_note {
    size_t count;
    const char *name; /* of the first; both borrowed */
    const struct sighting *first;
    struct buffer others;
};

void rounding_note_add(struct rounding_note *note, const char *name, const struct column_type *type);

/* Says it if there is anything to say, and frees the note. */
void rounding_note_tell(struct rounding_note *note, struct packer *packer);
