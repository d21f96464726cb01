/* Tells text from other bytes by its start. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

/* Whether it starts as printable UTF-8. */
bool content_is_text(struct bytes string);
