/* The one way to a shard's bytes, wherever they lie: list, stat, read a range, map.
 *
 * A `storage` is a place that holds files, and its driver knows how to reach them. A `shard_file` is one version of one
 * file there. Its path may come to lead to another file, which is then never read. Nothing above this folder sees a
 * descriptor, an inode or a URL's parts.
 *
 * Whatever takes an error may block for as long as the storage does. A shard_file is immutable, and safe on any
 * thread. A reader belongs to one thread at a time. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/bytes.h"

/* What tells one version of a file from all others, in a form that outlives the daemon. All zeros if not known. */
struct file_mark {
    uint64_t words[2];
};

struct file_identity {
    uint64_t size; /* the bytes that count; any after them wait for the next open */
    int64_t modified_ns, changed_ns;
    struct file_mark mark;
    uint64_t queue; /* the device or the host */
    uint64_t place; /* a hash of where the path led, for a driver that cannot rely on the mark */
};

/* What the files of one source share. Its owner embeds this. */
struct file_group {
    atomic_size_t references;
    uint64_t key; /* files are equal only if this is; 0 is the same as no group */
    void (*free)(struct file_group *group);
};

struct shard_file {
    char *path; /* a URL, or absolute without "." or doubled slashes; symlinks are kept */
    struct file_identity identity;
    bool is_remote;           /* across a network or FUSE: it is not mapped, and a look at it is slow */
    char *version;            /* the storage's own name for this version, such as an ETag; or NULL */
    struct storage *storage;  /* a reference */
    struct file_group *group; /* a reference, or NULL */
};

enum file_type {
    FILE_ABSENT,
    FILE_REGULAR,
    FILE_FOLDER,
    FILE_SPECIAL, /* a pipe, a device or a socket */
    FILE_BROKEN_LINK,
    FILE_OUTSIDE, /* of the roots, whether it exists or not */
};

struct listing_entry {
    char *name;
    bool is_folder; /* and not a link to one */

    /* A storage that lists these spares a stat for each file. */
    char *version;
    uint64_t size;
};

/* In natural order, without "." and "..". */
struct listing {
    struct listing_entry *entries;
    size_t count;
};

struct file_reader {
    const struct shard_file *file; /* borrowed */
    const atomic_bool *cancel;     /* or NULL. Once it is set, a read that has to wait fails */
    int fd;                        /* the driver's, like `state` */
    void *state;
    bool is_afresh;      /* set by the caller: later reads pass over any cache of ours, and renew it */
    bool has_read_cache; /* some bytes came from one */
    tfrd_error error;    /* why the last read failed */
};

struct stat_request {
    const char *path;
    const char *const *roots;          /* NULL, or a NULL-terminated list of real paths and URLs */
    const struct listing_entry *entry; /* what a listing said of it, or NULL */
    const atomic_bool *cancel;         /* or NULL */
    bool wants_file;                   /* a folder may then be reported as absent */
};

struct list_request {
    const char *folder;
    const char *prefix; /* names that start otherwise may be left out */
    size_t limit;       /* stop once there are more entries than this */
    const atomic_bool *cancel;
    bool is_deep; /* for a bucket: every object under the folder, named by its path from there, and no folders */
};

/* What a kind of storage implements. The functions below say what each does. */
struct storage_driver {
    bool has_stable_marks; /* also where is_remote is set */
    unsigned queue_depth;

    bool (*is_inside)(const char *path, const char *const *roots);
    int (*stat)(struct storage *storage, const struct stat_request *request, struct shard_file *file,
                enum file_type *type, tfrd_error *error);
    char *(*real_name)(const struct shard_file *file);
    int (*check)(const struct shard_file *file, int64_t *modified_ns, tfrd_error *error);

    int (*open)(struct file_reader *reader, tfrd_error *error);
    void (*expect)(struct file_reader *reader, uint64_t offset, uint64_t size);
    ssize_t (*read)(struct file_reader *reader, void *data, size_t size, uint64_t offset);
    void (*close)(struct file_reader *reader);

    /* Each is NULL if the storage cannot do it. */
    int (*list)(struct storage *storage, const struct list_request *request, struct listing *listing,
                tfrd_error *error);
    int (*put)(struct storage *storage, const char *path, struct bytes content, tfrd_error *error);
    int (*remove)(struct storage *storage, const char *path, tfrd_error *error);
    int (*map)(const struct shard_file *file, const uint8_t **mapping, tfrd_error *error);

    /* Both NULL if the storage lives as long as the process. */
    void (*ref)(struct storage *storage);
    void (*unref)(struct storage *storage);
};

/* A driver embeds this in its own state. Two files are the same only if they have the same storage. */
struct storage {
    const struct storage_driver *driver;
};

struct storage *storage_ref(struct storage *storage);
void storage_unref(struct storage *storage);

/* Whether the path resolves inside a root, or would if its missing end existed. */
bool storage_is_inside(const struct storage *storage, const char *path, const char *const *roots);

/* Says what is at a path. If that is FILE_REGULAR, `file` is filled for the caller to deinitialise. */
int storage_stat(struct storage *storage, const struct stat_request *request, struct shard_file *file,
                 enum file_type *type, tfrd_error *error);

bool storage_can_list(const struct storage *storage);

/* What is absent or no folder lists as empty, as does everything in a storage that cannot list. On failure nothing is
 * left to free. */
int storage_list(struct storage *storage, const struct list_request *request, struct listing *listing,
                 tfrd_error *error);
void listing_sort(struct listing *listing);
void listing_deinit(struct listing *listing);

/* Makes a file appear whole or not at all. Shards are never written this way, only indexes. */
int storage_put(struct storage *storage, const char *path, struct bytes content, tfrd_error *error);
int storage_remove(struct storage *storage, const char *path, tfrd_error *error);

struct file_group *file_group_ref(struct file_group *group);
void file_group_unref(struct file_group *group);

/* Fails only for want of memory, and then leaves nothing to free. */
bool file_copy(struct shard_file *copy, const struct shard_file *file);
void file_deinit(struct shard_file *file);

/* Whether both are one version of one file, reached by the same path and with the same rights. */
bool file_equals(const struct shard_file *left, const struct shard_file *right);

/* Equal for files on one device or host, whose reads stall together. */
uint64_t file_queue(const struct shard_file *file);

/* How many reads to keep in flight there, or 0 for as many as suit a disk. */
unsigned file_queue_depth(const struct shard_file *file);

/* The same text for every path to this file, and for no other file; for the caller to free. NULL on failure. */
char *file_real_name(const struct shard_file *file);

/* Whether a changed mark proves that the file was replaced. A mount may number its files anew at any time. */
bool file_has_stable_mark(const struct shard_file *file);
struct file_mark file_mark(const struct shard_file *file);

/* Makes a file that was just found stand for the version of `size` bytes that once had `mark`. Fails with a DataError
 * if it has been replaced or cut since. */
int file_rewind(struct shard_file *file, struct file_mark mark, uint64_t size, tfrd_error *error);

/* Fills the DataError for a shard that `happened` ("was removed") under a loader, and returns its code. */
int file_report_change(const char *path, const char *happened, tfrd_error *error);

/* Fails with a DataError that names the file if it was removed, replaced or cut. Growth is no failure. A storage that
 * checks the version with every read may pass this without looking. */
int file_check(const struct shard_file *file, int64_t *modified_ns, tfrd_error *error);

/* Maps identity.size bytes of a file that is not remote, with FRAME_SLACK after them, and keeps no descriptor. */
int file_map(const struct shard_file *file, const uint8_t **mapping, tfrd_error *error);
void file_unmap(const struct shard_file *file, const uint8_t *mapping);

/* Fails as file_check does, and then leaves nothing to close. */
int file_reader_open(struct file_reader *reader, const struct shard_file *file, const atomic_bool *cancel,
                     tfrd_error *error);
void file_reader_close(struct file_reader *reader);

/* Announces that this range is about to be read in order, so that one request can serve all of it. */
void file_reader_expect(struct file_reader *reader, uint64_t offset, uint64_t size);

/* Gives fewer bytes than asked only at the end of the file. Returns -1 on failure, with the reader's error filled but
 * not yet located. */
ssize_t file_reader_read(struct file_reader *reader, void *data, size_t size, uint64_t offset);

/* Fills an empty buffer with all of a file whose size the caller has checked, and a NUL that its size does not count.
 * The caller deinitialises `content`, also on failure. */
int file_read_whole(const struct shard_file *file, const atomic_bool *cancel, struct buffer *content,
                    tfrd_error *error);

/* A hash of `pieces` (at least 2) short pieces spread evenly over the file, which tells a copy from another file. */
uint64_t file_reader_sample(struct file_reader *reader, unsigned pieces);
