#include "base/map.h"

#include <stdlib.h>

void map_deinit(struct map *map)
{
    free(map->buckets);
    *map = (struct map){0};
}

static struct map_node **bucket_of(const struct map *map, uint64_t hash)
{
    return &map->buckets[hash & (map->bucket_count - 1)];
}

static void link_node(struct map *map, struct map_node *node)
{
    struct map_node **bucket = bucket_of(map, node->hash);
    node->next = *bucket;
    *bucket = node;
}

static bool grow(struct map *map)
{
    struct map larger = {.bucket_count = MAX(map->bucket_count * 2, 64), .count = map->count};
    larger.buckets = calloc(larger.bucket_count, sizeof *larger.buckets);
    if (!larger.buckets)
        return false;
    for (size_t i = 0; i < map->bucket_count; i++) {
        for (struct map_node *node = map->buckets[i], *next; node; node = next) {
            next = node->next;
            link_node(&larger, node);
        }
    }
    free(map->buckets);
    *map = larger;
    return true;
}

bool map_insert(struct map *map, struct map_node *node, uint64_t hash)
{
    if (map->count == map->bucket_count && !grow(map))
        return false;
    node->hash = hash;
    link_node(map, node);
    map->count++;
    return true;
}

void map_remove(struct map *map, struct map_node *node)
{
    struct map_node **at = bucket_of(map, node->hash);
    while (*at != node)
        at = &(*at)->next;
    *at = node->next;
    map->count--;
}

static struct map_node *first_with(struct map_node *node, uint64_t hash)
{
    while (node && node->hash != hash)
        node = node->next;
    return node;
}

struct map_node *map_first(const struct map *map, uint64_t hash)
{
    return map->count ? first_with(*bucket_of(map, hash), hash) : NULL;
}

struct map_node *map_next(const struct map_node *node)
{
    return first_with(node->next, node->hash);
}
