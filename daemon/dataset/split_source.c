#include "dataset/split_source.h"

#include <assert.h>
#include <stdlib.h>

#include "base/io.h"
#include "dataset/pins.h"
#include "dataset/split_name.h"
#include "feature/compile/expression.h"
#include "storage/name.h"
#include "storage/path.h"
#include "storage/shard_sets.h"

#define MOST_FOLDERS 64 /* a longer list of entries is taken for files */
#define MOST_NAMES 24   /* in a message */

enum rule_kind { RULE_UNKNOWN, RULE_INFO, RULE_FOLDER, RULE_WORD, RULE_ALL };

/* How one name picks its shards. */
struct rule {
    enum rule_kind kind;
    struct bytes name;
    const struct tfds_split *split; /* of RULE_INFO; of RULE_ALL, the one whose turn it is */
    enum word_match match;          /* of RULE_WORD: the best that any file has */
};

struct picker {
    struct source_request request;
    struct split_source *found;
    tfrd_error *error;
    char *folders[MOST_FOLDERS]; /* the entries that are folders */
    size_t folder_count;
    char *root; /* the deepest folder that holds every entry, with a slash at its end */
    struct source candidates;
};

/* Distinct names, for a message. They point into what they were found in. */
struct names {
    struct bytes items[MOST_NAMES];
    size_t count;
};

static void names_add(struct names *names, struct bytes name)
{
    for (size_t i = 0; i < names->count; i++) {
        if (names->items[i].size == name.size && memcmp(names->items[i].data, name.data, name.size) == 0)
            return;
    }
    if (name.size && names->count < MOST_NAMES)
        names->items[names->count++] = name;
}

static void names_print(const struct names *names, struct buffer *text)
{
    for (size_t i = 0; i < names->count; i++)
        buffer_printf(text, "%s%.*s", i ? ", " : "", (int)names->items[i].size, names->items[i].data);
}

static bool is_folder(const struct picker *picker, const char *path)
{
    struct shard_file file;
    enum file_type type;
    tfrd_error ignored; /* listing the source reports it */
    if (source_stat(&picker->request, path, &file, &type, &ignored))
        return false;
    if (type == FILE_REGULAR)
        file_deinit(&file);
    return type == FILE_FOLDER;
}

/* The folder that an entry is or starts from, with a slash at its end; for the caller to free. */
static char *base_of(const struct picker *picker, const char *entry, bool is_a_folder)
{
    char *start = strdup(entry);
    if (!start)
        return NULL;
    path_hide_secrets(start); /* as in the files' paths */
    size_t size = is_a_folder ? strlen(start) : strcspn(start, "*?[");
    while (!is_a_folder && size > 0 && start[size - 1] != '/')
        size--;
    start[size] = '\0';
    char *path = path_join(picker->request.folder, start, picker->request.roots);
    char *base = path ? io_format("%s/", strcmp(path, "/") == 0 ? "" : path) : NULL;
    free(path);
    free(start);
    return base;
}

static void narrow_root(struct picker *picker, const char *base)
{
    size_t size = 0;
    for (size_t i = 0; base[i] && base[i] == picker->root[i]; i++)
        size = base[i] == '/' ? i + 1 : size;
    picker->root[size] = '\0';
}

static int find_root(struct picker *picker)
{
    const struct source_request *request = &picker->request;
    for (size_t i = 0; i < request->entry_count; i++) {
        bool is_a_folder = request->entry_count <= MOST_FOLDERS && is_folder(picker, request->entries[i]);
        char *base = base_of(picker, request->entries[i], is_a_folder);
        if (base && !picker->root)
            picker->root = strdup(base);
        if (!base || !picker->root) {
            free(base);
            return error_memory(picker->error);
        }
        narrow_root(picker, base);
        if (is_a_folder)
            picker->folders[picker->folder_count++] = base;
        else
            free(base);
    }
    return TFRD_OK;
}

/* Other tools write a file of this name too, so one that cannot be read only means that TFDS did not write the folder.
 */
static void read_info(struct picker *picker)
{
    char *path = picker->root && *picker->root ? path_join(picker->root, TFDS_INFO_FILE, false) : NULL;
    struct buffer json = {0};
    tfrd_error ignored;
    if (path && source_read_file(&picker->request, path, TFDS_MAX_JSON_BYTES, &json, &ignored) == TFRD_OK &&
        tfds_info_init(&picker->found->info, (struct bytes){json.data, json.size}, path, &ignored))
        picker->found->info = (struct tfds_info){0};
    buffer_deinit(&json);
    free(path);
}

static int add_subfolder(struct picker *picker, const char *folder, struct bytes name)
{
    char *path = io_format("%s%.*s", folder, (int)name.size, name.data);
    if (!path)
        return error_memory(picker->error);
    struct source more = {0}, *all = &picker->candidates;
    struct source_request request = picker->request;
    request.entries = (const char *const *)&path;
    request.entry_count = 1;
    int code = is_folder(picker, path) ? source_init(&more, &request, picker->error) : TFRD_OK;
    if (more.count) {
        struct shard_file *files = reallocarray(all->files, all->count + more.count, sizeof *files);
        if (files) {
            memcpy(files + all->count, more.files, more.count * sizeof *files);
            all->files = files;
            all->count += more.count;
            more.count = 0;
        } else {
            code = error_memory(picker->error);
        }
    }
    source_deinit(&more);
    free(path);
    return code;
}

/* Beside shards, a subfolder is taken for a split only if it is called like one. */
static int add_all_subfolders(struct picker *picker, const char *folder, bool has_shards)
{
    struct listing listing;
    int code = source_list_folder(&picker->request, folder, &listing, picker->error);
    for (size_t i = 0; !code && i < listing.count && picker->candidates.count <= picker->request.limits.shards; i++) {
        const char *name = listing.entries[i].name;
        if (has_shards ? name_usual_split(name).size == strlen(name) : !name_is_sidecar(name))
            code = add_subfolder(picker, folder, bytes_of(name));
    }
    listing_deinit(&listing);
    return code;
}

static int find_candidates(struct picker *picker, const struct split *split)
{
    picker->request.is_for_splits = true;
    int code = source_init(&picker->candidates, &picker->request, picker->error);
    bool has_shards = picker->candidates.count > 0;
    bool takes_all = split->name_count == 1 && bytes_are(split->names[0], "all");
    for (size_t f = 0; !code && f < picker->folder_count; f++) {
        if (takes_all)
            code = add_all_subfolders(picker, picker->folders[f], has_shards);
        for (size_t i = 0; !code && !takes_all && i < split->name_count; i++)
            code = add_subfolder(picker, picker->folders[f], split->names[i]);
    }
    return code;
}

static const char *below_root(const struct picker *picker, const char *path)
{
    size_t size = strlen(picker->root);
    return strncmp(path, picker->root, size) == 0 ? path + size : io_base_name(path);
}

static bool takes(const struct picker *picker, const struct rule *rule, const char *path)
{
    const struct tfds_split *split;
    size_t shard;
    if (rule->split)
        return tfds_info_locate(&picker->found->info, path, &split, &shard) && split == rule->split;
    if (rule->kind == RULE_FOLDER)
        return path_has_folder(below_root(picker, path), rule->name);
    if (rule->kind == RULE_WORD)
        return name_match_word(io_base_name(path), rule->name) == rule->match;
    return rule->kind == RULE_ALL;
}

/* The first candidate that the rule takes, or NULL. */
static const char *first_taken(const struct picker *picker, const struct rule *rule)
{
    for (size_t i = 0; i < picker->candidates.count; i++) {
        if (takes(picker, rule, picker->candidates.files[i].path))
            return picker->candidates.files[i].path;
    }
    return NULL;
}

static struct rule find_rule(const struct picker *picker, struct bytes name)
{
    const struct tfds_info *info = &picker->found->info;
    struct rule rules[] = {{RULE_UNKNOWN, name},
                           {RULE_FOLDER, name},
                           {RULE_WORD, name, .match = WORD_ALONE},
                           {RULE_WORD, name, .match = WORD_ENDS},
                           {RULE_WORD, name, .match = WORD_STARTS},
                           {bytes_are(name, "all") ? RULE_ALL : RULE_UNKNOWN, name}};
    for (size_t i = 0; i < info->split_count; i++) {
        if (bytes_are(name, info->splits[i].name))
            rules[0] = (struct rule){RULE_INFO, name, &info->splits[i]};
    }
    /* Every shard of a TFDS folder has the dataset's name for a word. */
    if (info->split_count && rules[0].kind == RULE_UNKNOWN)
        return rules[ARRAY_SIZE(rules) - 1];
    for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
        if (first_taken(picker, &rules[i]))
            return rules[i];
    }
    return (struct rule){RULE_UNKNOWN, name, rules[0].split};
}

static void add_known_names(const struct picker *picker, const struct listing *listing, struct names *names)
{
    const struct tfds_info *info = &picker->found->info;
    assert(info->splits || info->split_count == 0);
    for (size_t i = 0; i < info->split_count; i++)
        names_add(names, bytes_of(info->splits[i].name));
    if (info->split_count)
        return;
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->entries[i].name;
        if (listing->entries[i].is_folder && !name_is_sidecar(name) && !strchr(name, '='))
            names_add(names, bytes_of(name));
    }
    for (size_t i = 0; i < picker->candidates.count; i++) {
        const char *path = below_root(picker, picker->candidates.files[i].path), *slash = strchr(path, '/');
        const char *equals = slash ? memchr(path, '=', (size_t)(slash - path)) : NULL;
        const char *folder = equals ? equals + 1 : path;
        struct bytes name = name_usual_split(path);
        struct set_name set;
        if (slash)
            name = (struct bytes){(const uint8_t *)folder, (size_t)(slash - folder)};
        else if (name.size == 0 && name_parse_set(path, &set))
            name = (struct bytes){(const uint8_t *)path, MIN(set.prefix, strcspn(path, "."))};
        names_add(names, name);
    }
}

/* The last subfolder with a name like 3.0.1, or NULL. */
static const char *find_version_folder(const struct listing *listing)
{
    for (size_t i = listing->count; i-- > 0;) {
        const char *name = listing->entries[i].name;
        if (listing->entries[i].is_folder && strchr(name, '.') && name[strspn(name, "0123456789.")] == '\0')
            return name;
    }
    return NULL;
}

static int refuse_name(const struct picker *picker, const struct rule *rule)
{
    tfrd_error *error = picker->error;
    if (rule->split)
        return error_set(error, TFRD_ERROR_NOT_FOUND,
                         "split: " TFDS_INFO_FILE " lists \"%s\", but the source has none of its shards\n"
                         "  copy them into %s",
                         rule->split->name, picker->root);
    struct listing listing = {0};
    struct names names = {0};
    struct buffer known = {0};
    if (picker->folder_count)
        source_list_folder(&picker->request, picker->folders[0], &listing, error);
    add_known_names(picker, &listing, &names);
    names_print(&names, &known);
    error_write(error, TFRD_ERROR_USAGE, "split: there is no split \"%.*s\" in %s\n  ", (int)rule->name.size,
                rule->name.data, picker->root);
    const char *version = find_version_folder(&listing);
    if (version)
        error_append(error, "TFDS keeps each version in a folder of its own: open %s%s", picker->root, version);
    else if (known.size)
        error_append(error, "the splits are %s", known.data);
    else
        error_append(error, "no subfolder or file name shows any; a slice such as \"[:90%%]\" needs no name");
    buffer_deinit(&known);
    listing_deinit(&listing);
    return TFRD_ERROR_USAGE;
}

static void warn_of_joined_words(const struct picker *picker, const struct rule *rule)
{
    const char *path = NULL;
    for (enum word_match worse = WORD_STARTS; !path && worse < rule->match; worse++)
        path = first_taken(picker, &(struct rule){RULE_WORD, rule->name, .match = worse});
    if (path)
        buffer_printf(&picker->found->warnings,
                      "the split \"%.*s\" leaves out %s, where the word is part of a longer name; add that name with "
                      "\"+\" to read it too\n",
                      (int)rule->name.size, rule->name.data, path);
}

/* `owners` has, for each candidate, the rule that has taken it. */
static int take_files(struct picker *picker, const struct rule *rule, const struct rule **owners)
{
    struct source *source = &picker->found->source;
    for (size_t i = 0; i < picker->candidates.count; i++) {
        const struct shard_file *file = &picker->candidates.files[i];
        if (owners[i] == rule || !takes(picker, rule, file->path))
            continue;
        if (owners[i])
            return error_set(picker->error, TFRD_ERROR_USAGE,
                             "split: \"%.*s\" and \"%.*s\" overlap, since both have %s\n  leave one of them out",
                             (int)owners[i]->name.size, owners[i]->name.data, (int)rule->name.size, rule->name.data,
                             file->path);
        if (!file_copy(&source->files[source->count], file))
            return error_memory(picker->error);
        owners[i] = rule;
        source->count++;
    }
    return TFRD_OK;
}

static int take_split(struct picker *picker, struct rule *rule, const struct rule **owners)
{
    const struct tfds_info *info = &picker->found->info;
    int code = TFRD_OK;
    for (size_t i = 0; !code && rule->kind == RULE_ALL && i < info->split_count; i++) {
        rule->split = &info->splits[i];
        code = take_files(picker, rule, owners);
    }
    if (rule->kind == RULE_ALL && picker->found->source.count == 0)
        rule->split = NULL;
    return code ? code : take_files(picker, rule, owners);
}

static int pick_splits(struct picker *picker, const struct split *split)
{
    struct split_source *found = picker->found;
    struct rule rules[SPLIT_MAX_TERMS];
    const struct rule **owners = calloc(picker->candidates.count + 1, sizeof(const struct rule *));
    found->source.files = calloc(picker->candidates.count + 1, sizeof *found->source.files);
    int code = owners && found->source.files ? TFRD_OK : error_memory(picker->error);
    for (size_t i = 0; !code && i < split->name_count; i++) {
        rules[i] = find_rule(picker, split->names[i]);
        code = take_split(picker, &rules[i], owners);
        found->first_shard[i + 1] = found->source.count;
        if (!code && found->first_shard[i] == found->source.count)
            code = refuse_name(picker, &rules[i]);
        if (split->name_count == 1)
            warn_of_joined_words(picker, &rules[i]);
    }
    free(owners);
    struct buffer gaps = {0};
    shard_sets_warn_of_gaps(found->source.files, found->source.count, &gaps);
    found->source.warning = (char *)gaps.data;
    return code;
}

static int find_named(struct picker *picker, const struct split *split, struct bytes pins)
{
    int code = find_root(picker);
    if (!code)
        code = find_candidates(picker, split);
    if (!code && pins.size)
        code = pins_apply(pins, &picker->candidates, picker->error);
    if (code)
        return code;
    read_info(picker);
    return pick_splits(picker, split);
}

/* A list of files or a glob is taken to mean what it says. */
static int look_for_splits(struct picker *picker)
{
    const struct source *source = &picker->found->source;
    struct names names = {0};
    bool looks_like_tfds = false;
    for (size_t i = 0; i < source->count; i++) {
        const char *path = source->files[i].path, *name = io_base_name(path);
        const char *partition = strstr(path, "/split=");
        names_add(&names, name_usual_split(partition ? partition : name));
        looks_like_tfds |= strstr(name, ".tfrecord-") != NULL;
    }
    int code = names.count > 1 || looks_like_tfds ? find_root(picker) : TFRD_OK;
    if (!code && looks_like_tfds)
        read_info(picker);
    if (code || names.count < 2 || picker->request.entry_count > 1 || picker->folder_count == 0)
        return code;
    struct buffer *warnings = &picker->found->warnings;
    buffer_printf(warnings, "%s holds several splits, which are now read as one: ", picker->root);
    names_print(&names, warnings);
    buffer_printf(warnings, "; choose with split=\"%.*s\", or say split=\"all\"\n", (int)names.items[0].size,
                  names.items[0].data);
    return TFRD_OK;
}

static int find_whole(struct picker *picker, struct bytes pins)
{
    struct source *source = &picker->found->source;
    int code = source_init(source, &picker->request, picker->error);
    if (!code)
        code = pins.size ? pins_apply(pins, source, picker->error) : look_for_splits(picker);
    picker->found->first_shard[1] = source->count;
    return code;
}

int split_source_init(struct split_source *found, const struct source_request *request, const struct split *split,
                      struct bytes pins, tfrd_error *error)
{
    *found = (struct split_source){0};
    struct picker picker = {*request, found, error};
    int code = split_has_names(split) ? find_named(&picker, split, pins) : find_whole(&picker, pins);
    for (size_t i = 0; i < picker.folder_count; i++)
        free(picker.folders[i]);
    free(picker.root);
    source_deinit(&picker.candidates);
    return code;
}

void split_source_deinit(struct split_source *found)
{
    source_deinit(&found->source);
    tfds_info_deinit(&found->info);
    buffer_deinit(&found->warnings);
}
