#include "dataset/bins.h"

#include <stdlib.h>

#include "base/macro.h"
#include "proto/indices.h"

#define FIRST_LEAVES 64
#define MOST_VISITS 512 /* of nodes for one item. With several outputs a node can promise room that no row has */
#define NO_ROW SIZE_MAX

/* A complete binary tree over the rows, with its root at 1. Each node holds, for each output, the most room that a row
 * below it has. A row that is not begun has none. */
struct room_tree {
    size_t outputs, leaves, rows;
    uint32_t *room;
};

uint64_t bins_memory(size_t items, size_t outputs)
{
    uint64_t sorting = 2 * sizeof(uint64_t), result = 2 * sizeof(uint32_t), trees = 6 * outputs * sizeof(uint32_t);
    return (items + FIRST_LEAVES) * (sorting + result + trees);
}

static uint32_t *room_at(const struct room_tree *tree, size_t node)
{
    return tree->room + node * tree->outputs;
}

static inline bool has_room(const struct room_tree *tree, size_t node, const uint32_t *lengths)
{
    bool fits = true;
    for (size_t o = 0; o < tree->outputs; o++)
        fits &= room_at(tree, node)[o] >= lengths[o];
    return fits;
}

/* Says whether the node has changed. */
static inline bool update_node(struct room_tree *tree, size_t node)
{
    bool has_changed = false;
    for (size_t o = 0; o < tree->outputs; o++) {
        uint32_t most = MAX(room_at(tree, 2 * node)[o], room_at(tree, 2 * node + 1)[o]);
        has_changed |= room_at(tree, node)[o] != most;
        room_at(tree, node)[o] = most;
    }
    return has_changed;
}

static bool grow(struct room_tree *tree)
{
    struct room_tree grown = {tree->outputs, MAX(2 * tree->leaves, FIRST_LEAVES), tree->rows};
    grown.room = calloc(2 * grown.leaves, tree->outputs * sizeof *grown.room);
    if (!grown.room)
        return false;
    if (tree->rows)
        memcpy(room_at(&grown, grown.leaves), room_at(tree, tree->leaves),
               tree->rows * tree->outputs * sizeof *grown.room);
    for (size_t node = grown.leaves - 1; node > 0; node--)
        update_node(&grown, node);
    free(tree->room);
    *tree = grown;
    return true;
}

static size_t find_row(const struct room_tree *tree, const uint32_t *lengths)
{
    size_t node = 1;
    for (size_t visits = 0; node > 0 && visits < MOST_VISITS; visits++) {
        if (!has_room(tree, node, lengths)) {
            while (node % 2 == 1)
                node /= 2;
            node += node > 0;
        } else if (node < tree->leaves) {
            node = 2 * node + !has_room(tree, 2 * node, lengths);
        } else {
            return node - tree->leaves < tree->rows ? node - tree->leaves : NO_ROW;
        }
    }
    return NO_ROW;
}

/* Returns NO_ROW for want of memory. */
static size_t place_item(struct room_tree *tree, const uint32_t *sizes, const uint32_t *lengths)
{
    size_t row = find_row(tree, lengths);
    if (row == NO_ROW) {
        if (tree->rows == tree->leaves && !grow(tree))
            return NO_ROW;
        row = tree->rows++;
        memcpy(room_at(tree, tree->leaves + row), sizes, tree->outputs * sizeof *sizes);
    }
    size_t node = tree->leaves + row;
    for (size_t o = 0; o < tree->outputs; o++)
        room_at(tree, node)[o] -= lengths[o];
    while (node > 1 && update_node(tree, node / 2))
        node /= 2;
    return row;
}

/* Smaller for a larger item, whose size is the largest share that it takes of any output's row. */
static uint64_t sort_key(const struct bins_request *request, size_t item)
{
    const uint32_t *lengths = request->lengths + item * request->outputs;
    uint64_t size = lengths[0];
    for (size_t o = 1; o < request->outputs; o++)
        size = MAX(size, (uint64_t)lengths[o] * request->sizes[0] / request->sizes[o]);
    return (request->sizes[0] - size) << 32 | item;
}

static bool list_rows(const uint32_t *row_of, size_t items, size_t rows, struct buffer *out)
{
    uint32_t *starts = buffer_extend(out, (rows + 1 + items) * sizeof *starts);
    if (!starts)
        return false;
    uint32_t *list = starts + rows + 1;
    memset(starts, 0, (rows + 1) * sizeof *starts);
    for (size_t item = 0; item < items; item++)
        starts[row_of[item]]++;
    for (size_t row = 0; row < rows; row++)
        starts[row + 1] += starts[row];
    for (size_t item = items; item-- > 0;)
        list[--starts[row_of[item]]] = (uint32_t)item;
    return true;
}

size_t bins_fill(const struct bins_request *request, struct buffer *out)
{
    size_t items = request->items;
    struct room_tree tree = {.outputs = request->outputs};
    uint64_t *keys = malloc(2 * items * sizeof *keys);
    if (!keys)
        return 0;
    for (size_t item = 0; item < items; item++)
        keys[item] = sort_key(request, item);
    const uint64_t *sorted = numbers_sort(keys, keys + items, items, 32);
    uint32_t *row_of = (uint32_t *)(sorted == keys ? keys + items : keys);

    bool ok = grow(&tree);
    for (size_t i = 0; ok && i < items; i++) {
        uint32_t item = (uint32_t)sorted[i];
        size_t row = place_item(&tree, request->sizes, request->lengths + item * request->outputs);
        row_of[item] = (uint32_t)row;
        ok = row != NO_ROW;
    }
    ok = ok && list_rows(row_of, items, tree.rows, out);
    free(tree.room);
    free(keys);
    return ok ? tree.rows : 0;
}
