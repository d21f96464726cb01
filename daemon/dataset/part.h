/* What a loader reads: one source, or the parts of a mix, each with its table of rows and its plan. It belongs to the
 * loop, and is immutable once the open is over. */
#pragma once

#include <stdlib.h>

#include "base/memory.h"
#include "dataset/dataset.h"
#include "feature/plan.h"

struct part {
    char *name; /* NULL unless it is a mix's */
    double weight;
    struct dataset *dataset;
    struct rows *rows;
    struct plan *plan;
    bool owns_plan; /* else an earlier part does. All plans have the same outputs */
};

struct parts {
    struct part *all;
    size_t count;
    bool is_mix;
    bool is_endless; /* a mix with epochs=None, whose steps span epochs */
};

static inline uint64_t parts_plan_memory(const struct parts *parts)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->all[i].owns_plan && parts->all[i].plan)
            bytes += plan_memory(parts->all[i].plan);
    }
    return bytes;
}

/* Also for parts that are only half filled in. */
static inline void parts_deinit(struct parts *parts, struct memory *memory)
{
    uint64_t plan_bytes = parts_plan_memory(parts);
    for (size_t i = 0; i < parts->count; i++) {
        struct part *part = &parts->all[i];
        if (part->owns_plan)
            plan_free(part->plan);
        rows_unref(part->rows);
        dataset_unref(part->dataset);
        free(part->name);
    }
    free(parts->all);
    *parts = (struct parts){0};
    memory_note_heap_freed(memory, plan_bytes);
}
