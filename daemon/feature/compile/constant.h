/* Takes the constants that steps put into the values, such as a padding, through the steps that follow, at the open.
 * Otherwise a good record would be blamed for one that does not fit. Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* After each step: tries it on the constants, or forgets those that it may have removed. */
int constants_follow_step(struct compiler *compiler, enum step_effect effect);

/* After the last step: sets the item with which pad(longest) pads. */
int constants_make_padding(struct compiler *compiler);
