/* The storage of URLs: S3, Google Cloud Storage and web servers. A file's mark is a hash of its ETag or generation,
 * which every reply must agree with. Blocks on the network; safe on any thread. */
#pragma once

#include "storage/file.h"

/* Gives a reference to the storage that holds a URL, for a caller with these settings. Nothing is sent yet. `path` gets
 * the URL as that storage wants it, without any secret part, for the caller to free. */
int remote_storage(struct storage **storage, const char *url, struct bytes settings, char **path, tfrd_error *error);
