/* The file that gives a service its keys and endpoints: a line NAME=value for each variable that a user would export.
 * Blocks on the disk; safe on any thread. */
#pragma once

#include "base/buffer.h"

/* Appends the variables in the form of storage/settings.h. No error quotes a value. */
int credentials_file_load(const char *path, struct buffer *variables, tfrd_error *error);
