#include "pack/parts.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "pack/input_file.h"
#include "record/frame.h"
#include "storage/name.h"

#define MAX_DEPTH 16

/* Where files of several ranks lie together, those of the first are the table, and the others describe it. */
enum rank { RANK_TABLE, RANK_NO_SUFFIX, RANK_JSON, RANK_OTHER };

struct search {
    struct packer *packer;
    struct buffer files; /* of char * */
    bool has_shards;
    tfrd_error *error;
};

static bool is_marker(const char *name)
{
    return name[0] == '.' || name[0] == '_' || text_ends_with(bytes_of(name), ".crc");
}

static enum rank rank_of(const char *path)
{
    struct bytes name = bytes_of(io_base_name(path));
    if (text_ends_with(name, ".gz"))
        name.size -= strlen(".gz");
    const uint8_t *dot = memrchr(name.data, '.', name.size);
    if (!dot)
        return text_is_listed(name, "README,LICENSE") ? RANK_OTHER : RANK_NO_SUFFIX;
    struct bytes suffix = {dot + 1, (size_t)(name.data + name.size - dot - 1)};
    if (text_is_listed_in_any_case(suffix, "csv,tsv,tab,psv,jsonl,ndjson"))
        return RANK_TABLE;
    return text_is_listed_in_any_case(suffix, "json") ? RANK_JSON : RANK_OTHER;
}

bool parts_is_table(const char *path)
{
    return rank_of(path) == RANK_TABLE;
}

static bool starts_with_record(struct packer *packer, const char *path)
{
    struct input_file file;
    struct bytes start;
    tfrd_error ignored;
    if (input_file_open(&file, packer, path, &ignored))
        return false;
    input_file_peek(&file, FRAME_HEADER, &start, &ignored);
    bool found = start.size >= FRAME_HEADER && frame_header_is_valid(start.data);
    input_file_close(&file);
    return found;
}

static int add_file(struct search *search, const char *path)
{
    if (strstr(io_base_name(path), ".tfrec") || starts_with_record(search->packer, path)) {
        search->has_shards = true;
        return TFRD_OK;
    }
    if (search->files.size / sizeof(char *) >= search->packer->limits.shards)
        return error_set(search->error, TFRD_ERROR_LIMIT, "%s is one of too many parts\n  pack fewer at a time", path);
    char *copy = strdup(path);
    if (copy && buffer_append(&search->files, &copy, sizeof copy))
        return TFRD_OK;
    free(copy);
    return error_memory(search->error);
}

static int add_path(struct search *search, const char *path, unsigned depth);

static int add_folder(struct search *search, const char *folder, unsigned depth)
{
    char **names;
    size_t count;
    int number = depth > MAX_DEPTH ? ELOOP : name_list_folder(folder, SIZE_MAX, &names, &count);
    if (number)
        return error_system(search->error, number, "cannot list %s", folder);
    const char *slash = text_ends_with(bytes_of(folder), "/") ? "" : "/";
    int code = TFRD_OK;
    for (size_t i = 0; !code && !search->has_shards && i < count; i++) {
        if (is_marker(names[i]))
            continue;
        char *path = io_format("%s%s%s", folder, slash, names[i]);
        code = path ? add_path(search, path, depth + 1) : error_memory(search->error);
        free(path);
    }
    name_list_free(names, count);
    return code;
}

static int add_path(struct search *search, const char *path, unsigned depth)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return error_system(search->error, errno, "cannot read %s", path);
    if (!S_ISDIR(status.st_mode))
        return S_ISREG(status.st_mode) ? add_file(search, path) : TFRD_OK;
    return add_folder(search, path, depth);
}

static int compare_paths(const void *left, const void *right)
{
    return name_compare(*(char *const *)left, *(char *const *)right);
}

/* What is neither there nor a glob that matches may be a set of shards, and is left to the reader of those. */
static int add_input(struct search *search, const char *input)
{
    struct stat status;
    if (stat(input, &status) == 0)
        return add_path(search, input, 0);
    glob_t found = {0};
    search->has_shards = glob(input, GLOB_NOSORT, NULL, &found) != 0;
    int code = TFRD_OK;
    size_t first = search->files.size / sizeof(char *);
    for (size_t i = 0; !code && !search->has_shards && i < found.gl_pathc; i++) {
        if (!is_marker(io_base_name(found.gl_pathv[i])))
            code = add_path(search, found.gl_pathv[i], 0);
    }
    globfree(&found);
    size_t count = search->files.size / sizeof(char *) - first;
    if (count)
        qsort((char **)search->files.data + first, count, sizeof(char *), compare_paths);
    return code;
}

/* Keeps the files of the best rank. */
static void choose_parts(struct parts *parts, struct packer *packer)
{
    enum rank best = RANK_OTHER;
    for (size_t i = 0; i < parts->count; i++)
        best = MIN(best, rank_of(parts->paths[i]));
    size_t kept = 0;
    for (size_t i = 0; i < parts->count; i++) {
        if (rank_of(parts->paths[i]) == best) {
            char *path = parts->paths[i];
            parts->paths[i] = parts->paths[kept];
            parts->paths[kept++] = path;
        }
    }
    if (kept < parts->count)
        packer_note(packer, "passed over %zu files of other kinds, such as %s\n  name the files to take them all",
                    parts->count - kept, parts->paths[kept]);
    while (parts->count > kept)
        free(parts->paths[--parts->count]);
    if (kept > 1)
        packer_note(packer, "reading %zu files as one table, from %s to %s", kept, parts->paths[0],
                    parts->paths[kept - 1]);
}

int parts_find(struct parts *parts, struct packer *packer, tfrd_error *error)
{
    struct search search = {.packer = packer, .error = error};
    int code = TFRD_OK;
    for (size_t i = 0; !code && !search.has_shards && i < packer->settings->input_count; i++)
        code = add_input(&search, packer->settings->inputs[i]);
    *parts = (struct parts){(char **)search.files.data, search.files.size / sizeof(char *)};
    if (search.has_shards)
        parts_deinit(parts);
    if (!code && parts->count)
        choose_parts(parts, packer);
    return code;
}

static bool is_given(const struct pack_settings *settings, struct bytes key)
{
    for (size_t i = 0; i < settings->field_count; i++) {
        if (bytes_are(key, settings->fields[i].name))
            return true;
    }
    return false;
}

bool parts_note_partition(struct packer *packer, const char *path, bool holds_records)
{
    for (const char *slash = strchr(path, '/'); slash; path = slash + 1, slash = strchr(path, '/')) {
        int size = (int)(slash - path);
        struct bytes key = {(const uint8_t *)path, strcspn(path, "=/")};
        if (key.size == 0 || path[key.size] != '=' || is_given(packer->settings, key))
            continue;
        packer_note(packer,
                    "the values in folders' names, such as %.*s, are not stored\n"
                    "  to keep them, pack each folder by itself%s%.*s",
                    size, path, holds_records ? ", and name its output after " : " with --const ", size, path);
        return true;
    }
    return false;
}

void parts_deinit(struct parts *parts)
{
    for (size_t i = 0; i < parts->count; i++)
        free(parts->paths[i]);
    free(parts->paths);
    *parts = (struct parts){0};
}
