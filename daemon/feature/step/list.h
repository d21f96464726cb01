/* What the steps that work along a value's first axis share. Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* Makes a single value a list of one, and an absent one an empty list, so that there are `axes` axes at least. */
int list_see_as_list(struct compiler *compiler, unsigned axes);

/* Warns if the step in hand, which counts or cuts a list, gets one string: it was surely meant for the bytes. */
void list_warn_of_string(struct compiler *compiler);
