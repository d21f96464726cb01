#include "storage/remote/download.h"

#include <assert.h>
#include <stdlib.h>

#include "storage/remote/disk_cache.h"
#include "storage/remote/exchange.h"
#include "storage/traffic.h"

#define PAGES_BYTES ((size_t)DISK_MAX_PAGES * DISK_PAGE)

struct download {
    struct exchange exchange;
    uint64_t expected_start, expected_end;

    struct http_transfer *transfer; /* or NULL. It gives the bytes from `at` up to exchange.end */
    uint64_t at;

    /* With a disk cache, all is read in whole pages, by way of `pages`. */
    struct cached_object cached;
    uint8_t *pages;
    uint64_t pages_at;
    size_t pages_size;
    bool are_pages_cached; /* else they were fetched */
};

static struct site *site_of(const struct shard_file *file)
{
    return container_of(file->storage, struct site, storage);
}

int download_open(struct file_reader *reader, tfrd_error *error)
{
    const struct shard_file *file = reader->file;
    struct download *download = malloc(sizeof *download);
    if (!download)
        return error_memory(error);
    *download = (struct download){
        .exchange = {.site = site_of(file), .path = file->path, .version = file->version, .cancel = reader->cancel},
        .cached.fd = -1};
    reader->state = download;
    return TFRD_OK;
}

static void end_transfer(struct download *download)
{
    http_end(download->transfer);
    download->transfer = NULL;
}

void download_close(struct file_reader *reader)
{
    struct download *download = reader->state;
    end_transfer(download);
    disk_cache_close(&download->cached);
    free(download->pages);
    free(download);
}

void download_expect(struct file_reader *reader, uint64_t offset, uint64_t size)
{
    struct download *download = reader->state;
    download->expected_start = offset;
    download->expected_end = offset + size;
}

/* How far a request for these bytes should reach. */
static uint64_t reach_of(const struct download *download, uint64_t offset, size_t size)
{
    bool is_expected = offset >= download->expected_start && offset < download->expected_end;
    return is_expected ? MAX(download->expected_end, offset + size) : offset + size;
}

static int report_change(const char *happened, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_DATA,
                     "the object %s after the loader opened\n  leave shards as they are while they are read, or open "
                     "a new loader for the new data, after `tfrd index --beside` if its index is stored",
                     happened);
}

/* A file whose version is not known may be one of which only a start was asked for. */
static bool is_other_version(const struct shard_file *file, const struct reply *reply)
{
    uint64_t total = reply->status == 206 ? reply->total : reply->length;
    if (reply->status == 412 || reply->status == 416 || !reply_agrees_with(reply, file->version))
        return true;
    return total != REPLY_UNKNOWN && total < file->identity.size;
}

/* A server that ignores Range sends everything, so what comes before the range is thrown away. */
static int skip_to_range(struct download *download, tfrd_error *error)
{
    const struct reply *reply = http_reply(download->transfer);
    uint64_t at = reply->status == 206 ? reply->first : 0;
    if (at > download->at)
        return error_set(
            error, TFRD_ERROR_DATA,
            "the server sent another range than was asked for\n  copy the shards, or serve them otherwise");
    while (at < download->at) {
        uint8_t unwanted[16 * KiB];
        ssize_t got = http_read(download->transfer, unwanted, MIN(sizeof unwanted, download->at - at), error);
        if (got < 0)
            return error->code;
        if (got == 0)
            return error_set(error, TFRD_ERROR_UNAVAILABLE, "the server's reply was cut short");
        at += (uint64_t)got;
        traffic.bytes_fetched += (uint64_t)got;
    }
    return TFRD_OK;
}

static int start_transfer(struct file_reader *reader, uint64_t offset, uint64_t end)
{
    struct download *download = reader->state;
    struct exchange *exchange = &download->exchange;
    assert(offset < end && end <= reader->file->identity.size);
    end_transfer(download);
    exchange->first = download->at = offset;
    exchange->end = end;
    int code = exchange_start(exchange, &download->transfer, &reader->error);
    if (code && exchange->is_missing_object)
        return report_change("was removed", &reader->error);
    if (code)
        return code;
    if (is_other_version(reader->file, http_reply(download->transfer)))
        return report_change("was replaced", &reader->error);
    if (exchange->site->disk_cache_folder)
        site_note_read(exchange->site, reader->file);
    return TFRD_OK;
}

static bool is_transferring_at(const struct download *download, uint64_t offset)
{
    return download->transfer && download->at == offset && offset < download->exchange.end;
}

/* Reads all of `size` bytes from the server. A new request goes up to `reach`. */
static int fetch(struct file_reader *reader, uint8_t *data, size_t size, uint64_t offset, uint64_t reach)
{
    struct download *download = reader->state;
    tfrd_error *error = &reader->error;
    for (uint64_t end = offset + size; offset < end;) {
        int code = TFRD_OK;
        if (!is_transferring_at(download, offset)) {
            if (start_transfer(reader, offset, MAX(reach, end))) {
                end_transfer(download);
                return error->code;
            }
            code = skip_to_range(download, error);
        }
        ssize_t got = code ? -1 : http_read(download->transfer, data, MIN(end, download->exchange.end) - offset, error);
        if (got > 0) {
            data += got;
            offset += (uint64_t)got;
            download->at = offset;
            download->exchange.failures = 0;
            traffic.bytes_fetched += (uint64_t)got;
            continue;
        }
        if (got == 0)
            error_write(error, TFRD_ERROR_UNAVAILABLE, "the server's reply was cut short");
        end_transfer(download);
        if (exchange_back_off(&download->exchange, error))
            return error->code;
    }
    return TFRD_OK;
}

/* Asks the server whether this caller may read this version. If not, the fetch that follows says why. */
static bool may_read_cache(struct file_reader *reader)
{
    const struct download *download = reader->state;
    struct site *site = download->exchange.site;
    if (site_has_read(site, reader->file))
        return true;
    struct exchange exchange = {site, "HEAD", reader->file->path, .version = reader->file->version,
                                .cancel = reader->cancel};
    struct http_transfer *transfer;
    if (exchange_start(&exchange, &transfer, &reader->error))
        return false;
    bool may_read = !is_other_version(reader->file, http_reply(transfer));
    http_end(transfer);
    if (may_read)
        site_note_read(site, reader->file);
    return may_read;
}

static bool start_caching(struct file_reader *reader)
{
    struct download *download = reader->state;
    const struct site *site = download->exchange.site;
    const struct shard_file *file = reader->file;
    if (!site->disk_cache_folder || !file_has_stable_mark(file))
        return false;
    char *name = file_real_name(file);
    download->pages = name ? malloc(PAGES_BYTES) : NULL;
    if (download->pages) {
        uint64_t seed = file_mark(file).words[0] ^ file->identity.size;
        download->cached = (struct cached_object){site->disk_cache_folder, site->disk_cache_bytes,
                                                  XXH3_128bits_withSeed(name, strlen(name), seed), file->identity.size};
        disk_cache_open(&download->cached);
    }
    free(name);
    return download->pages != NULL;
}

/* Fills `pages`, from the one that holds `offset`. A request that is under way is read to its end. */
static int load_pages(struct file_reader *reader, uint64_t offset, size_t wanted)
{
    struct download *download = reader->state;
    uint64_t start = offset - offset % DISK_PAGE;
    uint64_t reach = MIN(round_up(reach_of(download, offset, wanted), DISK_PAGE), reader->file->identity.size);
    download->pages_at = start;
    download->pages_size = 0;
    download->are_pages_cached = false;
    if (is_transferring_at(download, start)) {
        reach = download->exchange.end;
    } else if (!reader->is_afresh && download->cached.fd >= 0 && may_read_cache(reader)) {
        download->pages_size =
            disk_cache_read(&download->cached, download->pages, MIN(reach - start, PAGES_BYTES), start);
        traffic.bytes_from_disk_cache += download->pages_size;
        download->are_pages_cached = download->pages_size > 0;
        if (download->pages_size)
            return TFRD_OK;
        reach = disk_cache_next_present(&download->cached, start, reach);
    }
    size_t size = MIN(reach - start, PAGES_BYTES);
    int code = fetch(reader, download->pages, size, start, reach);
    if (code)
        return code;
    disk_cache_write(&download->cached, download->pages, size, start);
    download->pages_size = size;
    return TFRD_OK;
}

static int read_by_pages(struct file_reader *reader, uint8_t *data, size_t size, uint64_t offset)
{
    struct download *download = reader->state;
    if (reader->is_afresh && download->are_pages_cached)
        download->pages_size = 0;
    while (size > 0) {
        bool is_loaded = offset >= download->pages_at && offset - download->pages_at < download->pages_size;
        if (!is_loaded && load_pages(reader, offset, size))
            return reader->error.code;
        reader->has_read_cache |= download->are_pages_cached;
        size_t skipped = offset - download->pages_at;
        assert(skipped < download->pages_size);
        size_t part = MIN(size, download->pages_size - skipped);
        memcpy(data, download->pages + skipped, part);
        data += part;
        offset += part;
        size -= part;
    }
    return TFRD_OK;
}

ssize_t download_read(struct file_reader *reader, void *data, size_t size, uint64_t offset)
{
    struct download *download = reader->state;
    int code;
    if (download->pages || start_caching(reader))
        code = read_by_pages(reader, data, size, offset);
    else
        code = fetch(reader, data, size, offset, reach_of(download, offset, size));
    return code ? -1 : (ssize_t)size;
}
