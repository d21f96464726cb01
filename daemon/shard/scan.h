/* The one checked pass over a shard that makes its index. Blocks on the disk; safe on any thread. */
#pragma once

#include "shard/index.h"

/* Reads `fd` from its start, and fills an index that is all zeros. The caller frees it, also on failure. */
int scan_shard(struct index *index, int fd, const struct index_request *request, tfrd_error *error);
