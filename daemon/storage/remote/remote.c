#include "storage/remote/remote.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <xxhash.h>

#include "base/io.h"
#include "proto/quantity.h"
#include "storage/path.h"
#include "storage/remote/download.h"
#include "storage/remote/exchange.h"
#include "storage/remote/url.h"
#include "storage/remote/xml.h"

#define QUEUE_DEPTH 128
#define PAGE_KEYS 1000
#define MAX_PAGE_BYTES (16 * MiB)
#define MAX_EMPTY_PAGES 1000 /* in a row */

/* A server that ignores Range sends a file from its start for every block, which only a small file can bear. */
#define MAX_SIZE_WITHOUT_RANGES (64 * MiB)

static struct site *site_of(struct storage *storage)
{
    return container_of(storage, struct site, storage);
}

static bool remote_is_inside(const char *path, const char *const *roots)
{
    return path_is_under(path, roots) && !url_may_climb(path);
}

static int locate(const char *path, tfrd_error *error)
{
    error_locate(error, path, -1, -1);
    return error->code;
}

/* Its names are in order, as a signature wants them. */
static bool write_list_query(const struct list_request *request, const char *folder_key, const char *token,
                             struct buffer *query)
{
    query->size = 0;
    if (token && !(buffer_printf(query, "continuation-token=") && url_append_encoded(query, bytes_of(token), "") &&
                   buffer_printf(query, "&")))
        return false;
    return buffer_printf(query, "%sencoding-type=url&list-type=2&max-keys=%d&prefix=",
                         request->is_deep ? "" : "delimiter=%2F&", request->limit ? PAGE_KEYS : 2) &&
           url_append_encoded(query, bytes_of(folder_key), "") &&
           url_append_encoded(query, bytes_of(request->prefix), "");
}

/* `token` is the one for this page, and then the one for the next. */
static int list_page(struct site *site, const struct list_request *request, const char *folder_key, char **token,
                     struct buffer *entries, tfrd_error *error)
{
    struct buffer query = {0}, page = {0};
    int code = write_list_query(request, folder_key, *token, &query) ? TFRD_OK : error_memory(error);
    struct exchange exchange = {site, .path = site->name, .query = (char *)query.data, .cancel = request->cancel};
    if (!code)
        code = exchange_fetch(&exchange, MAX_PAGE_BYTES, &page, error);
    char *next = NULL;
    if (!code && (!xml_read_listing((struct bytes){page.data, page.size}, folder_key, entries, &next) ||
                  (next && *token && strcmp(next, *token) == 0)))
        code = error_set(error, TFRD_ERROR_DATA,
                         "the server's listing is malformed\n  see that the endpoint is that of an object store");
    free(*token);
    *token = next;
    buffer_deinit(&query);
    buffer_deinit(&page);
    return code;
}

static int remote_list(struct storage *storage, const struct list_request *request, struct listing *listing,
                       tfrd_error *error)
{
    struct site *site = site_of(storage);
    const char *key = site_key_of(site, request->folder);
    char *folder_key = io_format("%s%s", key, *key ? "/" : "");
    struct buffer entries = {0};
    char *token = NULL;
    int code = folder_key ? TFRD_OK : error_memory(error);
    for (size_t empty_pages = 0; !code;) {
        size_t before = entries.size;
        code = list_page(site, request, folder_key, &token, &entries, error);
        if (code || !token || entries.size / sizeof *listing->entries > request->limit)
            break;
        empty_pages = entries.size == before ? empty_pages + 1 : 0;
        if (empty_pages > MAX_EMPTY_PAGES)
            code = error_set(error, TFRD_ERROR_DATA, "the server's listing does not end");
    }
    *listing = (struct listing){(struct listing_entry *)entries.data, entries.size / sizeof *listing->entries};
    free(token);
    free(folder_key);
    return code ? locate(request->folder, error) : TFRD_OK;
}

/* A query may be secret, and may also be all that tells two files apart. So a hash of it ends the path. */
static int describe(struct site *site, const char *path, uint64_t size, const char *version, struct shard_file *file,
                    tfrd_error *error)
{
    const char *host = site->endpoint ? site->endpoint : site->name;
    file->is_remote = true;
    file->identity = (struct file_identity){.size = size, .queue = XXH3_64bits(host, strlen(host))};
    if (*version) {
        XXH128_hash_t hash = XXH3_128bits_withSeed(version, strlen(version), size);
        file->identity.mark = (struct file_mark){{hash.low64, hash.high64}};
        file->version = strdup(version);
    }
    if (site->query && !strchr(path, '#'))
        file->path = io_format("%s#%016" PRIx64, path, XXH3_64bits(site->query, strlen(site->query)));
    else
        file->path = strdup(path);
    return file->path && (file->version || !*version) ? TFRD_OK : error_memory(error);
}

static int find_size(const struct reply *reply, uint64_t *size, tfrd_error *error)
{
    *size = reply->status == 206 ? reply->total : reply->length;
    if (reply->status == 416)
        *size = 0;
    if (*size == REPLY_UNKNOWN || reply->status == 412)
        return error_set(error, TFRD_ERROR_DATA,
                         "the server does not say how long the file is\n  see that the URL is that of the file itself, "
                         "and not of a page about it");
    if (reply->status != 206 && *size > MAX_SIZE_WITHOUT_RANGES)
        return error_set(error, TFRD_ERROR_DATA,
                         "the server ignores Range, which a file of over %s needs\n"
                         "  download the file, or serve it with a server that has ranges",
                         quantity_size(MAX_SIZE_WITHOUT_RANGES).text);
    return TFRD_OK;
}

/* Asks for one byte. A HEAD would bring no reason with a refusal, and a signed URL allows none. */
static int stat_object(struct exchange *exchange, struct shard_file *file, tfrd_error *error)
{
    struct http_transfer *transfer;
    int code = exchange_start(exchange, &transfer, error);
    if (code)
        return code;
    const struct reply *reply = http_reply(transfer);
    uint8_t body[1024];
    if (reply->length <= sizeof body)
        http_read(transfer, body, sizeof body, error); /* so that the connection can be kept */
    uint64_t size;
    code = find_size(reply, &size, error);
    if (!code)
        code = describe(exchange->site, exchange->path, size, reply_version(reply), file, error);
    http_end(transfer);
    return code;
}

/* A bucket has a folder wherever a key starts with its name. */
static int stat_folder(struct site *site, const struct stat_request *request, enum file_type *type, tfrd_error *error)
{
    struct listing listing;
    struct list_request any = {request->path, "", 0, request->cancel};
    int code = storage_list(&site->storage, &any, &listing, error);
    *type = listing.count ? FILE_FOLDER : FILE_ABSENT;
    listing_deinit(&listing);
    return code;
}

static int remote_stat(struct storage *storage, const struct stat_request *request, struct shard_file *file,
                       enum file_type *type, tfrd_error *error)
{
    struct site *site = site_of(storage);
    const struct listing_entry *entry = request->entry;
    if (!storage_is_inside(storage, request->path, request->roots)) {
        *type = FILE_OUTSIDE;
        return TFRD_OK;
    }
    if (entry) {
        *type = entry->is_folder ? FILE_FOLDER : FILE_REGULAR;
        return entry->is_folder ? TFRD_OK : describe(site, request->path, entry->size, entry->version, file, error);
    }
    bool is_bucket = site->kind != SITE_WEB;
    if (is_bucket && !*site_key_of(site, request->path))
        return stat_folder(site, request, type, error);

    struct exchange exchange = {site, .path = request->path, .end = 1, .cancel = request->cancel};
    int code = stat_object(&exchange, file, error);
    if (!code) {
        *type = FILE_REGULAR;
        return TFRD_OK;
    }

    /* A bucket may deny a name that it lacks, rather than say so. */
    bool may_be_folder = is_bucket && !request->wants_file && (exchange.is_missing_object || code == TFRD_ERROR_ACCESS);
    tfrd_error listing_error = {TFRD_OK};
    if (may_be_folder && stat_folder(site, request, type, &listing_error) == TFRD_OK && *type == FILE_FOLDER)
        return TFRD_OK;
    if (may_be_folder && exchange.is_missing_object && listing_error.code && listing_error.code != TFRD_ERROR_ACCESS) {
        *error = listing_error;
        return error->code;
    }
    return exchange.is_missing_object ? TFRD_OK : locate(request->path, error);
}

/* Buckets of one name on two endpoints are two buckets. */
static char *remote_real_name(const struct shard_file *file)
{
    const struct site *site = site_of(file->storage);
    return io_format("%s %s", site->endpoint ? site->endpoint : "", file->path);
}

static int remote_check(const struct shard_file *file, int64_t *modified_ns, tfrd_error *error)
{
    (void)error;
    *modified_ns = file->identity.modified_ns;
    return TFRD_OK;
}

static int change(struct storage *storage, const char *method, const char *path, struct bytes content,
                  tfrd_error *error)
{
    struct exchange exchange = {site_of(storage), method, path, .body = content};
    struct buffer reply = {0};
    int code = exchange_fetch(&exchange, MiB, &reply, error);
    buffer_deinit(&reply);
    return code ? locate(path, error) : TFRD_OK;
}

static int remote_put(struct storage *storage, const char *path, struct bytes content, tfrd_error *error)
{
    return change(storage, "PUT", path, content, error);
}

static int remote_remove(struct storage *storage, const char *path, tfrd_error *error)
{
    return change(storage, "DELETE", path, (struct bytes){0}, error);
}

static void remote_ref(struct storage *storage)
{
    site_ref(site_of(storage));
}

static void remote_unref(struct storage *storage)
{
    site_unref(site_of(storage));
}

#define READING                                                                                                        \
    .has_stable_marks = true, .queue_depth = QUEUE_DEPTH, .is_inside = remote_is_inside, .stat = remote_stat,          \
    .real_name = remote_real_name, .check = remote_check, .open = download_open, .expect = download_expect,            \
    .read = download_read, .close = download_close, .ref = remote_ref, .unref = remote_unref

int remote_storage(struct storage **storage, const char *url, struct bytes settings, char **path, tfrd_error *error)
{
    static const struct storage_driver web = {READING};
    static const struct storage_driver bucket = {READING, .list = remote_list, .put = remote_put,
                                                 .remove = remote_remove};
    struct site *site;
    int code = site_get(&site, strncasecmp(url, "http", 4) == 0 ? &web : &bucket, url, settings, path, error);
    *storage = code ? NULL : &site->storage;
    return code;
}
