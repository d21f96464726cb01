/* Whole reads and writes, and folders. Blocks on the disk; safe on any thread. Failures leave errno set. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Read until `size` bytes or the end, and return the count or -1. */
ssize_t io_read(int fd, void *data, size_t size);
ssize_t io_read_at(int fd, void *data, size_t size, uint64_t offset);

bool io_write(int fd, const void *data, size_t size);

/* Makes a folder and those above it. */
bool io_make_folders(const char *path, mode_t mode);

/* What follows the last slash. */
const char *io_base_name(const char *path);

/* asprintf that returns the text, or NULL. */
char *io_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
