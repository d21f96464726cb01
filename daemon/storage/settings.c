#include "storage/settings.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/environment.h"
#include "storage/path.h"

bool settings_add(struct buffer *settings, const char *name, const char *value)
{
    if (!buffer_printf(settings, "%s=%s", name, value))
        return false;
    settings->size++; /* takes in the NUL */
    return true;
}

bool settings_add_variables(struct buffer *settings, struct bytes variables)
{
    size_t limit = variables.size < ENVIRONMENT_MAX_BYTES ? variables.size : ENVIRONMENT_MAX_BYTES;
    for (size_t at = 0; at < limit;) {
        const char *variable = (const char *)variables.data + at;
        size_t size = strnlen(variable, limit - at) + 1;
        at += size;
        if (at <= limit && environment_is_for_storage(variable) && !buffer_append(settings, variable, size))
            return false;
    }
    return true;
}

bool settings_add_own_environment(struct buffer *settings)
{
    size_t size;
    char *variables = environment_collect(&size);
    bool is_added = variables && buffer_append(settings, variables, size);
    environment_free(variables, size);
    return is_added;
}

void settings_deinit(struct buffer *settings)
{
    if (settings->data)
        explicit_bzero(settings->data, settings->size);
    buffer_deinit(settings);
}

const char *settings_next(struct bytes settings, const char *name, const char *previous)
{
    if (settings.size == 0)
        return NULL;
    assert(settings.data[settings.size - 1] == '\0');
    const char *end = (const char *)settings.data + settings.size;
    size_t size = strlen(name);
    const char *at = previous ? previous + strlen(previous) + 1 : (const char *)settings.data;
    for (; at < end; at += strlen(at) + 1) {
        if (strncmp(at, name, size) == 0 && at[size] == '=')
            return at + size + 1;
    }
    return NULL;
}

const char *settings_get(struct bytes settings, const char *name)
{
    const char *last = NULL;
    for (const char *value = settings_next(settings, name, NULL); value; value = settings_next(settings, name, value))
        last = value;
    return last && *last ? last : NULL;
}

bool settings_is_on(struct bytes settings, const char *name, bool otherwise)
{
    const char *value = settings_get(settings, name);
    if (!value)
        return otherwise;
    return strcasecmp(value, "true") == 0 || strcasecmp(value, "yes") == 0 || strcmp(value, "1") == 0;
}

char *settings_path(struct bytes settings, const char *name, const char *in_home)
{
    const char *value = settings_get(settings, name);
    const char *home = settings_get(settings, "HOME");
    const char *folder = settings_get(settings, SETTING_FOLDER);
    if (value && home && strncmp(value, "~/", 2) == 0)
        in_home = value + 2;
    else if (value)
        return path_join(folder ? folder : "/", value, false);
    char *whole_home = home && in_home ? path_join(folder ? folder : "/", home, false) : NULL;
    char *path = whole_home ? path_join(whole_home, in_home, false) : NULL;
    free(whole_home);
    return path;
}
