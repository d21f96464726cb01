#include "memory/mapping.h"

#include <stdlib.h>

#define MAX_MAPPINGS 16000     /* each may take two of the kernel's 65,530 */
#define MAPPING_LIFE (8 * GiB) /* of blocks, after which it is replaced so that its page tables go too */

static void unmap(struct cleanup *cleanup)
{
    struct mapping *mapping = container_of(cleanup, struct mapping, cleanup);
    if (mapping->data)
        file_unmap(&mapping->shard->file, mapping->data);
}

static void on_unmapped(struct cleanup *cleanup)
{
    struct mapping *mapping = container_of(cleanup, struct mapping, cleanup);
    mapping->mappings->count--;
    shard_unref(mapping->shard);
    free(mapping);
}

bool mappings_allow(const struct mappings *mappings, const struct shard *shard)
{
    return !shard_is_copied(shard) && (shard->mapping || mappings->count < MAX_MAPPINGS);
}

struct mapping *mapping_get(struct mappings *mappings, struct shard *shard, uint64_t bytes)
{
    struct mapping *mapping = shard->mapping;
    if (!mapping || mapping->served_bytes > MAPPING_LIFE) {
        mapping = malloc(sizeof *mapping);
        if (!mapping)
            return NULL;
        *mapping = (struct mapping){mappings, shard_ref(shard), .cleanup = {.run = unmap, .done = on_unmapped}};
        mappings->count++;
        shard->mapping = mapping;
    }
    mapping->references++;
    mapping->served_bytes += bytes;
    return mapping;
}

void mapping_unref(struct mapping *mapping)
{
    if (!mapping || --mapping->references)
        return;
    if (mapping->shard->mapping == mapping)
        mapping->shard->mapping = NULL;
    workers_clean_up(mapping->mappings->workers, &mapping->cleanup);
}

int mapping_make(struct mapping *mapping, tfrd_error *error)
{
    if (mapping->data)
        return TFRD_OK;
    const uint8_t *data, *none = NULL;
    int code = file_map(&mapping->shard->file, &data, error);
    if (!code && !atomic_compare_exchange_strong(&mapping->data, &none, data))
        file_unmap(&mapping->shard->file, data); /* another job came first */
    return code;
}
