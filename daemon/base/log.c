#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define LINES_A_PERIOD 100
#define PERIOD_SECONDS 10

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static time_t period;
static unsigned lines; /* asked for in this period */

static void emit(enum log_priority priority, const char *text)
{
    if (getenv("JOURNAL_STREAM")) {
        fprintf(stderr, "<%d>%s\n", priority, text);
        return;
    }
    const char *label = priority == LOG_PRIORITY_ERROR     ? "error: "
                        : priority == LOG_PRIORITY_WARNING ? "warning: "
                                                           : "";
    fprintf(stderr, "tfrd: %s%s\n", label, text);
}

void log_write(enum log_priority priority, const char *format, ...)
{
    char text[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    /* Clients choose file names and keys, which must not forge lines or drive a terminal. */
    for (char *at = text; *at; at++) {
        if ((unsigned char)*at < ' ')
            *at = ' ';
    }

    pthread_mutex_lock(&lock);
    time_t now = time(NULL) / PERIOD_SECONDS;
    if (now != period) {
        if (lines > LINES_A_PERIOD) {
            char note[64];
            snprintf(note, sizeof note, "%u lines were left out of the log", lines - LINES_A_PERIOD);
            emit(LOG_PRIORITY_WARNING, note);
        }
        period = now;
        lines = 0;
    }
    if (++lines <= LINES_A_PERIOD)
        emit(priority, text);
    pthread_mutex_unlock(&lock);
}
