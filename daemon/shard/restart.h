/* Inflates a stretch from the middle of a compressed shard, with ISA-L. Blocks on the disk; safe on any thread. */
#pragma once

#include "shard/input.h"

struct restart_request {
    int fd;
    uint64_t file_size;
    enum compression compression;
    const struct input_point *point;
    uint64_t offset; /* among the inflated bytes; not before the point's */
    uint8_t *data;   /* out */
    uint32_t size;
};

/* Returns 0, an errno value, or EBADMSG if the stream is not as the scan saw it. */
int restart_inflate(const struct restart_request *request);

/* The same with ISA-L alone, where restart_inflate would fall back to zlib. */
bool restart_inflate_quickly(const struct restart_request *request);
