/* The INI reader is our own, because inih silently cuts long lines and section names, takes an indented setting for
 * more of the one above, and does not report an empty section. */
#include "config/config.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/cpu.h"
#include "base/io.h"
#include "base/text.h"
#include "proto/quantity.h"
#include "storage/path.h"

#define MAX_FILE_BYTES MiB
#define SPACES " \t"

struct loader {
    struct config *config;
    const char *path;
    char *folder;
    int line, listen_line, key_line;
    enum { IN_NOTHING, IN_SERVER, IN_GRANT } section;
    struct buffer seen; /* the [server] names so far, each between newlines */
    tfrd_error *error;
};

#define mistake(loader, ...) error_set((loader)->error, TFRD_ERROR_USAGE, __VA_ARGS__)

static struct grant *last_grant(const struct loader *loader)
{
    return &loader->config->grants[loader->config->grant_count - 1];
}

static int start_grant(struct loader *loader, bool is_dataset, const char *name)
{
    struct config *config = loader->config;
    if (!*name || strpbrk(name, "/*?[@"))
        return mistake(loader, "the section needs a name without / * ? [ or @, as in [%s mnist]",
                       is_dataset ? "dataset" : "root");
    for (size_t i = 0; i < config->grant_count; i++) {
        if (config->grants[i].is_dataset == is_dataset && strcmp(config->grants[i].name, name) == 0)
            return mistake(loader, "line %d has a section of this name too\n  rename one", config->grants[i].line);
    }
    struct grant *grants = realloc(config->grants, (config->grant_count + 1) * sizeof *grants);
    if (!grants)
        return error_memory(loader->error);
    config->grants = grants;
    grants[config->grant_count++] = (struct grant){strdup(name), is_dataset, loader->line};
    loader->section = IN_GRANT;
    return last_grant(loader)->name ? TFRD_OK : error_memory(loader->error);
}

static int start_section(struct loader *loader, char *line)
{
    char *end = strchr(line, ']');
    if (!end || !strchr("#;", end[1 + strspn(end + 1, SPACES)]))
        return mistake(loader, "expected a section, as in [server], alone on its line");
    *end = '\0';
    char *kind = text_trim(line + 1), *name = kind + strcspn(kind, SPACES);
    if (*name)
        *name++ = '\0';
    if (strcasecmp(kind, "dataset") == 0 || strcasecmp(kind, "root") == 0)
        return start_grant(loader, strcasecmp(kind, "dataset") == 0, text_trim(name));
    loader->section = IN_SERVER;
    if (strcasecmp(kind, "server") != 0 || *name)
        return mistake(loader, "there is no section [%s]\n  write [server], [root NAME] or [dataset NAME]", kind);
    return TFRD_OK;
}

/* A name that is unknown today may be created later, so it only warns. */
static int allow_one(struct loader *loader, struct grant *grant, const char *name)
{
    static _Thread_local char storage[65536];
    bool is_group = name[0] == '@';
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    uint64_t number;
    if (strcmp(name, "@remote") == 0) {
        grant->allows_remote = true;
        return TFRD_OK;
    }
    if (is_group && getgrnam_r(name + 1, &group, storage, sizeof storage, &found_group) == 0 && found_group)
        number = group.gr_gid;
    else if (!is_group && getpwnam_r(name, &user, storage, sizeof storage, &found_user) == 0 && found_user)
        number = user.pw_uid;
    else if (!quantity_parse_count(name + is_group, &number) || number >= UINT32_MAX)
        return buffer_printf(&loader->config->warnings, "%s:%d: there is no %s \"%s\", so that name allows nobody\n",
                             loader->path, loader->line, is_group ? "group" : "user", name + is_group)
                   ? TFRD_OK
                   : error_memory(loader->error);
    id_t id = (id_t)number;
    return buffer_append(is_group ? &grant->groups : &grant->users, &id, sizeof id) ? TFRD_OK
                                                                                    : error_memory(loader->error);
}

static int allow(struct loader *loader, struct grant *grant, const char *value)
{
    char *names = strdup(value), *rest = NULL;
    int code = names ? TFRD_OK : error_memory(loader->error);
    for (char *name = names; !code && (name = strtok_r(name, "," SPACES, &rest)); name = NULL)
        code = allow_one(loader, grant, name);
    free(names);
    return code;
}

static int add_path(struct loader *loader, struct grant *grant, const char *value)
{
    if (!grant->is_dataset && grant->paths.size)
        return mistake(loader, "a root has one path\n  add another [root] for this one");
    char *path = path_join(loader->folder, value, false),
         *real = path && !grant->is_dataset ? realpath(path, NULL) : NULL;
    if (path && !grant->is_dataset && !real)
        buffer_printf(&loader->config->warnings, "%s:%d: %s: %s\n", loader->path, loader->line, path, strerror(errno));
    if (real) {
        free(path);
        path = real;
    }
    if (path && buffer_append(&grant->paths, &path, sizeof path))
        return TFRD_OK;
    free(path);
    return error_memory(loader->error);
}

static int add_feature(struct loader *loader, struct grant *grant, const char *name, const char *value)
{
    for (size_t i = 0; i < grant_count(grant->features, struct plan_feature); i++) {
        if (strcmp(grant_items(grant->features, struct plan_feature)[i].name, name) == 0)
            return mistake(loader, "feature.%s is set twice\n  remove one", name);
    }
    struct expression *expression = malloc(sizeof *expression);
    struct plan_feature *feature = expression ? buffer_extend(&grant->features, sizeof *feature) : NULL;
    if (feature)
        *feature = (struct plan_feature){strdup(name), strdup(value)};
    if (!feature || !feature->name || !feature->expression) {
        free(expression);
        return error_memory(loader->error);
    }
    int code = expression_parse(expression, value, loader->error);
    expression_deinit(expression);
    free(expression);
    return code;
}

static int set_in_grant(struct loader *loader, const char *name, const char *value)
{
    struct grant *grant = last_grant(loader);
    if (strcasecmp(name, "allow") == 0)
        return allow(loader, grant, value);
    if (strcasecmp(name, grant->is_dataset ? "source" : "path") == 0)
        return *value ? add_path(loader, grant, value) : mistake(loader, "%s has no value", name);
    if (grant->is_dataset && strncasecmp(name, "feature.", 8) == 0 && name[8])
        return add_feature(loader, grant, name + 8, value);
    return mistake(loader, "this section has no setting \"%s\"\n  it has %s", name,
                   grant->is_dataset ? "source, allow and feature.NAME" : "path and allow");
}

static int set_in_server(struct loader *loader, const char *name, const char *value)
{
    char lower[64], marked[68];
    snprintf(lower, sizeof lower, "%s", name);
    for (char *at = lower; *at; at++)
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    snprintf(marked, sizeof marked, "\n%s\n", lower);
    if (loader->seen.data && strstr((char *)loader->seen.data, marked))
        return mistake(loader, "%s is set twice\n  remove one", lower);
    buffer_printf(&loader->seen, "%s", marked);
    loader->listen_line = strcmp(lower, "listen") == 0 ? loader->line : loader->listen_line;
    loader->key_line = strcmp(lower, "key_file") == 0 ? loader->line : loader->key_line;
    return config_set(loader->config, lower, value, loader->folder, loader->error);
}

static int set(struct loader *loader, const char *name, char *value)
{
    size_t size = strlen(value);
    if (size >= 2 && strchr("\"'", value[0]) && strchr(value + 1, value[0]) == value + size - 1 &&
        strncasecmp(name, "feature.", 8) != 0) {
        value[size - 1] = '\0';
        value++;
    }
    if (loader->section == IN_NOTHING)
        return mistake(loader, "\"%s\" stands before any section\n  put [server] above it", name);
    return (loader->section == IN_SERVER ? set_in_server : set_in_grant)(loader, name, value);
}

/* A # or ; starts a comment at the start of a line or after a space, but not inside quotes. */
static void cut_comment(char *line)
{
    bool is_quoted = false;
    char *at = line;
    for (; *at && (is_quoted || !strchr("#;", *at) || (at > line && !strchr(SPACES, at[-1]))); at++) {
        if (*at == '\\' && is_quoted && at[1])
            at++;
        else if (*at == '"')
            is_quoted = !is_quoted;
    }
    *at = '\0';
}

static int read_line(struct loader *loader, char *line)
{
    cut_comment(line);
    line = text_trim(line);
    if (!*line)
        return TFRD_OK;
    if (*line == '[')
        return start_section(loader, line);
    char *equals = strchr(line, '=');
    if (!equals || equals == line)
        return mistake(loader, "expected NAME = VALUE, a [section] or a # comment\n  a value must stay on one line");
    *equals = '\0';
    return set(loader, text_trim(line), text_trim(equals + 1));
}

static int check_whole(struct loader *loader)
{
    struct config *config = loader->config;
    for (size_t i = 0; i < config->grant_count; i++) {
        const struct grant *grant = &config->grants[i];
        loader->line = grant->line;
        if (!grant->paths.size)
            return mistake(loader, "this section needs a %s", grant->is_dataset ? "source" : "path");
        if (!grant->users.size && !grant->groups.size && !grant->allows_remote)
            buffer_printf(&config->warnings,
                          "%s:%d: no `allow` names anybody, so a shared daemon serves %s to nobody\n", loader->path,
                          grant->line, grant->name);
    }
    loader->line = loader->listen_line;
    if (config->listen && !config->key_file)
        return mistake(loader,
                       "listen needs a key_file: nothing is served over TCP without a key\n  `tfrd keygen` makes one");
    loader->line = loader->key_line;
    struct stat status;
    if (config->listen && stat(config->key_file, &status) == 0 && status.st_mode & S_IROTH)
        buffer_printf(&config->warnings, "%s:%d: every user can read the key; chmod o-r it\n", loader->path,
                      loader->line);
    return config->listen ? key_load(&config->key, config->key_file, loader->error) : TFRD_OK;
}

static int read_text(struct loader *loader, char *text, size_t size)
{
    int code = TFRD_OK;
    for (char *line = text, *end = text + size; !code && line < end;) {
        size_t length = strcspn(line, "\r\n");
        char *next = line + length + 1 + (line[length] == '\r' && line[length + 1] == '\n');
        loader->line++;
        if (!line[length] && line + length < end)
            return mistake(loader, "the line holds a NUL byte\n  save the file as UTF-8 text");
        line[length] = '\0';
        code = read_line(loader, line);
        line = next;
    }
    return code ? code : check_whole(loader);
}

int config_load(struct config *config, const char *path, tfrd_error *error)
{
    *config = (struct config){.threads = cpu_count(),
                              .memory = cgroup_memory() / 4,
                              .max_clients = 4096,
                              .max_message_size = 128 * MiB,
                              .limits = LIMITS_DEFAULT};
    struct buffer text = {0};
    int code = path ? text_load(&text, path, MAX_FILE_BYTES, error) : TFRD_OK;
    if (path && !code) {
        char *here = getcwd(NULL, 0);
        struct loader loader = {config, path, path_join(here ? here : "/", path, false), .error = error};
        free(here);
        if (loader.folder)
            *strrchr(loader.folder, '/') = '\0';
        code = loader.folder ? read_text(&loader, (char *)text.data, text.size) : error_memory(error);
        if (code)
            error_prepend(error, "%s:%d: ", path, loader.line);
        free(loader.folder);
        buffer_deinit(&loader.seen);
    }
    buffer_deinit(&text);
    return code;
}

static void grant_deinit(struct grant *grant)
{
    for (size_t i = 0; i < grant_count(grant->paths, char *); i++)
        free(grant_items(grant->paths, char *)[i]);
    for (size_t i = 0; i < grant_count(grant->features, struct plan_feature); i++) {
        free((char *)grant_items(grant->features, struct plan_feature)[i].name);
        free((char *)grant_items(grant->features, struct plan_feature)[i].expression);
    }
    buffer_deinit(&grant->paths);
    buffer_deinit(&grant->features);
    buffer_deinit(&grant->users);
    buffer_deinit(&grant->groups);
    free(grant->name);
}

void config_deinit(struct config *config)
{
    for (size_t i = 0; i < config->grant_count; i++)
        grant_deinit(&config->grants[i]);
    free(config->grants);
    free(config->socket);
    free(config->listen);
    free(config->key_file);
    free(config->cache_folder);
    buffer_deinit(&config->warnings);
    OPENSSL_cleanse(config, sizeof *config);
}

char *config_user_path(void)
{
    const char *folder = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    char *path = folder && folder[0] == '/' ? io_format("%s/tfrd/tfrd.conf", folder)
                 : home                     ? io_format("%s/.config/tfrd/tfrd.conf", home)
                                            : NULL;
    if (path && access(path, F_OK) == 0)
        return path;
    free(path);
    return NULL;
}
