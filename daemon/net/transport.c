#include "net/transport.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macro.h"

void transport_deinit(struct transport *transport)
{
    SSL_free(transport->tls);
    close(transport->fd);
}

static int after_system_call(struct transport *transport, ssize_t result, bool is_write)
{
    if (result < 0 && (errno == EAGAIN || errno == EINTR)) {
        transport->wants_write |= is_write;
        return TRANSPORT_WAIT;
    }
    transport->reason = result < 0 && errno ? strerror(errno) : "the connection was closed";
    return TRANSPORT_CLOSED;
}

static int after_tls_call(struct transport *transport, int result)
{
    int kind = SSL_get_error(transport->tls, result), number = errno;
    unsigned long detail = ERR_peek_error();
    ERR_clear_error();
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        transport->wants_write |= kind == SSL_ERROR_WANT_WRITE;
        return TRANSPORT_WAIT;
    }
    const char *text = NULL; /* OpenSSL's own complaint */
    if (kind == SSL_ERROR_SSL && !ERR_SYSTEM_ERROR(detail))
        text = ERR_reason_error_string(detail);
    if (text)
        transport->reason = text;
    else if (kind == SSL_ERROR_SYSCALL && number)
        transport->reason = strerror(number);
    else
        transport->reason = "the connection was closed";
    bool is_refusal =
        text && !transport->is_established && ERR_GET_REASON(detail) != SSL_R_UNEXPECTED_EOF_WHILE_READING;
    return is_refusal ? TRANSPORT_REFUSED : TRANSPORT_CLOSED;
}

int transport_establish(struct transport *transport)
{
    if (transport->tls && !transport->is_established) {
        errno = 0;
        int result = SSL_do_handshake(transport->tls);
        if (result != 1)
            return after_tls_call(transport, result);
        transport->reason = "it did not use the key";
        if (!SSL_session_reused(transport->tls))
            return TRANSPORT_REFUSED;
    }
    transport->is_established = true;
    return 0;
}

ssize_t transport_read(struct transport *transport, void *data, size_t size)
{
    if (transport->tls) {
        int got = SSL_read(transport->tls, data, (int)MIN(size, GiB));
        return got > 0 ? got : after_tls_call(transport, got);
    }
    ssize_t got = recv(transport->fd, data, size, 0);
    return got > 0 ? got : after_system_call(transport, got, false);
}

bool transport_has_buffered(const struct transport *transport)
{
    return transport->tls && SSL_has_pending(transport->tls);
}

ssize_t transport_write(struct transport *transport, const void *data, size_t size, int passed_fd)
{
    if (transport->tls) {
        int put = SSL_write(transport->tls, data, (int)MIN(size, GiB));
        return put > 0 ? put : after_tls_call(transport, put);
    }
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    struct iovec piece = {(void *)data, size};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    if (passed_fd >= 0) {
        control.header =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(control.bytes + CMSG_LEN(0), &passed_fd, sizeof passed_fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    ssize_t put = sendmsg(transport->fd, &message, MSG_NOSIGNAL);
    return put > 0 ? put : after_system_call(transport, put, true);
}

int transport_flush(struct transport *transport)
{
    if (!transport->tls || BIO_flush(SSL_get_wbio(transport->tls)) > 0)
        return 0;
    return after_system_call(transport, -1, true);
}

void transport_tune(int fd, int seconds)
{
    int on = 1, probe_seconds = seconds / 4, milliseconds = 1000 * seconds;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &probe_seconds, sizeof probe_seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &probe_seconds, sizeof probe_seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
}
