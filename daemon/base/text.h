/* Text as people save it: UTF-8 with or without a byte order mark, UTF-16 or UTF-32. Safe on any thread. */
#pragma once

#include <iconv.h>

#include "base/buffer.h"
#include "base/bytes.h"

/* Tells the encoding from the first bytes, and gives the size of the mark. Returns iconv's name, or NULL for UTF-8. */
const char *text_detect(struct bytes start, size_t *mark_size);

/* Appends what `converter` makes of `stored`, and returns how many bytes it used: those before the first character that
 * is cut or malformed. Returns SIZE_MAX for want of memory. */
size_t text_convert(struct buffer *text, iconv_t converter, struct bytes stored);

/* Reads a small file as UTF-8, with a NUL after it. The caller deinitialises `text`, also on failure. */
int text_load(struct buffer *text, const char *path, size_t limit, tfrd_error *error);

/* Cuts the next line off `rest`, in place, whether it ends with LF, CRLF or CR. NULL after the last. */
char *text_next_line(char **rest);

/* A # or ; starts a comment at the start of a line or after a space, but not inside double quotes. */
void text_cut_comment(char *line);

/* Drops spaces, tabs and no-break spaces from both ends, in place. */
char *text_trim(char *text);
struct bytes text_trimmed(struct bytes text);

bool text_starts_with(struct bytes text, const char *start);
bool text_ends_with(struct bytes text, const char *end);

/* Whether `text` is one of the words of `list`, which has commas between them. */
bool text_is_listed(struct bytes text, const char *list);
bool text_is_listed_in_any_case(struct bytes text, const char *list);
