/* Fills a caller-owned tfrd_error. Safe on any thread.
 *
 * A function that can fail returns TFRD_OK or the code that it put in the error. The setters return that code, so
 * that a failure is one line: `return error_set(error, ...)`. A message says what was expected and what was found;
 * further lines, indented by two spaces, say what to do. */
#pragma once

#include <string.h>

#include "tfrd.h"

#define PRINTF_LIKE(format_at, values_at) __attribute__((format(printf, format_at, values_at)))

/* Macros, so that the compiler and the analyser see which code comes back. `code` is evaluated twice. */
#define error_set(error, code, ...) (error_write(error, code, __VA_ARGS__), (code))
#define error_memory(error) error_set(error, TFRD_ERROR_LIMIT, "out of memory")

/* For a daemon that has said what no tfrd daemon says. */
#define error_protocol(error, what)                                                                                    \
    error_set(error, TFRD_ERROR_DATA,                                                                                  \
              "the daemon has broken the protocol: %s\n  is it a tfrd daemon, of a matching version?", what)

/* A DataError that reads "PATH: record N at byte M: ...". */
#define error_data(error, path, record, offset, ...)                                                                   \
    (error_write(error, TFRD_ERROR_DATA, __VA_ARGS__), error_locate(error, path, record, offset), TFRD_ERROR_DATA)

void error_write(tfrd_error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Reads "...: STRERROR", with the code that suits the errno value `number`, which it returns. */
int error_system(tfrd_error *error, int number, const char *format, ...) PRINTF_LIKE(3, 4);

/* Says where a filled error happened, in its fields and before its message. `record` and `offset` may be -1. */
void error_locate(tfrd_error *error, const char *path, int64_t record, int64_t offset);

void error_prepend(tfrd_error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_append(tfrd_error *error, const char *format, ...) PRINTF_LIKE(2, 3);
