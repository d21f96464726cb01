/* The usual end of an image recipe, `scale | normalize | chw`, as one operation that writes each float once.
 * Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* If the last operation makes floats of uint8 pixels in that way, makes it put the channels first too, and returns
 * true. The caller changes the form. */
bool planes_fuse(struct compiler *compiler);
