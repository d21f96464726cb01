/* The rules of all steps. Each file of this folder ends with its own, as NAME_steps, and meson.build lists the files.
 * Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* The rule of the step in hand, or NULL with the error set. */
const struct step_rule *step_table_find(struct compiler *compiler);
