/* A shard's file, pinned by identity: a path that now leads to another file is never read. Blocks on the disk. */
#pragma once

#include <stdbool.h>

#include "proto/error.h"

struct file_identity {
    uint64_t device, inode;
    uint64_t size; /* the bytes that count; any after them wait for the next open */
    int64_t modified_ns, changed_ns;
    int64_t born_ns; /* tells a new file from the old one whose inode it took; 0 if unknown */
};

struct shard_file {
    char *path; /* absolute, without "." or doubled slashes; symlinks are kept */
    struct file_identity identity;
    bool is_remote; /* on a network or FUSE file system, where mmap and stat are slow */
};

/* Returns 0 or an errno value. `mode` gets the file's type. */
int file_identify(int fd, struct file_identity *identity, unsigned *mode);

bool file_is_remote(int fd);

/* Both fail with a DataError that names the file if it was removed, replaced or cut. Growth is no failure. */
int file_open(const struct shard_file *file, int *fd, tfrd_error *error);
int file_check(const struct shard_file *file, int64_t *modified_ns, tfrd_error *error);

/* Maps identity.size bytes for reading, with FRAME_SLACK after them, and keeps no descriptor. */
int file_map(const struct shard_file *file, const uint8_t **mapping, tfrd_error *error);
void file_unmap(const struct shard_file *file, const uint8_t *mapping);
