#include "pack/input_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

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

int input_file_open(struct input_file *file, struct packer *packer, const char *path, tfrd_error *error)
{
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
    close(file->fd);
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
