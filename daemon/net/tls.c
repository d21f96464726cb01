#include "net/tls.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macro.h"
#include "base/text.h"

#define IDENTITY "tfrd"
#define HANDSHAKE_BYTES 16384
#define BUFFER_BYTES (128 * KiB) /* many records for each system call */

static SSL_CTX *context;
static int session_slot;

int key_parse(struct key *key, struct bytes text, const char *name, tfrd_error *error)
{
    size_t digits = 0;
    bool ok = true;
    size_t mark_size;
    bool is_wide = text_detect(text, &mark_size) != NULL;
    for (size_t i = mark_size; ok && i < text.size; i++) {
        int value = OPENSSL_hexchar2int(text.data[i]);
        if (value < 0 || digits == 2 * KEY_BYTES) {
            ok = isspace(text.data[i]) || (is_wide && !text.data[i]);
            continue;
        }
        key->bytes[digits / 2] = (uint8_t)(digits % 2 ? key->bytes[digits / 2] | value : value << 4);
        digits++;
    }
    if (ok && digits == 2 * KEY_BYTES)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE,
                     "%s is not a key: expected 64 hexadecimal digits\n  `tfrd keygen` makes one", name);
}

int key_load(struct key *key, const char *path, tfrd_error *error)
{
    uint8_t text[256];
    int code;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t size = fd < 0 ? -1 : io_read(fd, text, sizeof text);
    if (size < 0) {
        code = error_system(error, errno, "cannot read the key %s", path);
        error_append(error, "\n  `tfrd keygen` makes one; the daemon's user must be able to read it");
    } else {
        code = key_parse(key, (struct bytes){text, (size_t)size}, path, error);
    }
    if (fd >= 0)
        close(fd);
    OPENSSL_cleanse(text, sizeof text);
    return code;
}

static SSL_SESSION *session_of(SSL *tls)
{
    return SSL_SESSION_dup(SSL_get_ex_data(tls, session_slot));
}

static int offer_key(SSL *tls, const EVP_MD *digest, const unsigned char **identity, size_t *size,
                     SSL_SESSION **session)
{
    (void)digest;
    *identity = (const unsigned char *)IDENTITY;
    *size = strlen(IDENTITY);
    *session = session_of(tls);
    return *session != NULL;
}

static int find_key(SSL *tls, const unsigned char *identity, size_t size, SSL_SESSION **session)
{
    *session = size == strlen(IDENTITY) && memcmp(identity, IDENTITY, size) == 0 ? session_of(tls) : NULL;
    return 1;
}

static void free_session(void *parent, void *session, CRYPTO_EX_DATA *data, int slot, long number, void *argument)
{
    (void)parent, (void)data, (void)slot, (void)number, (void)argument;
    SSL_SESSION_free(session);
}

static void make_context(void)
{
    session_slot = SSL_get_ex_new_index(0, NULL, NULL, NULL, free_session);
    context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256")) {
        SSL_CTX_free(context);
        context = NULL;
        return;
    }
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_max_cert_list(context, HANDSHAKE_BYTES);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, BUFFER_BYTES);
}

static bool give_key(SSL *tls, const struct key *key)
{
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, key->bytes, KEY_BYTES) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(tls, aes_128_gcm_sha256)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) && SSL_set_ex_data(tls, session_slot, session))
        return true;
    SSL_SESSION_free(session);
    return false;
}

SSL *tls_new(int fd, const struct key *key, bool is_server)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    SSL *tls = context ? SSL_new(context) : NULL;
    BIO *in = BIO_new_socket(fd, BIO_NOCLOSE), *out = BIO_new_socket(fd, BIO_NOCLOSE),
        *buffer = BIO_new(BIO_f_buffer());
    if (!tls || !in || !out || !buffer || !BIO_set_write_buffer_size(buffer, BUFFER_BYTES) || !give_key(tls, key)) {
        BIO_free(in);
        BIO_free(out);
        BIO_free(buffer);
        SSL_free(tls);
        return NULL;
    }
    SSL_set_bio(tls, in, BIO_push(buffer, out));
    if (is_server) {
        SSL_set_accept_state(tls);
    } else {
        /* With nothing trusted, so that no certificate stands in for the key. */
        SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
        SSL_set_connect_state(tls);
    }
    return tls;
}
