#include "storage/remote/signature.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "storage/remote/url.h"
#include "storage/settings.h"

#define DIGEST SHA256_DIGEST_LENGTH
#define HEX_SIZE (2 * DIGEST + 1)

static void to_hex(const uint8_t digest[DIGEST], char hex[HEX_SIZE])
{
    for (size_t i = 0; i < DIGEST; i++) {
        hex[2 * i] = "0123456789abcdef"[digest[i] >> 4];
        hex[2 * i + 1] = "0123456789abcdef"[digest[i] & 15];
    }
    hex[2 * DIGEST] = '\0';
}

static bool hash_to_hex(const void *data, size_t size, char hex[HEX_SIZE])
{
    uint8_t digest[DIGEST];
    if (!SHA256(size ? data : "", size, digest))
        return false;
    to_hex(digest, hex);
    return true;
}

/* The signature is the last of a chain of HMACs, each keyed by the one before, which starts from the secret. */
static bool sign(const char *secret, const char *const *texts, char hex[HEX_SIZE])
{
    uint8_t key[sizeof((struct credentials *)NULL)->secret + 8], digest[DIGEST];
    int key_size = snprintf((char *)key, sizeof key, "AWS4%s", secret);
    bool is_signed = true;
    for (; is_signed && *texts; texts++) {
        is_signed = HMAC(EVP_sha256(), key, key_size, (const uint8_t *)*texts, strlen(*texts), digest, NULL) != NULL;
        memcpy(key, digest, DIGEST);
        key_size = DIGEST;
    }
    to_hex(key, hex);
    explicit_bzero(key, sizeof key);
    return is_signed;
}

static const char *signed_headers(const struct credentials *credentials)
{
    return credentials->token[0] ? "host;x-amz-content-sha256;x-amz-date;x-amz-security-token"
                                 : "host;x-amz-content-sha256;x-amz-date";
}

static bool hash_request(const struct signature_request *request, const struct url_parts *url, const char *body_hash,
                         const char *stamp, const struct credentials *credentials, char hex[HEX_SIZE])
{
    struct buffer text = {0};
    bool is_hashed =
        buffer_printf(&text, "%s\n" BYTES_FORMAT "\n" BYTES_FORMAT "\n", request->method, BYTES_VALUE(url->path),
                      BYTES_VALUE(url->query)) &&
        buffer_printf(&text, "host:" BYTES_FORMAT "\nx-amz-content-sha256:%s\nx-amz-date:%s\n", BYTES_VALUE(url->host),
                      body_hash, stamp) &&
        (!credentials->token[0] || buffer_printf(&text, "x-amz-security-token:%s\n", credentials->token)) &&
        buffer_printf(&text, "\n%s\n%s", signed_headers(credentials), body_hash) &&
        hash_to_hex(text.data, text.size, hex);
    settings_deinit(&text);
    return is_hashed;
}

bool signature_add(struct buffer *headers, const struct signature_request *request,
                   const struct credentials *credentials)
{
    struct tm time;
    char stamp[32], day[16];
    gmtime_r(&request->now, &time);
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", &time);
    strftime(day, sizeof day, "%Y%m%d", &time);

    struct url_parts url;
    char body_hash[HEX_SIZE], request_hash[HEX_SIZE], signature[HEX_SIZE];
    if (!url_split(request->url, &url) || !hash_to_hex(request->body.data, request->body.size, body_hash) ||
        !hash_request(request, &url, body_hash, stamp, credentials, request_hash))
        return false;
    char scope[128], statement[320];
    snprintf(scope, sizeof scope, "%s/%s/s3/aws4_request", day, request->region);
    snprintf(statement, sizeof statement, "AWS4-HMAC-SHA256\n%s\n%s\n%s", stamp, scope, request_hash);
    const char *chain[] = {day, request->region, "s3", "aws4_request", statement, NULL};

    /* Host is given too, since libcurl would leave out a default port that the URL, and so the signature, has. */
    return sign(credentials->secret, chain, signature) &&
           http_add_header(headers, "Host", BYTES_FORMAT, BYTES_VALUE(url.host)) &&
           http_add_header(headers, "x-amz-content-sha256", "%s", body_hash) &&
           http_add_header(headers, "x-amz-date", "%s", stamp) &&
           (!credentials->token[0] || http_add_header(headers, "x-amz-security-token", "%s", credentials->token)) &&
           http_add_header(headers, "Authorization",
                           "AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s", credentials->key, scope,
                           signed_headers(credentials), signature);
}
