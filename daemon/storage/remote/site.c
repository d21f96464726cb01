#include "storage/remote/site.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>
#include <xxhash.h>

#include "base/io.h"
#include "proto/quantity.h"
#include "storage/remote/aws_credentials.h"
#include "storage/remote/aws_profile.h"
#include "storage/remote/google_credentials.h"
#include "storage/remote/url.h"
#include "storage/settings.h"

#define GCS_ENDPOINT "https://storage.googleapis.com"
#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define RETRY_SECONDS 300
#define STALL_SECONDS 10
#define RENEW_AHEAD_SECONDS 300
#define MAX_OBJECTS (1 << 20)
#define MAX_REDIRECTS 4096

/* What is known of one path. */
struct object {
    struct map_node node;
    bool was_read;
    struct file_mark read_mark;
    char *redirect;
};

static struct {
    pthread_mutex_t lock;
    struct map sites;
    atomic_size_t redirects; /* that all sites hold */
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void forget_redirect(struct object *object)
{
    shared.redirects -= object->redirect != NULL;
    free(object->redirect);
    object->redirect = NULL;
}

static void site_free(struct site *site)
{
    for (size_t i = 0; i < site->objects.bucket_count; i++) {
        for (struct map_node *node = site->objects.buckets[i]; node;) {
            struct object *object = container_of(node, struct object, node);
            node = node->next;
            forget_redirect(object);
            free(object);
        }
    }
    map_deinit(&site->objects);
    settings_deinit(&site->settings);
    free(site->name);
    free(site->endpoint);
    free(site->user);
    free(site->query);
    free(site->disk_cache_folder);
    pthread_mutex_destroy(&site->lock);
    pthread_mutex_destroy(&site->credentials_lock);
    explicit_bzero(site, sizeof *site);
    free(site);
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

static int set_endpoint(struct site *site, const char *endpoint, const char *scheme, tfrd_error *error)
{
    site->endpoint = io_format("%s%s", strstr(endpoint, "://") ? "" : scheme, endpoint);
    if (!site->endpoint)
        return error_memory(error);
    for (size_t size = strlen(site->endpoint); size > 0 && site->endpoint[size - 1] == '/'; size--)
        site->endpoint[size - 1] = '\0';
    struct url_parts parts;
    if (url_split(site->endpoint, &parts) && parts.user.size == 0 && !strpbrk(site->endpoint, "?# "))
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE,
                     "the endpoint of %s is malformed\n  write it as https://HOST or http://HOST:PORT", site->name);
}

static int set_up_s3(struct site *site, tfrd_error *error)
{
    struct bytes settings = settings_of(&site->settings);
    struct buffer loaded = {0};
    aws_profile_load(settings, &loaded, error); /* the search for credentials reports a failure, if it matters */
    struct bytes profile = settings_of(&loaded);
    const char *region =
        either(either(settings_get(settings, "AWS_REGION"), settings_get(settings, "AWS_DEFAULT_REGION")),
               either(settings_get(profile, "region"), "us-east-1"));
    const char *endpoint =
        either(either(settings_get(settings, "AWS_ENDPOINT_URL_S3"), settings_get(settings, "AWS_ENDPOINT_URL")),
               settings_get(profile, "endpoint_url"));
    int code = endpoint ? set_endpoint(site, endpoint, "https://", error) : TFRD_OK;
    if (!code && !site_set_region(site, region))
        code =
            error_set(error, TFRD_ERROR_USAGE, "\"%s\" is no region\n  set AWS_REGION to one, as in us-east-1", region);
    settings_deinit(&loaded);
    return code;
}

static int read_seconds(struct bytes settings, const char *name, double seconds, uint64_t *ms, tfrd_error *error)
{
    const char *text = settings_get(settings, name);
    char *end = "";
    if (text)
        seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.001 && seconds <= 1e6))
        return error_set(error, TFRD_ERROR_USAGE, "%s must be a number of seconds above 0, not \"%s\"", name, text);
    *ms = (uint64_t)(seconds * 1000);
    return TFRD_OK;
}

static int set_up_disk_cache(struct site *site, tfrd_error *error)
{
    struct bytes settings = settings_of(&site->settings);
    const char *size = settings_get(settings, "TFRD_DISK_CACHE");
    if (size && strcmp(size, "0") != 0 && !quantity_parse_size(size, &site->disk_cache_bytes))
        return error_set(error, TFRD_ERROR_USAGE,
                         "TFRD_DISK_CACHE must be a size, as in 200GiB, not \"%s\"\n"
                         "  disk_cache_folder in the configuration says where the cache lies",
                         size);
    if (site->disk_cache_bytes)
        site->disk_cache_folder = settings_path(settings, SETTING_DISK_CACHE_FOLDER, NULL);
    return TFRD_OK;
}

static int set_up(struct site *site, tfrd_error *error)
{
    struct bytes settings = settings_of(&site->settings);
    int code = read_seconds(settings, "TFRD_RETRY_SECONDS", RETRY_SECONDS, &site->retry_ms, error);
    if (!code)
        code = read_seconds(settings, "TFRD_STALL_SECONDS", STALL_SECONDS, &site->stall_ms, error);
    if (!code)
        code = set_up_disk_cache(site, error);
    if (code || site->kind == SITE_WEB)
        return code;
    if (site->kind == SITE_S3)
        return set_up_s3(site, error);
    return set_endpoint(site, either(settings_get(settings, "STORAGE_EMULATOR_HOST"), GCS_ENDPOINT), "http://", error);
}

static bool has_scheme(const char *url, const char *scheme)
{
    return strncasecmp(url, scheme, strlen(scheme)) == 0;
}

static int name_bucket(struct site *site, const char *url, char **path, tfrd_error *error)
{
    const char *bucket = strstr(url, "://") + 3;
    size_t size = strcspn(bucket, "/");
    if (size == 0 || strspn(bucket, LOWER_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._-") != size || bucket[0] == '.')
        return error_set(error, TFRD_ERROR_USAGE,
                         "the URL names no bucket\n  write s3://BUCKET/NAME or gs://BUCKET/NAME, with no key or "
                         "wildcard in the bucket's name");
    site->name = io_format("%s://%.*s", site->kind == SITE_S3 ? "s3" : "gs", (int)size, bucket);
    *path = site->name ? io_format("%s%s", site->name, bucket + size) : NULL;
    return *path ? TFRD_OK : error_memory(error);
}

static bool has_malformed_port(struct bytes host)
{
    const uint8_t *colon = memrchr(host.data, ':', host.size);
    if (!colon || host.data[host.size - 1] == ']')
        return false;
    uint64_t port;
    return !reply_parse_number((struct bytes){colon + 1, (size_t)(host.data + host.size - colon - 1)}, &port);
}

static int name_server(struct site *site, const char *url, char **path, tfrd_error *error)
{
    struct url_parts parts;
    if (!url_split(url, &parts))
        return error_set(error, TFRD_ERROR_USAGE, "the URL names no host\n  write https://HOST/NAME");
    if (has_malformed_port(parts.host))
        return error_set(error, TFRD_ERROR_USAGE,
                         "the URL's port is no number\n  in a password, write / as %%2F, ? as %%3F and # as %%23");
    site->name = io_format("%s://" BYTES_FORMAT, has_scheme(url, "https") ? "https" : "http", BYTES_VALUE(parts.host));
    *path = site->name ? io_format("%s" BYTES_FORMAT, site->name, BYTES_VALUE(parts.path)) : NULL;
    if (parts.user.size)
        site->user = strndup((const char *)parts.user.data, parts.user.size);
    if (parts.query.size)
        site->query = strndup((const char *)parts.query.data, parts.query.size);
    bool is_named = *path && (site->user || !parts.user.size) && (site->query || !parts.query.size);
    return is_named ? TFRD_OK : error_memory(error);
}

static int name_site(struct site *site, const char *url, char **path, tfrd_error *error)
{
    if (has_scheme(url, "https://") || has_scheme(url, "http://")) {
        site->kind = SITE_WEB;
        return name_server(site, url, path, error);
    }
    if (!has_scheme(url, "s3://") && !has_scheme(url, "gs://"))
        return error_set(error, TFRD_ERROR_USAGE,
                         "tfrd does not read %.*s:// URLs\n  it reads s3://, gs:// and https://; mount any other store",
                         (int)strcspn(url, ":"), url);
    site->kind = has_scheme(url, "s3://") ? SITE_S3 : SITE_GCS;
    return name_bucket(site, url, path, error);
}

/* So a caller who has logged in as another, or has given its profile another endpoint, gets another site. */
static uint64_t hash_login(const struct site *site)
{
    struct bytes settings = settings_of(&site->settings);
    struct buffer login = {0};
    tfrd_error ignored; /* the search for credentials reports it */
    if (site->kind == SITE_S3)
        aws_profile_load(settings, &login, &ignored);
    else if (site->kind == SITE_GCS)
        google_read_login(settings, &login, &ignored);
    uint64_t hash = XXH3_64bits(login.data, login.size);
    settings_deinit(&login);
    return hash;
}

static void make_key(struct site *site)
{
    const char *texts[] = {site->name, either(site->user, ""), either(site->query, "")};
    XXH128_hash_t hash = XXH3_128bits_withSeed(site->settings.data, site->settings.size, hash_login(site));
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        XXH128_hash_t next = XXH3_128bits_withSeed(texts[i], strlen(texts[i]), hash.low64);
        hash = (XXH128_hash_t){next.low64, next.high64 ^ hash.high64};
    }
    site->key[0] = hash.low64;
    site->key[1] = hash.high64;
}

/* Returns a reference to the site that equals `wanted`. With `may_add`, that is `wanted` itself if there is none yet.
 */
static struct site *find_or_add(struct site *wanted, bool may_add)
{
    struct site *found = NULL;
    pthread_mutex_lock(&shared.lock);
    for (struct map_node *node = map_first(&shared.sites, wanted->key[0]); node && !found; node = map_next(node)) {
        struct site *site = container_of(node, struct site, node);
        if (site->key[1] == wanted->key[1])
            found = site;
    }
    if (!found && may_add && map_insert(&shared.sites, &wanted->node, wanted->key[0]))
        found = wanted;
    if (found)
        found->references++;
    pthread_mutex_unlock(&shared.lock);
    return found;
}

int site_get(struct site **result, const struct storage_driver *driver, const char *url, struct bytes settings,
             char **path, tfrd_error *error)
{
    *result = NULL;
    *path = NULL;
    struct site *site = malloc(sizeof *site);
    if (!site)
        return error_memory(error);
    *site = (struct site){
        .storage = {driver}, .lock = PTHREAD_MUTEX_INITIALIZER, .credentials_lock = PTHREAD_MUTEX_INITIALIZER};
    int code = name_site(site, url, path, error);
    if (!code && settings.size && !buffer_append(&site->settings, settings.data, settings.size))
        code = error_memory(error);
    if (!code) {
        make_key(site);
        *result = find_or_add(site, false);
    }
    if (!code && !*result) {
        code = set_up(site, error);
        *result = code ? NULL : find_or_add(site, true);
    }
    if (*result != site)
        site_free(site);
    if (*result)
        return TFRD_OK;
    free(*path);
    *path = NULL;
    return code ? code : error_memory(error);
}

void site_ref(struct site *site)
{
    pthread_mutex_lock(&shared.lock);
    assert(site->references > 0);
    site->references++;
    pthread_mutex_unlock(&shared.lock);
}

void site_unref(struct site *site)
{
    pthread_mutex_lock(&shared.lock);
    bool is_unused = --site->references == 0;
    if (is_unused)
        map_remove(&shared.sites, &site->node);
    bool was_last = shared.sites.count == 0;
    if (was_last)
        map_deinit(&shared.sites);
    pthread_mutex_unlock(&shared.lock);
    if (is_unused)
        site_free(site);
    if (was_last)
        http_close_idle_connections();
}

const char *site_key_of(const struct site *site, const char *path)
{
    size_t size = strlen(site->name);
    assert(strncmp(path, site->name, size) == 0);
    return path + size + (path[size] == '/');
}

static bool write_bucket_url(const struct site *site, const char *region, struct buffer *url)
{
    const char *bucket = strstr(site->name, "://") + 3;
    if (site->endpoint)
        return buffer_printf(url, "%s/%s/", site->endpoint, bucket);

    /* AWS's certificate covers one label, so a bucket with a dot in its name cannot be part of the host. */
    const char *domain = strncmp(region, "cn-", 3) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
    if (bucket[strspn(bucket, LOWER_AND_DIGITS "-")] == '\0')
        return buffer_printf(url, "https://%s.s3.%s.%s/", bucket, region, domain);
    return buffer_printf(url, "https://s3.%s.%s/%s/", region, domain, bucket);
}

char *site_url(const struct site *site, const char *region, const char *key, const char *query)
{
    struct buffer url = {0};
    bool is_written;
    if (site->kind == SITE_WEB) {
        /* The user wrote a URL, so its escapes stand. */
        struct bytes path = {(const uint8_t *)key, strcspn(key, "#")};
        is_written = buffer_printf(&url, "%s/", site->name) && url_append_encoded(&url, path, "/%:@!$&'()*+,;=");
        query = site->query;
    } else {
        is_written = write_bucket_url(site, region, &url) && url_append_encoded(&url, bytes_of(key), "/");
    }
    if (is_written && query)
        is_written = buffer_printf(&url, "?") && url_append_encoded(&url, bytes_of(query), "/%:@!$&'()*+,;=?");
    if (!is_written)
        buffer_deinit(&url);
    return (char *)url.data;
}

void site_get_region(struct site *site, char region[REGION_SIZE])
{
    pthread_mutex_lock(&site->lock);
    memcpy(region, site->region, REGION_SIZE);
    pthread_mutex_unlock(&site->lock);
}

bool site_set_region(struct site *site, const char *region)
{
    size_t size = strlen(region);
    if (size == 0 || size >= REGION_SIZE || strspn(region, LOWER_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") != size)
        return false;
    pthread_mutex_lock(&site->lock);
    memcpy(site->region, region, size + 1);
    pthread_mutex_unlock(&site->lock);
    return true;
}

/* The lock of the credentials is held. A failure leaves them as they were. */
static int search_credentials(struct site *site, const atomic_bool *cancel, tfrd_error *error)
{
    char region[REGION_SIZE];
    site_get_region(site, region);
    struct credentials_request request = {settings_of(&site->settings), region, site->credentials.origin != NULL,
                                          cancel};
    credentials_search *search = site->kind == SITE_S3 ? aws_find_credentials : google_find_credentials;
    struct credentials found;
    int code = search(&request, &found, error);
    if (!code) {
        const struct credentials *old = &site->credentials;
        bool is_new = strcmp(found.key, old->key) != 0 || strcmp(found.secret, old->secret) != 0 ||
                      strcmp(found.token, old->token) != 0;
        site->serial += is_new || site->serial == 0;
        site->credentials = found;
    }
    explicit_bzero(&found, sizeof found);
    time_t now = time(NULL), expires = site->credentials.expires;
    time_t ahead = MIN((expires - now) / 2, RENEW_AHEAD_SECONDS);
    site->renew_at = expires ? MAX(expires - ahead, now + 1) : 0;
    return code;
}

int site_credentials(struct site *site, const atomic_bool *cancel, struct credentials *credentials, uint64_t *serial,
                     tfrd_error *error)
{
    assert(site->kind != SITE_WEB);
    int code = TFRD_OK;
    pthread_mutex_lock(&site->credentials_lock);
    if (site->serial == 0 || (site->renew_at && time(NULL) >= site->renew_at))
        code = search_credentials(site, cancel, error);
    if (code && site->serial && time(NULL) < site->credentials.expires)
        code = TFRD_OK; /* the old ones still serve */
    *credentials = site->credentials;
    *serial = site->serial;
    pthread_mutex_unlock(&site->credentials_lock);
    return code;
}

bool site_replace_credentials(struct site *site, uint64_t serial, const atomic_bool *cancel)
{
    tfrd_error ignored; /* the refusal is what is reported */
    pthread_mutex_lock(&site->credentials_lock);
    if (site->serial == serial)
        search_credentials(site, cancel, &ignored);
    bool has_others = site->serial != serial;
    pthread_mutex_unlock(&site->credentials_lock);
    return has_others;
}

/* The lock is held. NULL if it is not known, or cannot be added. */
static struct object *find_object(struct site *site, const char *path, bool may_add)
{
    uint64_t hash = XXH3_64bits_withSeed(path, strcspn(path, site->kind == SITE_WEB ? "#" : ""), site->key[1]);
    struct map_node *node = map_first(&site->objects, hash);
    if (node)
        return container_of(node, struct object, node);
    struct object *object = may_add && site->objects.count < MAX_OBJECTS ? calloc(1, sizeof *object) : NULL;
    if (object && map_insert(&site->objects, &object->node, hash))
        return object;
    free(object);
    return NULL;
}

bool site_has_read(struct site *site, const struct shard_file *file)
{
    struct file_mark mark = file_mark(file);
    pthread_mutex_lock(&site->lock);
    const struct object *object = find_object(site, file->path, false);
    bool has_read = object && object->was_read && memcmp(&object->read_mark, &mark, sizeof mark) == 0;
    pthread_mutex_unlock(&site->lock);
    return has_read;
}

void site_note_read(struct site *site, const struct shard_file *file)
{
    pthread_mutex_lock(&site->lock);
    struct object *object = find_object(site, file->path, true);
    if (object) {
        object->was_read = true;
        object->read_mark = file_mark(file);
    }
    pthread_mutex_unlock(&site->lock);
}

char *site_find_redirect(struct site *site, const char *path)
{
    pthread_mutex_lock(&site->lock);
    const struct object *object = find_object(site, path, false);
    char *target = object && object->redirect ? strdup(object->redirect) : NULL;
    pthread_mutex_unlock(&site->lock);
    return target;
}

void site_note_redirect(struct site *site, const char *path, const char *target)
{
    pthread_mutex_lock(&site->lock);
    struct object *object = find_object(site, path, target != NULL);
    if (object)
        forget_redirect(object);
    if (object && target && shared.redirects < MAX_REDIRECTS) {
        object->redirect = strdup(target);
        shared.redirects += object->redirect != NULL;
    }
    pthread_mutex_unlock(&site->lock);
}
