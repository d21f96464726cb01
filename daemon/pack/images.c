/* A folder for each class. Classes are numbered in the order of their names' bytes, as torchvision and Keras do, and
 * each file is stored as it is. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "pack/pack.h"
#include "record/content.h"
#include "storage/name.h"

#define MAX_DEPTH 16

struct tour {
    struct packer *packer;
    size_t root_size; /* of the path, with its slash */
    int64_t label;    /* or -1 */
    uint64_t passed_over;
    struct buffer image;
    tfrd_error *error;
};

static bool is_named_as_image(const char *name)
{
    static const char *const endings[] = {".jpg", ".jpeg", ".png",  ".gif",  ".bmp", ".webp",
                                          ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < ARRAY_SIZE(endings); i++) {
        if (strcasecmp(dot, endings[i]) == 0)
            return true;
    }
    return false;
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

bool looks_like_images(const char *folder)
{
    char **names;
    size_t count;
    bool has_images = false, has_shards = false;
    name_list_folder(folder, SIZE_MAX, &names, &count);
    for (size_t i = 0; i < count; i++) {
        struct set_name set;
        if (name_is_sidecar(names[i]))
            continue;
        if (is_named_as_image(names[i]) || (!strchr(names[i], '=') && is_folder(folder, names[i])))
            has_images = true;
        else
            has_shards |= strstr(names[i], ".tfrec") || name_parse_set(names[i], &set);
    }
    name_list_free(names, count);
    return has_images && !has_shards;
}

static int add_file(struct tour *tour, const char *path, uint64_t size)
{
    struct row *row = &tour->packer->row;
    uint8_t start[8];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : io_read_at(fd, start, sizeof start, 0);
    struct bytes image = {start, (size_t)MAX(got, 0)};
    bool is_image = (content_is_jpeg(image) || content_is_png(image)) && size <= tour->packer->limits.record_bytes;
    if (is_image)
        got = buffer_reserve(&tour->image, size) ? io_read(fd, tour->image.data, size) : -1;
    int code = got < 0 ? error_system(tour->error, errno, "cannot read %s", path) : TFRD_OK;
    if (fd >= 0)
        close(fd);
    if (!code && !is_image && is_named_as_image(path) && !tour->packer->settings->skips_damage)
        code = error_data(tour->error, path, -1, -1,
                          "this is neither a JPEG nor a PNG\n  convert or remove it, or pass --skip-damaged");
    tour->passed_over += !is_image;
    if (code || !is_image)
        return code;

    row_begin(row, bytes_of("image"), EXAMPLE_BYTES);
    row_add_string(row, (struct bytes){tour->image.data, (size_t)got});
    if (tour->label >= 0) {
        row_begin(row, bytes_of("label"), EXAMPLE_INT64);
        row_add_integer(row, tour->label);
    }
    row_begin(row, bytes_of("filename"), EXAMPLE_BYTES);
    row_add_string(row, bytes_of(path + tour->root_size));
    packer_progress(tour->packer, size);
    return packer_emit(tour->packer, tour->error);
}

static int add_tree(struct tour *tour, const char *parent, const char *name, int depth)
{
    struct stat status;
    char *path = io_format("%s/%s", parent, name), **names = NULL;
    size_t count = 0;
    if (!path)
        return error_memory(tour->error);
    int number = stat(path, &status) != 0  ? errno
                 : depth > MAX_DEPTH       ? ELOOP
                 : S_ISDIR(status.st_mode) ? name_list_folder(path, SIZE_MAX, &names, &count)
                                           : 0;
    int code = number                    ? error_system(tour->error, number, "cannot read %s", path)
               : S_ISREG(status.st_mode) ? add_file(tour, path, (uint64_t)status.st_size)
                                         : TFRD_OK;
    for (size_t i = 0; !code && i < count; i++)
        code = is_hidden(names[i]) ? TFRD_OK : add_tree(tour, path, names[i], depth + 1);
    name_list_free(names, count);
    free(path);
    return code;
}

static int compare_bytes(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

/* With no folders inside, the images have no label. */
static int add_classes(struct tour *tour, const char *root, char **names, size_t count, struct buffer *classes)
{
    bool has_classes = false;
    for (size_t i = 0; i < count; i++)
        has_classes |= !is_hidden(names[i]) && is_folder(root, names[i]);
    if (has_classes)
        qsort(names, count, sizeof *names, compare_bytes);
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < count; i++) {
        if (is_hidden(names[i]))
            continue;
        if (has_classes && !is_folder(root, names[i])) {
            tour->passed_over++;
            if (is_named_as_image(names[i]))
                code = error_data(tour->error, root, -1, -1,
                                  "%s is in no class\n  move it into a class's folder, or out of this one", names[i]);
            continue;
        }
        tour->label += has_classes;
        code = has_classes && !buffer_printf(classes, "%s\n", names[i]) ? error_memory(tour->error)
                                                                        : add_tree(tour, root, names[i], 0);
    }
    return code;
}

int pack_images(struct packer *packer, tfrd_error *error)
{
    const char *root = packer->settings->inputs[0];
    if (packer->settings->input_count > 1)
        return error_set(error, TFRD_ERROR_USAGE, "give one folder of images, with a folder for each class inside it");
    char **names;
    size_t count;
    struct buffer classes = {0};
    struct tour tour = {packer, strlen(root) + 1, -1, .error = error};
    int number = name_list_folder(root, SIZE_MAX, &names, &count);
    int code =
        number ? error_system(error, number, "cannot list %s", root) : packer_refuse_ranges(packer, "images", error);
    code = code ? code : add_classes(&tour, root, names, count, &classes);
    if (!code && tour.passed_over)
        packer_note(packer, "passed over %" PRIu64 " files that are not images", tour.passed_over);
    if (!code && classes.size &&
        !(code = shard_set_write_classes(&packer->output, (struct bytes){classes.data, classes.size}, error)))
        packer_note(packer, "the labels 0..%" PRId64 " are named in %s.classes.txt, one a line", tour.label,
                    packer->settings->output.path);
    name_list_free(names, count);
    buffer_deinit(&classes);
    buffer_deinit(&tour.image);
    return code;
}
