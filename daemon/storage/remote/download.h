/* Reads ranges of one version of an object, through the disk cache if there is one.
 *
 * One request serves all of a range that was announced. If it breaks off, another goes on from the same byte. These
 * are the reading half of the driver in remote.c. Blocks; a reader belongs to one thread at a time. */
#pragma once

#include "storage/file.h"

int download_open(struct file_reader *reader, tfrd_error *error);
void download_expect(struct file_reader *reader, uint64_t offset, uint64_t size);
ssize_t download_read(struct file_reader *reader, void *data, size_t size, uint64_t offset);
void download_close(struct file_reader *reader);
