/* The INI reader is our own, because inih silently cuts long lines and section names, takes an indented setting for
 * more of the one above, and does not report an empty section. */
#include "config/config.h"

#include <ctype.h>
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
#include "config/credentials_file.h"
#include "proto/quantity.h"
#include "storage/path.h"
#include "storage/settings.h"

#define MAX_FILE_BYTES MiB
#define SPACES " \t"

struct parser {
    struct config *config;
    const char *path;
    char *folder;
    int line, listen_line, key_line;
    enum { IN_NOTHING, IN_SERVER, IN_GRANT } section;
    struct buffer seen; /* the [server] names so far, each between newlines */
    tfrd_error *error;
};

#define mistake(parser, ...) error_set((parser)->error, TFRD_ERROR_USAGE, __VA_ARGS__)

static struct grant *last_grant(const struct parser *parser)
{
    return &parser->config->grants[parser->config->grant_count - 1];
}

static int start_grant(struct parser *parser, bool is_dataset, const char *name)
{
    struct config *config = parser->config;
    if (!*name || strpbrk(name, "/*?[@"))
        return mistake(parser, "the section needs a name without / * ? [ or @, as in [%s mnist]",
                       is_dataset ? "dataset" : "root");
    for (size_t i = 0; i < config->grant_count; i++) {
        if (config->grants[i].is_dataset == is_dataset && strcmp(config->grants[i].name, name) == 0)
            return mistake(parser, "line %d has a section of this name too\n  rename one", config->grants[i].line);
    }
    struct grant *grants = realloc(config->grants, (config->grant_count + 1) * sizeof *grants);
    if (!grants)
        return error_memory(parser->error);
    config->grants = grants;
    grants[config->grant_count++] = (struct grant){strdup(name), is_dataset, parser->line};
    parser->section = IN_GRANT;
    return last_grant(parser)->name ? TFRD_OK : error_memory(parser->error);
}

static int start_section(struct parser *parser, char *line)
{
    char *end = strchr(line, ']');
    if (!end || !strchr("#;", end[1 + strspn(end + 1, SPACES)]))
        return mistake(parser, "expected a section, as in [server], alone on its line");
    *end = '\0';
    char *kind = text_trim(line + 1), *name = kind + strcspn(kind, SPACES);
    if (*name)
        *name++ = '\0';
    if (strcasecmp(kind, "dataset") == 0 || strcasecmp(kind, "root") == 0)
        return start_grant(parser, strcasecmp(kind, "dataset") == 0, text_trim(name));
    parser->section = IN_SERVER;
    if (strcasecmp(kind, "server") != 0 || *name)
        return mistake(parser, "there is no section [%s]\n  write [server], [root NAME] or [dataset NAME]", kind);
    return TFRD_OK;
}

/* `name` is a user's, or with `is_group` a group's; or the number itself. */
static bool find_id(const char *name, bool is_group, id_t *id)
{
    static _Thread_local char storage[65536];
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    uint64_t number;
    if (is_group && getgrnam_r(name, &group, storage, sizeof storage, &found_group) == 0 && found_group)
        number = group.gr_gid;
    else if (!is_group && getpwnam_r(name, &user, storage, sizeof storage, &found_user) == 0 && found_user)
        number = user.pw_uid;
    else if (!quantity_parse_count(name, &number) || number >= UINT32_MAX)
        return false;
    *id = (id_t)number;
    return true;
}

/* A name that is unknown today may be created later, so it only warns. Fails for want of memory. */
static bool allow_one(struct parser *parser, struct grant *grant, const char *name)
{
    if (strcmp(name, "@remote") == 0) {
        grant->allows_remote = true;
        return true;
    }
    bool is_group = name[0] == '@';
    if (is_group)
        name++;
    id_t id;
    if (find_id(name, is_group, &id))
        return buffer_append(is_group ? &grant->groups : &grant->users, &id, sizeof id);
    return buffer_printf(&parser->config->warnings, "%s:%d: there is no %s \"%s\", so that name allows nobody\n",
                         parser->path, parser->line, is_group ? "group" : "user", name);
}

static int allow(struct parser *parser, struct grant *grant, char *names)
{
    while (names) {
        const char *name = strsep(&names, "," SPACES);
        if (name[0] && !allow_one(parser, grant, name))
            return error_memory(parser->error);
    }
    return TFRD_OK;
}

/* Takes `path`. A root that does not exist yet is kept as it is written, with a warning. */
static char *resolve_root(struct parser *parser, char *path)
{
    char *real = realpath(path, NULL);
    if (!real) {
        buffer_printf(&parser->config->warnings, "%s:%d: %s: %s\n", parser->path, parser->line, path, strerror(errno));
        return path;
    }
    free(path);
    return real;
}

static int add_path(struct parser *parser, struct grant *grant, const char *value)
{
    if (!grant->is_dataset && grant->paths.size)
        return mistake(parser, "a root has one path\n  add another [root] for this one");
    char *path = path_join(parser->folder, value, false);
    if (path && !grant->is_dataset && path_is_url(path) && path_hide_secrets(path)) {
        free(path);
        return mistake(parser, "a root's URL takes no user and no query\n  a [dataset]'s source may have them");
    }
    if (path && !grant->is_dataset && !path_is_url(path))
        path = resolve_root(parser, path);
    if (path && buffer_append(&grant->paths, &path, sizeof path))
        return TFRD_OK;
    free(path);
    return error_memory(parser->error);
}

static int add_feature(struct parser *parser, struct grant *grant, const char *name, const char *value)
{
    for (size_t i = 0; i < grant_count(grant->features, struct plan_feature); i++) {
        if (strcmp(grant_items(grant->features, struct plan_feature)[i].name, name) == 0)
            return mistake(parser, "feature.%s is set twice\n  remove one", name);
    }
    struct expression *expression = malloc(sizeof *expression);
    struct plan_feature *feature = expression ? buffer_extend(&grant->features, sizeof *feature) : NULL;
    if (feature)
        *feature = (struct plan_feature){strdup(name), strdup(value)};
    if (!feature || !feature->name || !feature->expression) {
        free(expression);
        return error_memory(parser->error);
    }
    int code = expression_parse(expression, value, parser->error);
    expression_deinit(expression);
    free(expression);
    return code;
}

static int set_in_grant(struct parser *parser, const char *name, char *value)
{
    struct grant *grant = last_grant(parser);
    if (strcasecmp(name, "allow") == 0)
        return allow(parser, grant, value);
    if (strcasecmp(name, grant->is_dataset ? "source" : "path") == 0)
        return *value ? add_path(parser, grant, value) : mistake(parser, "%s has no value", name);
    if (grant->is_dataset && strncasecmp(name, "feature.", 8) == 0 && name[8])
        return add_feature(parser, grant, name + 8, value);
    return mistake(parser, "this section has no setting \"%s\"\n  it has %s", name,
                   grant->is_dataset ? "source, allow and feature.NAME" : "path and allow");
}

static int set_in_server(struct parser *parser, const char *name, const char *value)
{
    char lower[64], marked[68];
    snprintf(lower, sizeof lower, "%s", name);
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    snprintf(marked, sizeof marked, "\n%s\n", lower);
    if (parser->seen.data && strstr((char *)parser->seen.data, marked))
        return mistake(parser, "%s is set twice\n  remove one", lower);
    buffer_printf(&parser->seen, "%s", marked);
    if (strcmp(lower, "listen") == 0)
        parser->listen_line = parser->line;
    if (strcmp(lower, "key_file") == 0)
        parser->key_line = parser->line;
    return config_set(parser->config, lower, value, parser->folder, parser->error);
}

/* Takes off one pair of quotes that holds the whole value. */
static char *unquote(char *value)
{
    size_t size = strlen(value);
    if (size < 2 || !strchr("\"'", value[0]) || strchr(value + 1, value[0]) != value + size - 1)
        return value;
    value[size - 1] = '\0';
    return value + 1;
}

static int set(struct parser *parser, const char *name, char *value)
{
    if (strncasecmp(name, "feature.", 8) != 0) /* an expression's quotes are its own */
        value = unquote(value);
    if (parser->section == IN_NOTHING)
        return mistake(parser, "\"%s\" stands before any section\n  put [server] above it", name);
    if (parser->section == IN_SERVER)
        return set_in_server(parser, name, value);
    return set_in_grant(parser, name, value);
}

static int read_line(struct parser *parser, char *line)
{
    text_cut_comment(line);
    line = text_trim(line);
    if (!*line)
        return TFRD_OK;
    if (*line == '[')
        return start_section(parser, line);
    char *equals = strchr(line, '=');
    if (!equals || equals == line)
        return mistake(parser, "expected NAME = VALUE, a [section] or a # comment\n  a value must stay on one line");
    *equals = '\0';
    return set(parser, text_trim(line), text_trim(equals + 1));
}

static int check_whole(struct parser *parser)
{
    struct config *config = parser->config;
    for (size_t i = 0; i < config->grant_count; i++) {
        const struct grant *grant = &config->grants[i];
        parser->line = grant->line;
        if (!grant->paths.size)
            return mistake(parser, "this section needs a %s", grant->is_dataset ? "source" : "path");
        if (!grant->users.size && !grant->groups.size && !grant->allows_remote)
            buffer_printf(&config->warnings,
                          "%s:%d: no `allow` names anybody, so a shared daemon serves %s to nobody\n", parser->path,
                          grant->line, grant->name);
    }
    parser->line = parser->listen_line;
    if (config->listen && !config->key_file)
        return mistake(parser,
                       "listen needs a key_file: nothing is served over TCP without a key\n  `tfrd keygen` makes one");
    parser->line = parser->key_line;
    struct stat status;
    if (config->listen && stat(config->key_file, &status) == 0 && status.st_mode & S_IROTH)
        buffer_printf(&config->warnings, "%s:%d: every user can read the key; chmod o-r it\n", parser->path,
                      parser->line);
    return config->listen ? key_load(&config->key, config->key_file, parser->error) : TFRD_OK;
}

static int read_text(struct parser *parser, char *text, size_t size)
{
    int code = TFRD_OK;
    for (char *line = text, *end = text + size; !code && line < end;) {
        size_t length = strcspn(line, "\r\n");
        char *next = line + length + 1 + (line[length] == '\r' && line[length + 1] == '\n');
        parser->line++;
        if (!line[length] && line + length < end)
            return mistake(parser, "the line holds a NUL byte\n  save the file as UTF-8 text");
        line[length] = '\0';
        code = read_line(parser, line);
        line = next;
    }
    return code ? code : check_whole(parser);
}

static int load_credentials(struct config *config, tfrd_error *error)
{
    struct stat status;
    if (stat(config->credentials_file, &status) == 0 && status.st_mode & S_IROTH)
        buffer_printf(&config->warnings, "every user can read %s; chmod o-r it\n", config->credentials_file);
    return credentials_file_load(config->credentials_file, &config->credentials, error);
}

int config_load(struct config *config, const char *path, tfrd_error *error)
{
    *config = (struct config){.threads = cpu_count(),
                              .memory = cgroup_memory() / 4,
                              .spill = UINT64_MAX,
                              .max_clients = 4096,
                              .max_message_size = 128 * MiB,
                              .limits = LIMITS_DEFAULT};
    struct buffer text = {0};
    int code = path ? text_load(&text, path, MAX_FILE_BYTES, error) : TFRD_OK;
    if (path && !code) {
        char *here = getcwd(NULL, 0);
        struct parser parser = {config, path, path_join(here ? here : "/", path, false), .error = error};
        free(here);
        if (parser.folder)
            *strrchr(parser.folder, '/') = '\0';
        code = parser.folder ? read_text(&parser, (char *)text.data, text.size) : error_memory(error);
        if (code)
            error_prepend(error, "%s:%d: ", path, parser.line);
        free(parser.folder);
        buffer_deinit(&parser.seen);
    }
    if (!code && config->credentials_file)
        code = load_credentials(config, error);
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
    free(config->disk_cache_folder);
    free(config->credentials_file);
    settings_deinit(&config->credentials);
    buffer_deinit(&config->warnings);
    OPENSSL_cleanse(config, sizeof *config);
}

char *config_user_path(void)
{
    const char *folder = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    char *path = NULL;
    if (folder && folder[0] == '/')
        path = io_format("%s/tfrd/tfrd.conf", folder);
    else if (home)
        path = io_format("%s/.config/tfrd/tfrd.conf", home);
    if (path && access(path, F_OK) == 0)
        return path;
    free(path);
    return NULL;
}
