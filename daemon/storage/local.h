/* The storage of mounted file systems. A file's mark is its inode and its time of birth, which tells a new file from
 * the old one whose inode it took. Blocks on the disk; safe on any thread. */
#pragma once

#include "storage/file.h"

struct storage *local_storage(void);

/* Makes `reader` read an open file or a pipe from where it stands, in order, and at most `size` bytes of it. `file`,
 * `fd` and `name` must last as long as the reader, and stay the caller's. */
void local_read_stream(struct file_reader *reader, struct shard_file *file, int fd, uint64_t size, const char *name);

/* A file that appears at its path whole or not at all. Until then it has a hidden name in the same folder. */
struct new_file {
    int fd;
    char *hidden_path;
};

/* Fails with errno set, and then leaves nothing to discard. Only the owner may read the file. */
bool new_file_start(struct new_file *file, const char *path);

/* Lets whoever may read `model` read the new file too. */
void new_file_share_like(const struct new_file *file, const char *model);

/* The mark that the file will have. */
struct file_mark new_file_mark(const struct new_file *file);

/* Both end the new file, and keep errno. One that fails to finish is discarded. */
bool new_file_finish(struct new_file *file, const char *path);
void new_file_discard(struct new_file *file);

/* Tries out, on an empty file that is then removed, whether a new file could be finished at `path`. */
int new_file_probe(const char *path, tfrd_error *error);
