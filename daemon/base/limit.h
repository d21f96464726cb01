/* The stated limits on what a file may ask of us. Each is checked before allocating, and gives TFRD_ERROR_LIMIT with
 * a message that names its setting in the configuration's [server] section. */
#pragma once

#include "base/macro.h"

struct limits {
    uint64_t record_bytes; /* max_record_size; at most 2 GiB, as for protobuf */
    uint64_t pixels;       /* max_pixels, in one decoded image */
    uint64_t keys;         /* max_keys, in one schema */
    uint64_t shards;       /* max_shards, in one source */
};

#define LIMITS_DEFAULT ((struct limits){.record_bytes = GiB, .pixels = 128 * MiB, .keys = 65536, .shards = 1000000})
