#include "pack/input_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "storage/path.h"
#include "storage/settings.h"

/* Fixed-length records can start like gzip by chance, so a file that they fill exactly is taken as it is. */
static unsigned input_flags(const struct pack_settings *settings, const char *path, const struct stat *status)
{
    if (pack_serves_writer(settings))
        return INPUT_AS_IS;
    if (!settings->record_bytes)
        return INPUT_RECORDS;
    uint64_t size = (uint64_t)status->st_size;
    uint64_t margins = settings->header_bytes + settings->footer_bytes;
    bool fits = S_ISREG(status->st_mode) && size >= margins && (size - margins) % settings->record_bytes == 0;
    if (fits && settings->record_bytes > 256 && !text_ends_with(bytes_of(path), ".gz"))
        return INPUT_AS_IS;
    return 0;
}

int input_find(const struct packer *packer, char *const *names, size_t count, struct source *source, tfrd_error *error)
{
    char here[PATH_MAX];
    const char *folder = getcwd(here, sizeof here) ? here : "/";
    struct buffer settings = {0};
    int code = TFRD_OK;
    if (!settings_add_own_environment(&settings) || !settings_add(&settings, SETTING_FOLDER, folder))
        code = error_memory(error);
    struct source_request request = {.entries = (const char *const *)names,
                                     .entry_count = count,
                                     .folder = folder,
                                     .limits = packer->limits,
                                     .settings = settings_of(&settings)};
    if (!code)
        code = source_init(source, &request, error);
    settings_deinit(&settings);
    return code;
}

int input_file_open_object(struct input_file *file, struct packer *packer, const struct shard_file *object,
                           tfrd_error *error)
{
    *file = (struct input_file){.packer = packer, .fd = -1};
    if (!file_copy(&file->object, object))
        return error_memory(error);
    file->path = file->object.path;
    struct stat status = {.st_mode = S_IFREG, .st_size = (off_t)object->identity.size};
    struct walk_request request = {&file->object, &packer->limits, input_flags(packer->settings, file->path, &status)};
    int code = walk_open(&file->walk, &request, error);
    if (code)
        file_deinit(&file->object);
    return code;
}

static int open_url(struct input_file *file, struct packer *packer, const char *url, tfrd_error *error)
{
    struct source source;
    int code = input_find(packer, (char *const *)&url, 1, &source, error);
    if (code)
        return code;
    if (source.count == 1)
        code = input_file_open_object(file, packer, source.files, error);
    else
        code = error_data(error, source.files[0].path, -1, -1,
                          "this is one of several files that one input names\n  name each file, or only shards");
    source_deinit(&source);
    return code;
}

int input_file_open(struct input_file *file, struct packer *packer, const char *path, tfrd_error *error)
{
    if (path_is_url(path))
        return open_url(file, packer, path, error);
    *file = (struct input_file){.packer = packer, .path = path};
    if (input_is_standard(path)) {
        file->path = "standard input";
        file->fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    } else {
        file->fd = open(path, O_RDONLY | O_CLOEXEC);
    }
    if (file->fd < 0)
        return error_system(error, errno, "cannot read %s", file->path);

    struct stat status;
    int code;
    if (fstat(file->fd, &status) != 0)
        code = error_system(error, errno, "cannot read %s", file->path);
    else
        code = walk_init(&file->walk, file->fd, UINT64_MAX, file->path, &packer->limits,
                         input_flags(packer->settings, path, &status), error);
    if (code)
        close(file->fd);
    return code;
}

void input_file_close(struct input_file *file)
{
    walk_deinit(&file->walk);
    if (file->fd >= 0)
        close(file->fd);
    file_deinit(&file->object);
}

int input_file_peek(struct input_file *file, size_t wanted, struct bytes *bytes, tfrd_error *error)
{
    return walk_peek(&file->walk, wanted, bytes, error);
}

void input_file_skip(struct input_file *file, size_t size)
{
    walk_skip(&file->walk, size);
    uint64_t consumed = file->walk.input.consumed;
    if (consumed != file->reported)
        packer_progress(file->packer, consumed - file->reported);
    file->reported = consumed;
}
