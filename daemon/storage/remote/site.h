/* One bucket or web server as one caller reaches it: its endpoint, its credentials, and what has been learnt of it.
 * Callers with equal settings share a site, and so its files. Safe on any thread. */
#pragma once

#include <pthread.h>

#include "base/map.h"
#include "storage/file.h"
#include "storage/remote/credentials.h"

enum site_kind { SITE_S3, SITE_GCS, SITE_WEB };

#define REGION_SIZE 64

struct site {
    struct storage storage;
    struct map_node node;
    size_t references; /* under the lock of all sites */
    uint64_t key[2];   /* a hash of all that it was made from */

    /* Immutable. */
    enum site_kind kind;
    struct buffer settings;
    char *name;         /* "s3://bucket" or "https://host", with which the paths of its files start */
    char *endpoint;     /* of a bucket, with no final slash; NULL for AWS's own */
    char *user, *query; /* of a web URL, or NULL. They may be secret, so no path has them */
    char *disk_cache_folder;
    uint64_t disk_cache_bytes;
    uint64_t retry_ms, stall_ms;

    atomic_bool has_answered; /* then a failure to reach it is an outage, and no mistake in a name */

    pthread_mutex_t lock; /* guards these, and is never held for long */
    char region[REGION_SIZE];
    struct map objects;

    pthread_mutex_t credentials_lock; /* guards the rest, also while credentials are looked for */
    struct credentials credentials;
    uint64_t serial; /* grows whenever they change; 0 before the first search */
    time_t renew_at; /* or 0 */
};

/* Gives a reference to the site of a URL. Nothing is sent yet. `path` gets the URL without a user or a query, for the
 * caller to free. */
int site_get(struct site **site, const struct storage_driver *driver, const char *url, struct bytes settings,
             char **path, tfrd_error *error);
void site_ref(struct site *site);
void site_unref(struct site *site);

/* The object's key, or the web server's path, without a first slash. */
const char *site_key_of(const struct site *site, const char *path);

/* The URL that is asked for a key, for the caller to free. `query` is encoded, or NULL. */
char *site_url(const struct site *site, const char *region, const char *key, const char *query);

void site_get_region(struct site *site, char region[REGION_SIZE]);

/* Fails for what is no region's name. */
bool site_set_region(struct site *site, const char *region);

/* Copies the credentials, which are looked for at first and renewed before they expire. */
int site_credentials(struct site *site, const atomic_bool *cancel, struct credentials *credentials, uint64_t *serial,
                     tfrd_error *error);

/* After those with this serial were refused: looks again, and says whether there are others now. */
bool site_replace_credentials(struct site *site, uint64_t serial, const atomic_bool *cancel);

/* Whether this caller has been let read this version of a file, without which it gets nothing from the disk cache. */
bool site_has_read(struct site *site, const struct shard_file *file);
void site_note_read(struct site *site, const struct shard_file *file);

/* Where a path was last redirected to, for the caller to free; or NULL. Noting NULL forgets it. */
char *site_find_redirect(struct site *site, const char *path);
void site_note_redirect(struct site *site, const char *path, const char *target);
