/* What an HTTP reply's status line and headers say. They are not trusted. Pure; safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

#define REPLY_UNKNOWN UINT64_MAX

/* A version starts with a letter for its kind: an ETag without its quotes, a generation, or a time of change. */
#define VERSION_SIZE 160
enum { VERSION_ETAG = 'e', VERSION_GENERATION = 'g', VERSION_TIME = 't' };

/* Texts are printable ASCII, and empty if the header is absent or too long. */
struct reply {
    unsigned status;
    bool is_whole; /* the blank line has come */
    uint64_t length;
    uint64_t first, total; /* of Content-Range */
    uint64_t retry_after_seconds;
    char etag[VERSION_SIZE], generation[VERSION_SIZE], modified[VERSION_SIZE];
    char region[64];
    char location[8192];
};

void reply_init(struct reply *reply);

/* Takes one line. A status line starts the reply afresh, as after "100 Continue". */
void reply_add_line(struct reply *reply, struct bytes line);

/* The best version that the reply gives, or "". */
const char *reply_version(const struct reply *reply);

/* False only if the reply gives another version of the same kind. */
bool reply_agrees_with(const struct reply *reply, const char *version);

/* Makes a version from a header's or a listing's text; "" if that will not do. */
void version_make(char version[VERSION_SIZE], char kind, struct bytes text);

/* Reads a decimal number of at most 18 digits that is all of the text. */
bool reply_parse_number(struct bytes text, uint64_t *number);

/* Copies printable ASCII, or leaves "" if the text has anything else or does not fit. */
void reply_copy_text(char *to, size_t room, struct bytes text);
