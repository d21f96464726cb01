#include "storage/remote/aws_profile.h"

#include <stdlib.h>

#include "base/text.h"
#include "storage/remote/credentials.h"
#include "storage/settings.h"

/* The credentials file has [NAME], and the configuration [profile NAME]. */
static bool is_section_of(char *line, const char *name)
{
    line[strcspn(line, "]")] = '\0';
    char *section = text_trim(line + 1);
    if (strncmp(section, "profile", 7) == 0 && (section[7] == ' ' || section[7] == '\t'))
        section = text_trim(section + 7);
    return strcmp(section, name) == 0;
}

bool aws_profile_parse(char *text, const char *name, struct buffer *profile, bool *is_found)
{
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        text += 3;
    bool is_inside = false;
    for (char *line = text_next_line(&text); line; line = text_next_line(&text)) {
        line = text_trim(line);
        char *equals = strchr(line, '=');
        if (line[0] == '[') {
            is_inside = is_section_of(line, name);
            *is_found |= is_inside;
        } else if (is_inside && equals && line[0] != '#' && line[0] != ';') {
            *equals = '\0';
            for (char *letter = line; *letter; letter++)
                *letter = (char)(*letter >= 'A' && *letter <= 'Z' ? *letter | 0x20 : *letter);
            if (!settings_add(profile, text_trim(line), text_trim(equals + 1)))
                return false;
        }
    }
    return true;
}

static int load_file(char *path, const char *name, struct buffer *profile, bool *is_found, tfrd_error *error)
{
    struct buffer text = {0};
    int code = path ? credentials_read_file(path, &text, error) : TFRD_ERROR_NOT_FOUND;
    if (!code && !aws_profile_parse((char *)text.data, name, profile, is_found))
        code = error_memory(error);
    settings_deinit(&text);
    free(path);
    return code == TFRD_ERROR_NOT_FOUND ? TFRD_OK : code;
}

int aws_profile_load(struct bytes settings, struct buffer *profile, tfrd_error *error)
{
    const char *chosen = settings_get(settings, "AWS_PROFILE");
    const char *name = chosen ? chosen : "default";
    bool is_found = false;

    /* The credentials file wins, so it comes last. */
    int code = load_file(settings_path(settings, "AWS_CONFIG_FILE", ".aws/config"), name, profile, &is_found, error);
    if (!code)
        code = load_file(settings_path(settings, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"), name, profile,
                         &is_found, error);
    if (!code && chosen && !is_found)
        return error_set(error, TFRD_ERROR_ACCESS,
                         "AWS_PROFILE names \"%s\", which neither of AWS's files has\n"
                         "  add it with `aws configure --profile`, or unset AWS_PROFILE",
                         chosen);
    return code;
}
