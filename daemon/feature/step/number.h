/* What other steps use of the steps on numbers. Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* Converts the values, unless they have this type already. The facts are left to the step in hand. */
int number_add_cast(struct compiler *compiler, tfrd_dtype to);
