#include "feature/run/assembly.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "feature/run/layout.h"

struct fill_assembly {
    pthread_mutex_t lock; /* for all but `stored` */
    uint64_t missing_rows;
    struct section **sections;
    struct builder **ordered; /* room for the sections' builders, in the order of their rows */
    size_t section_count;
    atomic_uint_least64_t stored;
};

struct fill_assembly *fill_assembly_new(void)
{
    struct fill_assembly *assembly = calloc(1, sizeof *assembly);
    if (assembly)
        pthread_mutex_init(&assembly->lock, NULL);
    return assembly;
}

static void section_deinit(struct section *section)
{
    for (size_t c = 0; c < section->capacity; c++)
        builder_deinit(&section->builders[c]);
    free(section->builders);
    free(section->marks);
    *section = (struct section){0};
}

void fill_assembly_free(struct fill_assembly *assembly)
{
    if (!assembly)
        return;
    for (size_t s = 0; s < assembly->section_count; s++) {
        section_deinit(assembly->sections[s]);
        free(assembly->sections[s]);
    }
    free(assembly->sections);
    free(assembly->ordered);
    pthread_mutex_destroy(&assembly->lock);
    free(assembly);
}

void fill_assembly_reset(struct fill_assembly *assembly, uint64_t rows)
{
    for (size_t s = 0; s < assembly->section_count; s++)
        assembly->sections[s]->is_taken = false;
    assembly->missing_rows = rows;
    atomic_store_explicit(&assembly->stored, 0, memory_order_relaxed);
}

uint64_t fill_assembly_size(const struct fill_assembly *assembly)
{
    uint64_t bytes = sizeof *assembly;
    for (size_t s = 0; s < assembly->section_count; s++) {
        const struct section *section = assembly->sections[s];
        for (size_t c = 0; c < section->capacity; c++)
            bytes += builder_memory(&section->builders[c]) + sizeof *section->marks;
    }
    return bytes;
}

static struct section *find_free_section(struct fill_assembly *assembly)
{
    size_t count = assembly->section_count;
    for (size_t s = 0; s < count; s++) {
        if (!assembly->sections[s]->is_taken)
            return assembly->sections[s];
    }
    struct builder **ordered = reallocarray(assembly->ordered, count + 1, sizeof *ordered);
    if (!ordered)
        return NULL;
    assembly->ordered = ordered;
    struct section **sections = reallocarray(assembly->sections, count + 1, sizeof *sections);
    if (!sections)
        return NULL;
    assembly->sections = sections;
    sections[count] = calloc(1, sizeof **sections);
    assembly->section_count += sections[count] != NULL;
    return sections[count];
}

static bool section_reserve(struct section *section, size_t column_count)
{
    if (column_count <= section->capacity)
        return true;
    section_deinit(section);
    section->builders = calloc(column_count, sizeof *section->builders);
    section->marks = calloc(column_count, sizeof *section->marks);
    if (!section->builders || !section->marks)
        return false;
    section->capacity = column_count;
    return true;
}

struct section *assembly_take(struct fill_assembly *assembly, size_t column_count, uint64_t first_row)
{
    pthread_mutex_lock(&assembly->lock);
    struct section *section = find_free_section(assembly);
    bool is_ready = section && section_reserve(section, column_count);
    if (is_ready)
        section->is_taken = true;
    pthread_mutex_unlock(&assembly->lock);
    if (!is_ready)
        return NULL;

    for (size_t c = 0; c < column_count; c++)
        builder_rewind(&section->builders[c], &(struct builder_mark){0});
    section->first_row = first_row;
    section->room = (struct builder_room){0};
    section->room_at_update = 0;
    section->stored = 0;
    return section;
}

void assembly_update_room(struct fill_assembly *assembly, struct section *section, uint64_t room)
{
    uint64_t added = section->room_at_update - section->room.bytes;
    uint64_t stored = atomic_fetch_add_explicit(&assembly->stored, added, memory_order_relaxed) + added;
    section->stored += added;
    section->room.bytes = room - MIN(stored, room);
    section->room_at_update = section->room.bytes;
}

void assembly_give_up(struct fill_assembly *assembly, struct section *section)
{
    atomic_fetch_sub_explicit(&assembly->stored, section->stored, memory_order_relaxed);
    pthread_mutex_lock(&assembly->lock);
    section->is_taken = false;
    pthread_mutex_unlock(&assembly->lock);
}

bool assembly_hand_in(struct fill_assembly *assembly, uint64_t rows)
{
    pthread_mutex_lock(&assembly->lock);
    assert(rows <= assembly->missing_rows);
    assembly->missing_rows -= rows;
    bool is_complete = assembly->missing_rows == 0;
    pthread_mutex_unlock(&assembly->lock);
    return is_complete;
}

static int compare_first_rows(const void *left, const void *right)
{
    const struct section *a = *(struct section *const *)left;
    const struct section *b = *(struct section *const *)right;
    return (a->first_row > b->first_row) - (a->first_row < b->first_row);
}

static uint64_t add_outputs(struct slot_layout layout, const struct plan *plan)
{
    for (size_t c = 0; c < plan->column_count; c++) {
        if (output_is_variable(&plan->columns[c].output))
            slot_layout_add(&layout, &plan->columns[c], c);
    }
    return layout.used;
}

uint64_t assembly_lay_out(struct fill_assembly *assembly, const struct plan *plan, uint8_t *slot, uint64_t slot_bytes,
                          bool is_cold, struct extent *extents)
{
    assert(assembly->missing_rows == 0);
    struct slot_layout layout = {.sections = assembly->ordered, .used = plan->fixed_bytes, .extents = extents};
    bool is_spent = false;
    qsort(assembly->sections, assembly->section_count, sizeof *assembly->sections, compare_first_rows);
    for (size_t s = 0; s < assembly->section_count; s++) {
        const struct section *section = assembly->sections[s];
        if (section->is_taken) {
            assembly->ordered[layout.section_count++] = section->builders;
            is_spent |= section->room.is_spent;
        }
    }
    uint64_t bytes = add_outputs(layout, plan);
    if (is_spent || bytes > slot_bytes)
        return MAX(bytes, slot_bytes + 1);
    layout.slot = slot;
    layout.is_cold = is_cold;
    add_outputs(layout, plan);
    if (layout.is_cold)
        kernels_best()->finish_cold();
    return bytes;
}
