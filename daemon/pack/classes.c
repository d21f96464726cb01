#include "pack/classes.h"

#include <stdlib.h>

#include "base/text.h"
#include "pack/sighting.h"

#define MAX_LIST_BYTES (16 * MiB)

struct image_class {
    char *name;
    bool has_folder;
};

static struct image_class *items_of(const struct classes *classes, size_t *count)
{
    *count = classes->items.size / sizeof(struct image_class);
    return (struct image_class *)classes->items.data;
}

static int add(struct classes *classes, const char *name, bool has_folder, tfrd_error *error)
{
    struct image_class item = {strdup(name), has_folder};
    if (item.name && buffer_append(&classes->items, &item, sizeof item))
        return TFRD_OK;
    free(item.name);
    return error_memory(error);
}

static int add_lines(struct classes *classes, char *rest, struct packer *packer, tfrd_error *error)
{
    size_t first_blank = 0;
    bool has_gap = false;
    for (size_t number = 1; *rest; number++) {
        const char *name = text_trim(text_next_line(&rest));
        if (!*name && !first_blank)
            first_blank = number;
        if (!*name)
            continue;
        has_gap = first_blank > 0;
        if (add(classes, name, false, error))
            return error->code;
    }
    if (has_gap)
        packer_note(packer, "%s: line %zu: blank lines take no label\n  to leave a label unused, write any name there",
                    classes->path, first_blank);
    return TFRD_OK;
}

int classes_load(struct classes *classes, const char *path, struct packer *packer, tfrd_error *error)
{
    *classes = (struct classes){.path = path};
    struct buffer text = {0};
    int code = text_load(&text, path, MAX_LIST_BYTES, error);
    if (!code)
        code = add_lines(classes, (char *)text.data, packer, error);
    buffer_deinit(&text);
    return code;
}

void classes_deinit(struct classes *classes)
{
    size_t count;
    struct image_class *items = items_of(classes, &count);
    for (size_t i = 0; i < count; i++)
        free(items[i].name);
    buffer_deinit(&classes->items);
}

int classes_find(struct classes *classes, const char *name, int64_t *label, tfrd_error *error)
{
    size_t count;
    struct image_class *items = items_of(classes, &count);
    *label = (int64_t)count;
    if (!classes->path)
        return add(classes, name, true, error);

    struct bytes wanted = text_trimmed(bytes_of(name));
    size_t matches = 0;
    for (size_t i = 0; i < count; i++) {
        if (strncmp(items[i].name, (const char *)wanted.data, wanted.size) != 0 || items[i].name[wanted.size])
            continue;
        items[i].has_folder = true;
        *label = (int64_t)i;
        matches++;
    }
    if (matches > 1)
        return error_data(error, classes->path, -1, -1, "the class \"%s\" is listed twice\n  remove one", name);
    if (matches == 0)
        return error_data(error, classes->path, -1, -1,
                          "the class \"%s\" is not listed\n"
                          "  each line is one folder's name, in UTF-8 and with nothing else; add a new class as the "
                          "last line, so that the others keep their labels",
                          name);
    return TFRD_OK;
}

/* A title or a comment in the list would move every label below it. */
static void note_unused(const struct classes *classes, struct packer *packer)
{
    size_t count;
    const struct image_class *items = items_of(classes, &count);
    size_t unused = 0;
    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        if (!items[i].has_folder && unused++ == 0)
            first = i;
    }
    if (unused)
        packer_note(packer,
                    "%s: \"%s\" keeps the label %zu, but has no folder here (%zu such names in all)\n"
                    "  remove the line if it is no class",
                    classes->path, excerpt_of(bytes_of(items[first].name)).text, first, unused);
}

int classes_write(const struct classes *classes, struct packer *packer, tfrd_error *error)
{
    size_t count;
    const struct image_class *items = items_of(classes, &count);
    struct buffer text = {0};
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < count; i++) {
        if (!buffer_printf(&text, "%s\n", items[i].name))
            code = error_memory(error);
    }
    if (!code)
        code = shard_set_write_classes(&packer->output, (struct bytes){text.data, text.size}, error);
    buffer_deinit(&text);
    if (code)
        return code;
    note_unused(classes, packer);
    packer_note(packer, "the labels 0..%zu are named in %s.classes.txt, one a line", count - 1,
                packer->settings->output.path);
    return TFRD_OK;
}
