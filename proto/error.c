#include "proto/error.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static void error_start(tfrd_error *error, int code, const char *format, va_list values)
{
    error->code = code;
    error->record = error->offset = -1;
    error->path[0] = '\0';
    vsnprintf(error->message, sizeof error->message, format, values);
}

void error_write(tfrd_error *error, int code, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    error_start(error, code, format, values);
    va_end(values);
}

static int code_of_errno(int number)
{
    switch (number) {
    case ENOENT:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
        return TFRD_ERROR_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return TFRD_ERROR_ACCESS;
    case ENOMEM:
    case EMFILE:
    case ENFILE:
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return TFRD_ERROR_LIMIT;
    case EIO:
    case ESTALE:
    case EISDIR:
        return TFRD_ERROR_DATA;
    default:
        return TFRD_ERROR_UNAVAILABLE;
    }
}

int error_system(tfrd_error *error, int number, const char *format, ...)
{
    char text[128];
    va_list values;
    va_start(values, format);
    error_start(error, code_of_errno(number), format, values);
    va_end(values);
    error_append(error, ": %s", strerror_r(number, text, sizeof text));
    return error->code;
}

void error_locate(tfrd_error *error, const char *path, int64_t record, int64_t offset)
{
    snprintf(error->path, sizeof error->path, "%s", path);
    error->record = record;
    error->offset = offset;
    if (record >= 0 && offset >= 0)
        error_prepend(error, "%s: record %" PRId64 " at byte %" PRId64 ": ", path, record, offset);
    else if (record >= 0)
        error_prepend(error, "%s: record %" PRId64 ": ", path, record);
    else
        error_prepend(error, "%s: ", path);
}

void error_prepend(tfrd_error *error, const char *format, ...)
{
    char rest[sizeof error->message];
    memcpy(rest, error->message, strlen(error->message) + 1);

    va_list values;
    va_start(values, format);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    error_append(error, "%s", rest);
}

void error_append(tfrd_error *error, const char *format, ...)
{
    size_t used = strlen(error->message);
    va_list values;
    va_start(values, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, values);
    va_end(values);
}
