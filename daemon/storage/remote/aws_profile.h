/* The profile of AWS's two files, ~/.aws/credentials and ~/.aws/config. Blocks on the disk; safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

/* Appends the profile's entries to `profile`, in the form of storage/settings.h. Files that are missing add nothing.
 * Fails if AWS_PROFILE names a profile that neither has. The caller deinitialises `profile`, also on failure. */
int aws_profile_load(struct bytes settings, struct buffer *profile, tfrd_error *error);

/* The same for the text of one file, which is changed. Sets `is_found` if it has the section. */
bool aws_profile_parse(char *text, const char *name, struct buffer *profile, bool *is_found);
