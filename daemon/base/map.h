/* An intrusive hash table. The caller hashes and compares; all zeros is an empty map. One thread at a time. */
#pragma once

#include <stdbool.h>

#include "base/macro.h"

struct map_node {
    struct map_node *next;
    uint64_t hash;
};

struct map {
    struct map_node **buckets;
    size_t bucket_count, count;
};

/* Frees the buckets, not the nodes. */
void map_deinit(struct map *map);

/* Fails only for want of memory. */
bool map_insert(struct map *map, struct map_node *node, uint64_t hash);
void map_remove(struct map *map, struct map_node *node);

/* The first node with this hash, and the one after `node`; or NULL. */
struct map_node *map_first(const struct map *map, uint64_t hash);
struct map_node *map_next(const struct map_node *node);
