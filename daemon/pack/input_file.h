/* One input of `tfrd pack`, open and inflated if it is compressed; and what a format that reads such files has to
 * provide. Blocks; one thread. */
#pragma once

#include "pack/packer.h"
#include "shard/walk.h"
#include "storage/source.h"

/* It must not be moved while it is open. */
struct input_file {
    struct packer *packer;
    const char *path;         /* for messages; borrowed */
    int fd;                   /* or -1 for a URL */
    struct shard_file object; /* for a URL */
    struct walk walk;
    uint64_t reported; /* bytes, as progress */
};

struct input_format {
    /* Writes the records of one input. */
    int (*read)(struct input_file *file, tfrd_error *error);

    /* For a format that keeps something in the packer's `learnt`: reports or refuses what only the whole input shows,
     * and frees it. */
    int (*finish)(struct packer *packer, tfrd_error *error);
    void (*forget)(void *learnt);
};

static inline bool input_is_standard(const char *path)
{
    return strcmp(path, "-") == 0;
}

/* On failure nothing is left to close. */
int input_file_open(struct input_file *file, struct packer *packer, const char *path, tfrd_error *error);
int input_file_open_object(struct input_file *file, struct packer *packer, const struct shard_file *object,
                           tfrd_error *error);
void input_file_close(struct input_file *file);

/* Finds the shards that these names stand for, with the rights of this process. */
int input_find(const struct packer *packer, char *const *names, size_t count, struct source *source, tfrd_error *error);

/* As walk_peek and walk_skip, with progress. */
int input_file_peek(struct input_file *file, size_t wanted, struct bytes *bytes, tfrd_error *error);
void input_file_skip(struct input_file *file, size_t size);
