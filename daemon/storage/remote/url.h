/* URLs as text: their parts, and percent-encoding. Pure; safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

/* SCHEME://USER@HOST/PATH?QUERY#FRAGMENT, each without its punctuation but the path, which keeps its first slash. */
struct url_parts {
    struct bytes scheme, user, host, path, query;
};

/* Fails if there is no scheme or no host. */
bool url_split(const char *url, struct url_parts *parts);

/* Whether scheme, host and port are equal. */
bool url_has_same_origin(const char *left, const char *right);

/* Appends text with all but letters, digits and "-._~" encoded, and those in `kept`. Leaves a NUL after it. */
bool url_append_encoded(struct buffer *url, struct bytes text, const char *kept);

/* Decodes in place, with "+" as a space. Fails at a broken escape, and at a NUL. */
bool url_decode(char *text);

/* Whether a server could take the path for one outside its folder: it has a "." or ".." part in any spelling. */
bool url_may_climb(const char *url);

#define BYTES_FORMAT "%.*s"
#define BYTES_VALUE(bytes) (int)(bytes).size, (const char *)(bytes).data
