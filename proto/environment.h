/* The variables of a process's environment that say how to reach object stores: keys, or where keys are, endpoints,
 * proxies and certificates. They travel as NAME=value strings, each with its NUL, end to end. They are secret.
 * Safe on any thread that does not change the environment meanwhile. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define ENVIRONMENT_MAX_BYTES (256 * 1024)

/* Whether "NAME=value" is one of those variables. */
bool environment_is_for_storage(const char *variable);

/* Those of this process, for the caller to free with environment_free; NULL for want of memory. Any that would pass
 * ENVIRONMENT_MAX_BYTES are left out. */
char *environment_collect(size_t *size);

/* Wipes the bytes first. */
void environment_free(char *variables, size_t size);
