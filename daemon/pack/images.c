#include "pack/images.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "pack/classes.h"
#include "record/image_header.h"
#include "storage/name.h"

#define MAX_DEPTH 16
#define MAGIC_BYTES 32
#define NO_LABEL (-1)
#define SPLIT_NAMES "train,training,val,valid,validation,dev,eval,test,testing"

struct image_folder {
    struct packer *packer;
    const char *root;
    struct classes classes;
    int64_t label; /* of the images that are being read */
    uint64_t passed_over;
    struct buffer image;
    tfrd_error *error;
};

static bool is_named_as_image(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && text_is_listed_in_any_case(bytes_of(dot + 1), "jpg,jpeg,png,gif,bmp,webp,tif,tiff,heic,avif,ppm,pgm");
}

static bool is_hidden(const char *name)
{
    return name[0] == '.' || strcmp(name, "__MACOSX") == 0;
}

static bool is_folder(const char *parent, const char *name)
{
    struct stat status;
    char *path = io_format("%s/%s", parent, name);
    bool found = path && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    free(path);
    return found;
}

static bool starts_as_image(const char *path)
{
    uint8_t magic[MAGIC_BYTES];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    ssize_t got = io_read_at(fd, magic, sizeof magic, 0);
    close(fd);
    return got > 0 && image_format_of((struct bytes){magic, (size_t)got}) != IMAGE_NONE;
}

/* Whether the path is an image, or a folder with one anywhere below it. */
static bool leads_to_image(const char *path, int depth)
{
    char **names;
    size_t count;
    if (depth > MAX_DEPTH || name_list_folder(path, SIZE_MAX, &names, &count))
        return is_named_as_image(io_base_name(path)) || starts_as_image(path);
    bool found = false;
    for (size_t i = 0; !found && i < count; i++) {
        char *child = is_hidden(names[i]) ? NULL : io_format("%s/%s", path, names[i]);
        found = child && leads_to_image(child, depth + 1);
        free(child);
    }
    name_list_free(names, count);
    return found;
}

bool images_recognise(const char *folder)
{
    char **names;
    size_t count;
    if (name_list_folder(folder, SIZE_MAX, &names, &count))
        return false;
    bool has_images = false;
    bool has_shards = false;
    for (size_t i = 0; i < count; i++) {
        struct set_name set;
        if (is_hidden(names[i]) || names[i][0] == '_')
            continue;
        if (is_named_as_image(names[i]) || (!strchr(names[i], '=') && is_folder(folder, names[i])))
            has_images = true;
        else if (!name_is_sidecar(names[i]))
            has_shards |= strstr(names[i], ".tfrec") || name_parse_set(names[i], &set);
    }
    name_list_free(names, count);
    return has_images && !has_shards && leads_to_image(folder, 0);
}

/* Leaves `image` empty if the file is none. */
static int read_image(struct image_folder *folder, const char *path, uint64_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(folder->error, errno, "cannot read %s", path);
    uint8_t magic[MAGIC_BYTES];
    ssize_t got = io_read_at(fd, magic, sizeof magic, 0);
    struct bytes start = {magic, (size_t)MAX(got, 0)};
    folder->image.size = 0;
    if (image_format_of(start) != IMAGE_NONE && size <= folder->packer->limits.record_bytes) {
        got = buffer_reserve(&folder->image, size) ? io_read(fd, folder->image.data, size) : -1;
        folder->image.size = (size_t)MAX(got, 0);
    }
    int code = got < 0 ? error_system(folder->error, errno, "cannot read %s", path) : TFRD_OK;
    close(fd);
    return code;
}

static int add_file(struct image_folder *folder, const char *path, uint64_t size)
{
    struct packer *packer = folder->packer;
    int code = read_image(folder, path, size);
    if (code)
        return code;
    if (!folder->image.size) {
        if (is_named_as_image(path) && !packer->settings->skips_damage)
            return error_data(
                folder->error, path, -1, -1,
                "this is neither a JPEG nor a PNG, BMP, GIF or WebP\n  convert or remove it, or pass --skip-damaged");
        folder->passed_over++;
        return TFRD_OK;
    }
    row_put_string(&packer->row, bytes_of("image"), (struct bytes){folder->image.data, folder->image.size});
    if (folder->label != NO_LABEL)
        row_put_numbers(&packer->row, bytes_of("label"), EXAMPLE_INT64, &folder->label, 1);
    row_put_string(&packer->row, bytes_of("filename"), bytes_of(path + strlen(folder->root) + 1));
    packer_progress(packer, size);
    return packer_emit(packer, folder->error);
}

static int add_tree(struct image_folder *folder, const char *parent, const char *name, int depth);

static int add_children(struct image_folder *folder, const char *path, int depth)
{
    char **names;
    size_t count;
    int number = depth > MAX_DEPTH ? ELOOP : name_list_folder(path, SIZE_MAX, &names, &count);
    if (number)
        return error_system(folder->error, number, "cannot read %s", path);
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < count; i++) {
        if (!is_hidden(names[i]))
            code = add_tree(folder, path, names[i], depth + 1);
    }
    name_list_free(names, count);
    return code;
}

static int add_tree(struct image_folder *folder, const char *parent, const char *name, int depth)
{
    char *path = io_format("%s/%s", parent, name);
    if (!path)
        return error_memory(folder->error);
    struct stat status;
    int code = TFRD_OK;
    if (stat(path, &status) != 0)
        code = error_system(folder->error, errno, "cannot read %s", path);
    else if (S_ISDIR(status.st_mode))
        code = add_children(folder, path, depth);
    else if (S_ISREG(status.st_mode))
        code = add_file(folder, path, (uint64_t)status.st_size);
    free(path);
    return code;
}

static int add_class(struct image_folder *folder, const char *name)
{
    int code = classes_find(&folder->classes, name, &folder->label, folder->error);
    return code ? code : add_tree(folder, folder->root, name, 0);
}

static int compare_bytes(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static int add_classes(struct image_folder *folder, char **names, size_t count)
{
    qsort(names, count, sizeof *names, compare_bytes);
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < count; i++) {
        if (is_hidden(names[i]))
            continue;
        if (is_folder(folder->root, names[i]))
            code = add_class(folder, names[i]);
        else if (is_named_as_image(names[i]))
            code = error_data(folder->error, folder->root, -1, -1,
                              "%s is in no class\n  move it into a class's folder, or out of this one", names[i]);
        else
            folder->passed_over++;
    }
    return code;
}

/* "train" can be a class too, among many. */
static void note_splits(struct image_folder *folder, char *const *names, size_t count, size_t class_count)
{
    const char *split = NULL;
    size_t split_count = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = names[i];
        const char *after_prefix = strrchr(name, '_') ? strrchr(name, '_') + 1 : name;
        struct bytes word = {(const uint8_t *)after_prefix, strcspn(after_prefix, "0123456789")};
        if (text_is_listed_in_any_case(word, SPLIT_NAMES) && is_folder(folder->root, name)) {
            split = split && !strcasestr(name, "train") ? split : name;
            split_count++;
        }
    }
    if (2 * split_count >= class_count)
        packer_note(folder->packer,
                    "\"%s\" became a class, but is named like a split\n"
                    "  pack %s/%s by itself, and then each other split with --classes OUT.classes.txt",
                    split, folder->root, split);
}

/* With no folders inside, the images have no label. */
static int add_root(struct image_folder *folder)
{
    char **names;
    size_t count;
    int number = name_list_folder(folder->root, SIZE_MAX, &names, &count);
    if (number)
        return error_system(folder->error, number, "cannot list %s", folder->root);
    size_t class_count = 0;
    for (size_t i = 0; i < count; i++)
        class_count += !is_hidden(names[i]) && is_folder(folder->root, names[i]);

    int code;
    if (class_count) {
        note_splits(folder, names, count, class_count);
        code = add_classes(folder, names, count);
    } else if (folder->packer->settings->classes) {
        code = error_set(folder->error, TFRD_ERROR_USAGE, "--classes needs a folder for each class inside %s",
                         folder->root);
    } else {
        code = add_children(folder, folder->root, 0);
    }
    name_list_free(names, count);
    return code;
}

int images_pack(struct packer *packer, tfrd_error *error)
{
    const struct pack_settings *settings = packer->settings;
    if (settings->input_count > 1)
        return error_set(error, TFRD_ERROR_USAGE, "give one folder of images, with a folder for each class inside it");
    struct image_folder folder = {.packer = packer, .root = settings->inputs[0], .label = NO_LABEL, .error = error};
    int code = packer_refuse_ranges(packer, "images", error);
    if (!code && settings->classes)
        code = classes_load(&folder.classes, settings->classes, packer, error);
    if (!code)
        code = add_root(&folder);
    if (!code && folder.passed_over)
        packer_note(packer,
                    "passed over %" PRIu64
                    " files that are not images\n  to pack those instead, name them, as in '%s/*.csv'",
                    folder.passed_over, folder.root);
    if (!code && folder.label != NO_LABEL && packer->output.records)
        code = classes_write(&folder.classes, packer, error);
    classes_deinit(&folder.classes);
    buffer_deinit(&folder.image);
    return code;
}
