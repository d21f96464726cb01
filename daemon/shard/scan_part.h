/* Scans a stretch from the middle of a plain shard on a thread of its own, while the scan works on what lies before it.
 *
 * It starts at the first thing that looks like a record, and stops at any damage. The scan takes its result only if its
 * own last record ended exactly there, so a wrong guess costs time and changes nothing. Threads are started only for
 * cores that no other scan is using. */
#pragma once

#include "shard/index.h"

#define SCAN_MAX_PARTS 7
#define SCAN_PART_RECORDS (128 * KiB) /* at most */
#define SCAN_PART_LARGEST_RECORD (512 * KiB)
#define SCAN_PART_MEMORY (2 * MiB)

struct part_record {
    uint32_t length, crc;
};

struct scan_part {
    const struct index_request *request;
    uint64_t from, until; /* its records start in here */
    pthread_t thread;

    /* What it found. */
    uint64_t start;
    struct buffer records;  /* of struct part_record; empty if it failed */
    struct buffer schema;   /* packed */
    int64_t first_unparsed; /* among `records`, or -1 */
};

/* Around each scan, so that the cores in use are known. */
void scan_parts_enter(void);
void scan_parts_leave(void);

/* Says whether a core was free, out of `cores`. Then scan_part_finish must follow, and after it scan_part_deinit. */
bool scan_part_start(struct scan_part *part, unsigned cores);
void scan_part_finish(struct scan_part *part);
void scan_part_deinit(struct scan_part *part);
