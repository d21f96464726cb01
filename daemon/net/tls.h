/* TLS 1.3 with a pre-shared key and no certificates: each end proves that it holds the key. Safe on any thread. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>

#include "base/bytes.h"
#include "proto/error.h"

#define KEY_BYTES 32

struct key {
    uint8_t bytes[KEY_BYTES];
};

/* A key file holds 64 hexadecimal digits. `name` is for the error. */
int key_parse(struct key *key, struct bytes text, const char *name, tfrd_error *error);
int key_load(struct key *key, const char *path, tfrd_error *error);

/* One end of a connection over `fd`, which it does not close. Writes are buffered until flushed. NULL on failure. */
SSL *tls_new(int fd, const struct key *key, bool is_server);
