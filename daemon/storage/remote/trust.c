/* libcurl would parse the file of authorities for each of our connections, which costs far more time and memory than
 * the handshake. So it is parsed once here, and all connections share the result. */
#include "storage/remote/trust.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/macro.h"
#include "storage/settings.h"

#define CURL_OPENSSL "OpenSSL/"

static bool curl_has_our_openssl;

static struct {
    pthread_mutex_t lock;
    X509_STORE *store;  /* of the file that was last used, or NULL */
    struct stat status; /* of that file */
} parsed = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* A libcurl that travels in a wheel knows only the place of the system that built it. */
static char *find_system_file(void)
{
    static const char *const places[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat, Amazon Linux */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
        "/etc/ssl/cert.pem",                  /* Alpine */
    };
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        if (access(places[i], R_OK) == 0)
            return strdup(places[i]);
    }
    return NULL;
}

void trust_init(struct trust *trust, struct bytes settings)
{
    static const char *const names[] = {"AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"};
    *trust = (struct trust){.folder = settings_path(settings, "SSL_CERT_DIR", NULL)};
    for (size_t i = 0; !trust->file && i < ARRAY_SIZE(names); i++)
        trust->file = settings_path(settings, names[i], NULL);
    if (!trust->file)
        trust->file = find_system_file();
}

void trust_deinit(struct trust *trust)
{
    free(trust->file);
    free(trust->folder);
    *trust = (struct trust){0};
}

uint64_t trust_hash(const struct trust *trust)
{
    uint64_t hash = trust->file ? XXH3_64bits(trust->file, strlen(trust->file)) : 0;
    return trust->folder ? XXH3_64bits_withSeed(trust->folder, strlen(trust->folder), hash) : hash;
}

static bool is_same_file(const struct stat *left, const struct stat *right)
{
    return left->st_dev == right->st_dev && left->st_ino == right->st_ino && left->st_size == right->st_size &&
           left->st_ctim.tv_sec == right->st_ctim.tv_sec && left->st_ctim.tv_nsec == right->st_ctim.tv_nsec;
}

static X509_STORE *parse_file(const char *file)
{
    X509_STORE *store = X509_STORE_new();
    if (store && X509_STORE_load_file(store, file) == 1) {
        X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN); /* as libcurl does */
        return store;
    }
    X509_STORE_free(store);
    ERR_clear_error();
    return NULL;
}

static CURLcode on_new_connection(CURL *easy, void *context, void *file)
{
    (void)easy;
    struct stat status;
    if (stat(file, &status) != 0 || !S_ISREG(status.st_mode))
        return CURLE_SSL_CACERT_BADFILE;
    pthread_mutex_lock(&parsed.lock);
    if (!parsed.store || !is_same_file(&status, &parsed.status)) {
        X509_STORE_free(parsed.store);
        parsed.store = parse_file(file);
        parsed.status = status;
    }
    CURLcode code = parsed.store ? CURLE_OK : CURLE_SSL_CACERT_BADFILE;
    if (parsed.store)
        SSL_CTX_set1_cert_store(context, parsed.store);
    pthread_mutex_unlock(&parsed.lock);
    return code;
}

void trust_start(void)
{
    const char *name = curl_version_info(CURLVERSION_NOW)->ssl_version;
    curl_has_our_openssl = name && strncmp(name, CURL_OPENSSL, strlen(CURL_OPENSSL)) == 0 &&
                           strcmp(name + strlen(CURL_OPENSSL), OpenSSL_version(OPENSSL_VERSION_STRING)) == 0;
}

void trust_apply(const struct trust *trust, CURL *easy)
{
    if (!trust->file && !trust->folder)
        return;
    bool is_shared = !trust->folder && curl_has_our_openssl &&
                     curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, on_new_connection) == CURLE_OK;
    if (is_shared)
        curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, trust->file);
    curl_easy_setopt(easy, CURLOPT_CAINFO, is_shared ? NULL : trust->file);
    curl_easy_setopt(easy, CURLOPT_CAPATH, trust->folder);
}
