/* One file that is being written, perhaps through deflate, and has no visible name yet. One thread in a process. */
#pragma once

#include "base/bytes.h"
#include "shard/input.h"

struct draft;

/* Failures leave errno set. */
struct draft *draft_new(const char *folder, enum compression compression);

/* Removes the file, unless it was published. */
void draft_free(struct draft *draft);

bool draft_write(struct draft *draft, const void *data, size_t size);

/* Bytes of the file so far. */
uint64_t draft_size(const struct draft *draft);

/* Ends the stream and frees its buffers. Harmless a second time. */
bool draft_finish(struct draft *draft);

/* Does all of publishing that can fail for want of space: brings the file to the disk, under a hidden name. */
bool draft_secure(struct draft *draft);

bool draft_publish(struct draft *draft, const char *path);
