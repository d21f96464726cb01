/* What jansson lacks. Safe on any thread. */
#pragma once

#include <jansson.h>

#include "base/bytes.h"

/* A string from bytes that need not be UTF-8, such as a path: if they are not, all but ASCII becomes "?". */
json_t *json_text(struct bytes text);
