#include "config/credentials_file.h"

#include "base/text.h"
#include "proto/environment.h"
#include "storage/settings.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static char *unquote(char *value)
{
    size_t size = strlen(value);
    if (size < 2 || (value[0] != '"' && value[0] != '\'') || value[size - 1] != value[0])
        return value;
    value[size - 1] = '\0';
    return value + 1;
}

static int read_line(char *line, struct buffer *variables, tfrd_error *error)
{
    text_cut_comment(line);
    line = text_trim(line);
    if (!*line)
        return TFRD_OK;
    if (strncmp(line, "export ", 7) == 0)
        line += 7;
    char *equals = strchr(line, '=');
    if (equals)
        *equals = '\0';
    char *name = text_trim(line);
    if (!equals || !*name || name[strspn(name, NAME_LETTERS)])
        return error_set(error, TFRD_ERROR_USAGE, "expected NAME=value, as in AWS_REGION=us-east-1");
    size_t start = variables->size;
    if (!settings_add(variables, name, unquote(text_trim(equals + 1))))
        return error_memory(error);
    if (environment_is_for_storage((const char *)variables->data + start))
        return TFRD_OK;
    return error_set(
        error, TFRD_ERROR_USAGE,
        "tfrd reads no variable of this name\n  write it as in the environment, such as AWS_ACCESS_KEY_ID or "
        "GOOGLE_APPLICATION_CREDENTIALS");
}

int credentials_file_load(const char *path, struct buffer *variables, tfrd_error *error)
{
    struct buffer text = {0};
    int code = text_load(&text, path, ENVIRONMENT_MAX_BYTES, error);
    char *rest = (char *)text.data;
    for (int number = 1; !code && *rest; number++) {
        code = read_line(text_next_line(&rest), variables, error);
        if (code)
            error_prepend(error, "%s:%d: ", path, number);
    }
    settings_deinit(&text);
    return code;
}
