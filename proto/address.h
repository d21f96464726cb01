/* Where daemons listen, and Unix sockets at paths of any length. Safe on any thread. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "proto/error.h"

#define ADDRESS_SYSTEM "/run/tfrd/tfrd.sock"
#define ADDRESS_TLS "tls://"
#define ADDRESS_PORT "7433"

/* The socket of this user's own daemon, in a folder that it makes and checks. */
int address_of_own_daemon(char path[PATH_MAX], tfrd_error *error);

/* Both return a socket that does not block, or -1 with errno set. */
int address_connect(const char *path);
int address_bind(const char *path);

/* Splits "host:port", "[v6]:port" or a host alone. */
bool address_split(const char *address, char host[256], char port[8]);
