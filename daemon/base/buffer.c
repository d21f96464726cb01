#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macro.h"

void buffer_deinit(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

bool buffer_reserve(struct buffer *buffer, size_t more)
{
    if (buffer->data && more <= buffer->capacity - buffer->size)
        return true;
    if (more > SIZE_MAX / 2 - buffer->size)
        return false;
    size_t capacity = MAX(buffer->size + more, buffer->capacity + buffer->capacity / 2 + 64);
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data)
        return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void *buffer_extend(struct buffer *buffer, size_t size)
{
    if (!buffer_reserve(buffer, size))
        return NULL;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

bool buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    void *to = buffer_extend(buffer, size);
    if (to && size > 0)
        memcpy(to, data, size);
    return to != NULL;
}

bool buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    int length = vsnprintf(NULL, 0, format, values);
    va_end(values);
    if (length < 0 || !buffer_reserve(buffer, (size_t)length + 1))
        return false;

    va_start(values, format);
    vsnprintf((char *)buffer->data + buffer->size, (size_t)length + 1, format, values);
    va_end(values);
    buffer->size += (size_t)length;
    return true;
}
