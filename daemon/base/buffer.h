/* A growing run of bytes, also used as a growing array. All zeros is an empty buffer. The caller bounds its size. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/error.h"

struct buffer {
    uint8_t *data;
    size_t size, capacity;
};

void buffer_deinit(struct buffer *buffer);

/* These fail only for want of memory, and then leave the buffer as it was. */

/* Makes room for `more` bytes after `size`. */
bool buffer_reserve(struct buffer *buffer, size_t more);

/* Adds `size` uninitialised bytes and returns the first, or NULL. */
void *buffer_extend(struct buffer *buffer, size_t size);

bool buffer_append(struct buffer *buffer, const void *data, size_t size);

/* Appends text, and a NUL that `size` does not count. */
bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
