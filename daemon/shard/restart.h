/* Inflates a stretch from the middle of a compressed shard, with ISA-L.
 * Blocks for as long as the storage does; safe on any thread. */
#pragma once

#include "shard/input.h"

struct restart_request {
    struct file_reader *reader;
    enum compression compression;
    const struct input_point *point;
    uint64_t stored_end; /* how far the file will probably have to be read */
    uint64_t offset;     /* among the inflated bytes; not before the point's */
    uint8_t *data;       /* out */
    uint32_t size;
};

enum restart_result {
    RESTART_DONE,
    RESTART_CHANGED,    /* the stream is not as the scan saw it */
    RESTART_UNREADABLE, /* the reader's error says why */
};

enum restart_result restart_inflate(const struct restart_request *request);

/* The same with ISA-L alone, where restart_inflate would fall back to zlib. */
enum restart_result restart_inflate_quickly(const struct restart_request *request);
