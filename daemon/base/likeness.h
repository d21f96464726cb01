/* Finds what a misspelt name may have meant. Safe on any thread. */
#pragma once

#include "base/bytes.h"

/* 0 if the names are unlike; more, the more alike they are. Case is ignored. */
unsigned likeness(struct bytes typed, struct bytes known);
