/* Text as people save it: UTF-8 with or without a byte order mark, or UTF-16. Safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

enum encoding { ENCODING_UTF8, ENCODING_UTF16_LITTLE, ENCODING_UTF16_BIG };

/* Tells the encoding from the first bytes, and gives the size of the mark. */
enum encoding text_detect(struct bytes start, size_t *mark_size);

/* Appends UTF-16 as UTF-8, and returns how many bytes it used: all but a character that is cut. A lone surrogate
 * becomes U+FFFD. Returns SIZE_MAX for want of memory. */
size_t text_append_utf16(struct buffer *text, struct bytes utf16, enum encoding encoding);

/* Reads a small file as UTF-8, with a NUL after it. The caller deinitialises `text`, also on failure. */
int text_load(struct buffer *text, const char *path, size_t limit, tfrd_error *error);

/* Drops spaces, tabs and no-break spaces from both ends, in place. */
char *text_trim(char *text);
struct bytes text_trimmed(struct bytes text);
