/* The daemon's log: lines on standard error, with priorities when that is the journal. Safe on any thread.
 * Floods are cut to a few lines a second, with a count of what was left out. */
#pragma once

#include "proto/error.h"

enum log_priority { LOG_PRIORITY_ERROR = 3, LOG_PRIORITY_WARNING = 4, LOG_PRIORITY_INFO = 6 };

void log_write(enum log_priority priority, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_write(LOG_PRIORITY_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_PRIORITY_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_PRIORITY_INFO, __VA_ARGS__)
