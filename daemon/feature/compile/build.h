/* Turns an expression into a column: its source, then each step by its rule, then the output. Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* The keys' places are those in the schema. The caller deinitialises the column, also on failure. */
int column_compile(struct column *column, const char *name, const char *text, const struct compile_request *request,
                   tfrd_error *error);
