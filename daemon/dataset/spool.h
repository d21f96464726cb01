/* Bytes that are written once, from first to last, and then read at random. They lie in memory, charged to a budget,
 * until they grow large. Then they move to a file without a name, which only the page cache holds.
 *
 * Writing blocks on the disk, and belongs to one thread. A finished spool is safe on any thread. */
#pragma once

#include "base/budget.h"
#include "base/buffer.h"

/* All zeros is an empty spool that is finished. */
struct spool {
    const uint8_t *data; /* once finished */
    uint64_t size;

    struct budget *budget;
    const char *folder; /* for the file, or NULL; borrowed until it is finished */
    struct charge charge;
    struct buffer memory; /* what is not in the file */
    enum { SPOOL_IN_MEMORY, SPOOL_IN_FILE, SPOOL_MAPPED } state;
    int fd;
};

void spool_init(struct spool *spool, struct budget *budget, const char *folder);
void spool_deinit(struct spool *spool);

int spool_append(struct spool *spool, const void *data, size_t size, tfrd_error *error);
int spool_finish(struct spool *spool, tfrd_error *error);
