#include "storage/shard_sets.h"

#include <inttypes.h>

#include "base/io.h"
#include "storage/name.h"

#define MAX_SETS 8 /* that are told apart */
#define MAX_WARNING 2048

struct set {
    const char *path;      /* of its first file */
    struct set_name parts; /* with a prefix that counts from the start of the path */
    uint64_t found;
};

static bool is_same_set(const struct set *left, const struct set *right)
{
    return left->parts.prefix == right->parts.prefix && left->parts.total == right->parts.total &&
           memcmp(left->path, right->path, left->parts.prefix) == 0;
}

static size_t find_sets(const struct shard_file *files, size_t file_count, struct set sets[MAX_SETS])
{
    size_t count = 0;
    for (size_t i = 0; i < file_count; i++) {
        struct set set = {.path = files[i].path, .found = 1};
        const char *name = io_base_name(set.path);
        if (!name_parse_set(name, &set.parts))
            continue;
        set.parts.prefix += (size_t)(name - set.path);
        size_t known = 0;
        while (known < count && !is_same_set(&sets[known], &set))
            known++;
        if (known < count)
            sets[known].found++;
        else if (count < MAX_SETS)
            sets[count++] = set;
    }
    return count;
}

int shard_sets_refuse_several(const struct shard_file *files, size_t count, const char *folder, tfrd_error *error)
{
    struct set sets[MAX_SETS];
    size_t set_count = find_sets(files, count, sets);
    if (set_count < 2)
        return TFRD_OK;
    error_write(error, TFRD_ERROR_USAGE, "%s holds several sets of shards\n  name the one that you want:", folder);
    for (const struct set *set = sets; set < sets + set_count; set++)
        error_append(error, "\n    %.*s@%" PRIu64, (int)set->parts.prefix, set->path, set->parts.total);
    error_append(error, "\n  or choose by name with split=, or --split in a command; %s/* takes them all", folder);
    return TFRD_ERROR_USAGE;
}

void shard_sets_warn_of_gaps(const struct shard_file *files, size_t count, struct buffer *warning)
{
    struct set sets[MAX_SETS];
    size_t set_count = find_sets(files, count, sets);
    for (const struct set *set = sets; set < sets + set_count && warning->size < MAX_WARNING; set++) {
        if (set->found < set->parts.total)
            buffer_printf(warning, "%sthe shard set %.*s is incomplete: found %" PRIu64 " of %" PRIu64,
                          warning->size ? "\n" : "", (int)set->parts.prefix, set->path, set->found, set->parts.total);
    }
}
