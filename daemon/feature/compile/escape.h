/* The backslash escapes of an expression's strings. Safe on any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum escapes {
    ESCAPES_PLAIN, /* \" \\ \n \t \r and \xNN */
    ESCAPES_JSON,  /* also \/ \b \f and \uNNNN */
};

/* Reads the escape whose backslash `*at` points to, writes fewer bytes than it read, and moves both pointers on.
 * A backslash that starts no escape stands for itself. Fails, moving nothing, on a \u that is no character. */
bool escape_read(const char **at, uint8_t **out, enum escapes escapes);
