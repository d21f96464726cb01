#include "client/link.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/address.h"

#define READ_SIZE 16384

/* The lock also covers opening and closing a socket, so that a fork never sees one half made. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct link all = {&all, &all};

static void lock_all(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_all(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_descriptors(struct link *link)
{
    if (link->fd >= 0)
        close(link->fd);
    link->fd = -1;
}

static void in_child(void)
{
    for (struct link *link = all.next; link != &all; link = link->next) {
        close_descriptors(link);
        link->is_inherited = true;
    }
    unlock_all();
}

static void watch_forks(void)
{
    pthread_atfork(lock_all, unlock_all, in_child);
}

void link_init(struct link *link)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_all();
    *link = (struct link){all.previous, &all, -1};
    all.previous = all.previous->next = link;
    unlock_all();
    writer_init(&link->output);
}

void link_deinit(struct link *link)
{
    link_drop(link);
    lock_all();
    link->previous->next = link->next;
    link->next->previous = link->previous;
    unlock_all();
    free(link->input);
}

int link_connect(struct link *link, const char *path)
{
    lock_all();
    link->fd = address_connect(path);
    int number = errno;
    unlock_all();
    if (link->fd < 0)
        return number;
    writer_begin(&link->output, "hello");
    writer_put_number(&link->output, "version", PROTOCOL_VERSION);
    writer_end(&link->output);
    return 0;
}

void link_drop(struct link *link)
{
    lock_all();
    close_descriptors(link);
    unlock_all();
    while (link->passed_count)
        close(link_take_fd(link));
    writer_deinit(&link->output);
    link->sent = link->input_at = link->input_size = 0;
}

enum link_result link_flush(struct link *link)
{
    msgpack_sbuffer *bytes = &link->output.bytes;
    while (link_is_sending(link) && !link->output.failed) {
        ssize_t put = send(link->fd, bytes->data + link->sent, bytes->size - link->sent, MSG_NOSIGNAL);
        if (put < 0)
            return errno == EAGAIN || errno == EINTR ? LINK_WAIT : LINK_LOST;
        link->sent += (size_t)put;
    }
    link->sent = bytes->size = 0;
    return link->output.failed ? LINK_LOST : LINK_DONE;
}

static void keep_passed(struct link *link, struct msghdr *header)
{
    for (struct cmsghdr *control = CMSG_FIRSTHDR(header); control; control = CMSG_NXTHDR(header, control)) {
        for (size_t at = CMSG_LEN(0); control->cmsg_type == SCM_RIGHTS && at + sizeof(int) <= control->cmsg_len;
             at += sizeof(int)) {
            int fd;
            memcpy(&fd, (char *)control + at, sizeof fd);
            if (link->passed_count < LINK_PASSED_FDS)
                link->passed[link->passed_count++] = fd;
            else
                close(fd);
        }
    }
}

static enum link_result read_more(struct link *link)
{
    if (link->input_at)
        memmove(link->input, link->input + link->input_at, link->input_size -= link->input_at);
    link->input_at = 0;
    if (link->input_capacity - link->input_size < READ_SIZE) {
        size_t capacity = 2 * (link->input_size + READ_SIZE);
        char *input = realloc(link->input, capacity);
        if (!input)
            return LINK_LOST;
        link->input = input;
        link->input_capacity = capacity;
    }
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec piece = {link->input + link->input_size, link->input_capacity - link->input_size};
    struct msghdr header = {
        .msg_iov = &piece, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    ssize_t got = recvmsg(link->fd, &header, MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR) ? LINK_WAIT : LINK_LOST;
    link->input_size += (size_t)got;
    keep_passed(link, &header);
    return LINK_DONE;
}

enum link_result link_receive(struct link *link, struct message *message, bool may_read)
{
    for (;;) {
        size_t ready = link->input_size - link->input_at;
        size_t size = ready < MESSAGE_HEADER ? MESSAGE_HEADER : message_frame_size(link->input + link->input_at);
        if (size > MESSAGE_LIMIT)
            return LINK_MALFORMED;
        if (size <= ready) {
            link->input_at += size;
            return message_parse(message, link->input + link->input_at - size, size) ? LINK_DONE : LINK_MALFORMED;
        }
        enum link_result result = may_read ? read_more(link) : LINK_WAIT;
        if (result != LINK_DONE)
            return result;
    }
}

int link_take_fd(struct link *link)
{
    if (!link->passed_count)
        return -1;
    int fd = link->passed[0];
    memmove(link->passed, link->passed + 1, --link->passed_count * sizeof fd);
    return fd;
}

bool link_wait(const struct link *link, int timeout_ms)
{
    struct pollfd wanted = {link->fd, POLLIN | (link_is_sending(link) ? POLLOUT : 0)};
    return poll(&wanted, 1, timeout_ms) >= 0;
}
