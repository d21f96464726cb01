/* What a request is signed with, and what the searches for it share. Safe on any thread. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "storage/remote/http.h"

#define CREDENTIALS_TOKEN_SIZE 8192

/* All zeros means none, which a public bucket accepts. */
struct credentials {
    const char *origin; /* where they were found, for messages: a static text with no secret */
    char key[256], secret[256];
    char token[CREDENTIALS_TOKEN_SIZE];
    time_t expires; /* or 0 */
};

struct credentials_request {
    struct bytes settings;
    const char *region;
    bool is_renewal; /* some were found before, so a server that does not answer now is only down */
    const atomic_bool *cancel;
};

/* A search leaves `found` all zeros if there are none. It fails with TFRD_ERROR_UNAVAILABLE if it may succeed later,
 * and else with TFRD_ERROR_ACCESS. It blocks. */
typedef int credentials_search(const struct credentials_request *request, struct credentials *found, tfrd_error *error);

/* Asks a server that hands out credentials, and wants status 200. `who` names it in errors, which never quote more of
 * a reply than its error code. The caller wipes `body` with settings_deinit, also on failure. */
int credentials_ask(const struct credentials_request *request, struct http_request http, const char *who,
                    struct buffer *body, tfrd_error *error);

/* The same for a cloud's metadata server, which most machines lack. `is_there` says whether one answered with 200. */
int credentials_ask_metadata(const struct credentials_request *request, struct http_request http, const char *who,
                             bool *is_there, struct buffer *body, tfrd_error *error);

/* Reads a small local file, with a NUL after it. A missing one is TFRD_ERROR_NOT_FOUND. */
int credentials_read_file(const char *path, struct buffer *text, tfrd_error *error);

/* Copies a field if it is a string of printable ASCII that fits, and says whether it was. */
bool credentials_take(const json_t *object, const char *name, char *to, size_t room);

/* Reads "2026-01-31T12:00:00Z", also with a fraction or an offset. Gives 0 for anything else. */
time_t credentials_parse_time(const char *text);
