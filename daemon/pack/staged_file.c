#include "pack/staged_file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/io.h"
#include "base/list.h"

#define PENDING_BYTES (64 * KiB)

struct staged_file {
    struct list link; /* in `hidden_files` exactly while `has_name` */
    int fd;
    char *hidden_path;
    bool has_name, deflates;
    z_stream stream;
    uint8_t *pending; /* what is not written yet; NULL once finished */
    size_t pending_size;
    uint64_t written;
};

/* Changed only while signals are blocked. */
static struct list hidden_files = {&hidden_files, &hidden_files};

static void on_fatal_signal(int number)
{
    list_for_each (file, &hidden_files, struct staged_file, link)
        unlink(file->hidden_path);
    raise(number);
}

static void catch_fatal_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        struct sigaction old, action = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(numbers[i], &action, NULL);
    }
}

static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    return before;
}

static void set_has_name(struct staged_file *file, bool has_name)
{
    sigset_t before = block_signals();
    list_remove(&file->link);
    file->has_name = has_name;
    if (has_name) {
        list_append(&hidden_files, &file->link);
        catch_fatal_signals();
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
}

/* The name is random, since processes on several machines may write into one folder. */
static bool open_file(struct staged_file *file, const char *folder)
{
    unsigned long long random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return false;
    file->hidden_path = io_format("%s/.tfrd-pack-%016llx", folder, random);
    if (!file->hidden_path)
        return false;
    if (access("/proc/self/fd", F_OK) == 0)
        file->fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (file->fd >= 0)
        return true;
    file->fd = open(file->hidden_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->fd < 0)
        return false;
    set_has_name(file, true);
    return true;
}

static bool start_deflating(struct staged_file *file, enum compression compression)
{
    if (compression == COMPRESSION_NONE)
        return true;
    int bits = compression == COMPRESSION_GZIP ? MAX_WBITS + 16 : MAX_WBITS;
    file->deflates =
        deflateInit2(&file->stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, bits, 8, Z_DEFAULT_STRATEGY) == Z_OK;
    errno = ENOMEM;
    return file->deflates;
}

struct staged_file *staged_file_new(const char *folder, enum compression compression)
{
    struct staged_file *file = malloc(sizeof *file);
    if (!file)
        return NULL;
    *file = (struct staged_file){.fd = -1, .pending = malloc(PENDING_BYTES)};
    list_init(&file->link);
    if (file->pending && start_deflating(file, compression) && open_file(file, folder))
        return file;
    int number = errno;
    staged_file_free(file);
    errno = number;
    return NULL;
}

void staged_file_free(struct staged_file *file)
{
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd); /* first, since some file systems cannot remove an open file */
    if (file->has_name)
        unlink(file->hidden_path);
    set_has_name(file, false);
    if (file->deflates)
        deflateEnd(&file->stream);
    free(file->pending);
    free(file->hidden_path);
    free(file);
}

static bool write_pending(struct staged_file *file)
{
    size_t size = file->pending_size;
    file->written += size;
    file->pending_size = 0;
    return io_write(file->fd, file->pending, size);
}

static bool deflate_more(struct staged_file *file, const void *data, size_t size, int flush)
{
    z_stream *stream = &file->stream;
    stream->next_in = (Bytef *)data;
    stream->avail_in = (uInt)size;
    do {
        if (file->pending_size == PENDING_BYTES && !write_pending(file))
            return false;
        stream->next_out = file->pending + file->pending_size;
        stream->avail_out = (uInt)(PENDING_BYTES - file->pending_size);
        deflate(stream, flush);
        file->pending_size = PENDING_BYTES - stream->avail_out;
    } while (stream->avail_out == 0);
    return true;
}

bool staged_file_write(struct staged_file *file, const void *data, size_t size)
{
    assert(file->pending);
    if (file->deflates)
        return deflate_more(file, data, size, Z_NO_FLUSH);
    if (size > PENDING_BYTES - file->pending_size && !write_pending(file))
        return false;
    if (size >= PENDING_BYTES) {
        file->written += size;
        return io_write(file->fd, data, size);
    }
    if (size)
        memcpy(file->pending + file->pending_size, data, size);
    file->pending_size += size;
    return true;
}

uint64_t staged_file_size(const struct staged_file *file)
{
    return file->written + file->pending_size;
}

bool staged_file_finish(struct staged_file *file)
{
    if (!file->pending)
        return true;
    if (file->deflates && !deflate_more(file, NULL, 0, Z_FINISH))
        return false;
    if (!write_pending(file))
        return false;
    if (file->deflates)
        deflateEnd(&file->stream);
    file->deflates = false;
    free(file->pending);
    file->pending = NULL;
    sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return true;
}

static bool give_hidden_name(struct staged_file *file)
{
    if (file->has_name)
        return true;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->fd);
    set_has_name(file, true);
    return linkat(AT_FDCWD, link, AT_FDCWD, file->hidden_path, AT_SYMLINK_FOLLOW) == 0;
}

bool staged_file_secure(struct staged_file *file)
{
    return staged_file_finish(file) && fdatasync(file->fd) == 0 && give_hidden_name(file);
}

bool staged_file_publish(struct staged_file *file, const char *path)
{
    assert(file->has_name);
    if (rename(file->hidden_path, path) != 0)
        return false;
    set_has_name(file, false);
    return true;
}

bool staged_file_try_renaming(struct staged_file *file)
{
    assert(staged_file_size(file) == 0);
    char *renamed = io_format("%s-renamed", file->hidden_path);
    if (!renamed)
        return false;
    sigset_t before = block_signals();
    bool can_rename = give_hidden_name(file) && rename(file->hidden_path, renamed) == 0;
    int number = errno;
    if (can_rename) {
        free(file->hidden_path);
        file->hidden_path = renamed;
    } else {
        free(renamed);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = number;
    return can_rename;
}
