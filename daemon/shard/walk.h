/* Walks a shard's records in order, checking both CRCs. After damage it finds the next good header, so that only
 * what is damaged is lost. It copies what it reads, so a changing file cannot fault it. Blocks; one thread. */
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/limit.h"
#include "shard/input.h"

#define DAMAGE_REASON_SIZE 200
#define WALK_MEMORY MiB /* that the buffer may take unasked */

/* A damaged record, or a stretch of bytes in which no record can be told apart; either counts as one. */
struct damage {
    uint64_t number, offset;
    char reason[DAMAGE_REASON_SIZE];
};

struct walk_item {
    enum { WALK_RECORD, WALK_DAMAGE, WALK_END } kind;
    uint64_t number, offset; /* damaged records are numbered too; offsets count inflated bytes */
    struct bytes payload;    /* with FRAME_SLACK after it; lasts until the next call */
    uint32_t crc;
    const struct damage *damage;
};

struct walk {
    struct input input;
    const char *path;

    struct file_reader reader;
    struct shard_file stream; /* what the reader reads, after walk_init */
    uint64_t record_limit;
    bool (*reserve)(void *context, uint64_t bytes);
    void *reserve_context;
    uint64_t reserved; /* beyond WALK_MEMORY */
    struct buffer buffer;
    size_t at;       /* in `buffer` */
    uint64_t offset; /* of `at` */
    uint64_t number;
    uint64_t wasted; /* bytes checked in vain */
    bool is_drained, is_over, follows_stream_damage, is_out_of_memory;
    struct damage damage;
};

struct walk_request {
    const struct shard_file *file;
    const struct limits *limits;
    unsigned flags;            /* the input's */
    const atomic_bool *cancel; /* or NULL; a cancelled walk fails */

    /* With INPUT_AS_IS, the walk may start in the middle, and numbers records from there. */
    uint64_t start;
    uint64_t expected_end; /* how far it will probably go; 0 for the end of the file */

    /* NULL, or asked for each growth of the buffer beyond WALK_MEMORY. */
    bool (*reserve)(void *context, uint64_t bytes);
    void *reserve_context;
};

/* Borrows the file. A walk must not be moved. On failure nothing is left to free. */
int walk_open(struct walk *walk, const struct walk_request *request, tfrd_error *error);

/* The same for at most `size` bytes of an open file or a pipe, from where it stands. Borrows `fd` and `path`. */
int walk_init(struct walk *walk, int fd, uint64_t size, const char *path, const struct limits *limits, unsigned flags,
              tfrd_error *error);
void walk_deinit(struct walk *walk);

/* Damage is no failure. A file that is not TFRecord at all, a record above the limit and a failed read are. */
int walk_next(struct walk *walk, struct walk_item *item, tfrd_error *error);

/* In a file that is not compressed: goes on at a record that others have found, and gives it this number. */
void walk_jump(struct walk *walk, uint64_t offset, uint64_t number);

/* Moves to the first good header within `limit` bytes, and says whether there is one. */
bool walk_find_header(struct walk *walk, uint64_t limit);

/* For a file that may hold something else: the next bytes, fewer than `wanted` only at the end, and a step past them.
 */
int walk_peek(struct walk *walk, size_t wanted, struct bytes *bytes, tfrd_error *error);
void walk_skip(struct walk *walk, size_t size);

/* Fills the DataError for `damage`, and returns its code. */
int damage_report(const struct damage *damage, const char *path, tfrd_error *error);
