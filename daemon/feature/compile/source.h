/* The start of an expression: the form of what its source gives. Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* Sets the column's source, its keys and its first form. */
int compile_source(struct compiler *compiler);

/* A `default` that directly follows a key or a stack is part of the reading of each key. This gives it its value. */
int compile_stored_default(struct compiler *compiler);

/* Adds a key that holds one integer a record, for a step to read. Gives its number in the column, and its range. */
int compile_integer_key(struct compiler *compiler, struct bytes name, size_t *number, struct range *range);
