/* What a loader is opened with. */
#pragma once

#include <limits.h>

#include "proto/message.h"

struct strings {
    char **items;
    size_t count;
};

struct tfrd_options {
    struct options values;
    struct strings sources, names, expressions;
    char *folder; /* absolute, or NULL for the working directory */
    char *split;  /* or NULL */
    struct strings conditions;
    uint8_t *indices; /* as on the wire, or NULL */
    size_t indices_size;
    char *bucket_by;     /* or NULL */
    struct writer parts; /* of a mix: a map for each, end to end */
    size_t part_count;
    abilities parts_need;
    bool has_world_size, has_nodes; /* rank="auto" heeds those that were set, even to their defaults */
};

/* Where a relative path starts from: the option, or else `room` with the working directory in it. */
const char *request_folder(const tfrd_options *options, char room[PATH_MAX]);

/* What a daemon must be able to do to serve it. */
abilities request_needs(const tfrd_options *options);

/* Writes the fields of an "open" message that never change: the source, the features, and the remote daemon's address
 * and key if `address` is one. */
int request_write(const tfrd_options *options, const char *address, struct writer *writer, tfrd_error *error);
