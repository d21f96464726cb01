/* One file that is being written, perhaps through deflate, and has no visible name yet.
 *
 * Where the file system allows it, it has no name at all until it is secured. Otherwise, and after that, it has a
 * hidden one, which a fatal signal removes. One thread in a process. Failures leave errno set. */
#pragma once

#include "base/bytes.h"
#include "shard/input.h"

struct staged_file;

struct staged_file *staged_file_new(const char *folder, enum compression compression);

/* Removes the file, unless it was published. */
void staged_file_free(struct staged_file *file);

bool staged_file_write(struct staged_file *file, const void *data, size_t size);

/* Bytes of the file so far. */
uint64_t staged_file_size(const struct staged_file *file);

/* Ends the stream and frees its memory. Harmless a second time. */
bool staged_file_finish(struct staged_file *file);

/* Does all of publishing that can fail for want of space: brings the file to the disk, under a hidden name. */
bool staged_file_secure(struct staged_file *file);

bool staged_file_publish(struct staged_file *file, const char *path);

/* Goes through publishing with a new file, to another hidden name, and so shows whether its file system can. */
bool staged_file_try_renaming(struct staged_file *file);
