/* What a file's name says: its place in a shard set, and whether it is a shard at all. Safe on any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* "train-00003-of-00008.tfrecord" has a prefix of 5 characters, number 3 and total 8. */
struct set_name {
    size_t prefix;
    uint64_t number, total;
};

bool name_parse_set(const char *name, struct set_name *set);

/* Whether it is a shard of the set PREFIX@TOTAL, and ends with `suffix`. */
bool name_is_in_set(const char *name, const char *prefix, uint64_t total, const char *suffix);

/* Hidden files, Hadoop's markers, checksums, metadata and indexes. */
bool name_is_sidecar(const char *name);

/* Natural order: "part-2" comes before "part-10". Equal only for equal names. */
int name_compare(const char *left, const char *right);

/* Lists a folder in natural order, without "." and "..". Returns 0 or an errno value; E2BIG above `limit` names. */
int name_list_folder(const char *folder, size_t limit, char ***names, size_t *count);
void name_list_free(char **names, size_t count);
