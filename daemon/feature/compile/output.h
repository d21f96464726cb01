/* The end of an expression: what output its form makes, and by which path that is filled. Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* Decides which axes become levels of offsets, and which the shape. Refuses a form that varies unasked. */
int output_describe(struct compiler *compiler);

void output_choose_path(struct column *column);
