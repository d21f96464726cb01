#include "pack/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/io.h"
#include "base/list.h"

#define BUFFER_BYTES (64 * KiB)

struct draft {
    struct list link; /* among those with hidden names */
    int fd;
    char *hidden_path;
    bool has_name, deflates;
    z_stream stream;
    uint8_t *buffer; /* NULL once finished */
    size_t buffered;
    uint64_t size;
};

static struct list named = {&named, &named};
static const int fatal_signals[] = {SIGINT, SIGTERM, SIGHUP};

static void on_fatal_signal(int number)
{
    list_for_each (draft, &named, struct draft, link)
        unlink(draft->hidden_path);
    raise(number);
}

static void set_named(struct draft *draft, bool has_name)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    list_remove(&draft->link);
    if ((draft->has_name = has_name))
        list_append(&named, &draft->link);
    for (size_t i = 0; has_name && i < ARRAY_SIZE(fatal_signals); i++) {
        struct sigaction old, action = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};
        if (sigaction(fatal_signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(fatal_signals[i], &action, NULL);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static bool open_file(struct draft *draft, const char *folder)
{
    static unsigned made;
    if (!(draft->hidden_path = io_format("%s/.tfrd-pack-%lx-%d-%u", folder, (long)time(NULL), getpid(), made++)))
        return false;
    if (access("/proc/self/fd", F_OK) == 0 && (draft->fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)) >= 0)
        return true;
    if ((draft->fd = open(draft->hidden_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0)
        set_named(draft, true);
    return draft->fd >= 0;
}

struct draft *draft_new(const char *folder, enum compression compression)
{
    struct draft *draft = malloc(sizeof *draft);
    if (!draft)
        return NULL;
    *draft = (struct draft){.fd = -1, .buffer = malloc(BUFFER_BYTES)};
    list_init(&draft->link);
    errno = ENOMEM;
    draft->deflates =
        compression != COMPRESSION_NONE &&
        deflateInit2(&draft->stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                     MAX_WBITS + (compression == COMPRESSION_GZIP ? 16 : 0), 8, Z_DEFAULT_STRATEGY) == Z_OK;
    if (draft->buffer && draft->deflates == (compression != COMPRESSION_NONE) && open_file(draft, folder))
        return draft;
    int number = errno;
    draft_free(draft);
    errno = number;
    return NULL;
}

void draft_free(struct draft *draft)
{
    if (!draft)
        return;
    if (draft->has_name)
        unlink(draft->hidden_path);
    set_named(draft, false);
    if (draft->fd >= 0)
        close(draft->fd);
    if (draft->deflates)
        deflateEnd(&draft->stream);
    free(draft->buffer);
    free(draft->hidden_path);
    free(draft);
}

static bool drain(struct draft *draft)
{
    size_t size = draft->buffered;
    draft->size += size;
    draft->buffered = 0;
    return io_write(draft->fd, draft->buffer, size);
}

static bool deflate_more(struct draft *draft, const void *data, size_t size, int flush)
{
    z_stream *stream = &draft->stream;
    stream->next_in = (Bytef *)data;
    stream->avail_in = (uInt)size;
    do {
        if (draft->buffered == BUFFER_BYTES && !drain(draft))
            return false;
        stream->next_out = draft->buffer + draft->buffered;
        stream->avail_out = (uInt)(BUFFER_BYTES - draft->buffered);
        deflate(stream, flush);
        draft->buffered = BUFFER_BYTES - stream->avail_out;
    } while (stream->avail_out == 0);
    return true;
}

bool draft_write(struct draft *draft, const void *data, size_t size)
{
    if (draft->deflates)
        return deflate_more(draft, data, size, Z_NO_FLUSH);
    if (size > BUFFER_BYTES - draft->buffered && !drain(draft))
        return false;
    if (size >= BUFFER_BYTES) {
        draft->size += size;
        return io_write(draft->fd, data, size);
    }
    if (size)
        memcpy(draft->buffer + draft->buffered, data, size);
    draft->buffered += size;
    return true;
}

uint64_t draft_size(const struct draft *draft)
{
    return draft->size + draft->buffered;
}

bool draft_finish(struct draft *draft)
{
    if (!draft->buffer)
        return true;
    if ((draft->deflates && !deflate_more(draft, NULL, 0, Z_FINISH)) || !drain(draft))
        return false;
    if (draft->deflates)
        deflateEnd(&draft->stream);
    free(draft->buffer);
    draft->buffer = NULL;
    draft->deflates = false;
    sync_file_range(draft->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return true;
}

bool draft_secure(struct draft *draft)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", draft->fd);
    if (!draft_finish(draft) || fdatasync(draft->fd) != 0)
        return false;
    if (!draft->has_name) {
        set_named(draft, true);
        return linkat(AT_FDCWD, link, AT_FDCWD, draft->hidden_path, AT_SYMLINK_FOLLOW) == 0;
    }
    return true;
}

bool draft_publish(struct draft *draft, const char *path)
{
    if (rename(draft->hidden_path, path) != 0)
        return false;
    set_named(draft, false);
    return true;
}
