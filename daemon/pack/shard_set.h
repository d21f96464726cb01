/* Writes a set of shards that appears under its final names only when it is complete. Until then they are staged files,
 * so a failure or a signal leaves none behind. One output at a time in a process; one thread. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"
#include "shard/input.h"

#define OUTPUT_MAX_DEALT 4096
#define OUTPUT_MAX_PARTS 99999

struct output_settings {
    const char *path; /* one file, or a prefix */
    uint64_t shards;  /* to deal over; 0 to start a new one at `shard_bytes` */
    uint64_t shard_bytes;
    uint64_t part, part_count; /* if there is a count: this one shard of a set, whose others are written elsewhere */
    int compression;           /* an enum compression, or -1 to go by the name */
    bool force;
};

struct shard_set {
    struct output_settings settings; /* with the compression and the number of shards settled */
    bool is_single;
    char *folder;
    struct buffer files; /* of struct staged_file * */
    struct staged_file *classes;
    uint64_t records, bytes;
    struct buffer paths; /* of char *, once committed: the shards' */
};

/* Refuses an output that exists, unless forced, and a file system that cannot rename. The caller deinitialises it, also
 * on failure. */
int shard_set_init(struct shard_set *set, const struct output_settings *settings, tfrd_error *error);

/* Throws away whatever was not committed. */
void shard_set_deinit(struct shard_set *set);

/* Throws away what was written, to start again. */
void shard_set_clear(struct shard_set *set);

int shard_set_write(struct shard_set *set, struct bytes payload, tfrd_error *error);

/* Adds the list of class names, as OUT.classes.txt. */
int shard_set_write_classes(struct shard_set *set, struct bytes text, tfrd_error *error);

int shard_set_commit(struct shard_set *set, tfrd_error *error);
