#include "pack/pack.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/json.h"
#include "base/text.h"
#include "pack/arrays.h"
#include "pack/binary.h"
#include "pack/csv.h"
#include "pack/images.h"
#include "pack/json_lines.h"
#include "pack/parts.h"
#include "pack/records.h"
#include "pack/writer_pipe.h"
#include "record/frame.h"
#include "shard/sniff.h"
#include "storage/path.h"

#define SNIFF_BYTES 4096

/* Files of one format, which are read one after another. */
struct file_list {
    struct packer *packer;
    char *const *paths;
    size_t count;
    const struct input_format *given;  /* by the options, or NULL */
    const struct input_format *format; /* of the first file that holds anything */
};

#define PROGRESS_RECORDS 256

static int find_given_format(const struct pack_settings *settings, const struct input_format **format,
                             tfrd_error *error)
{
    static const struct {
        const char *name;
        const struct input_format *format;
    } formats[] = {{"csv", &csv_format},       {"tsv", &csv_format},          {"jsonl", &json_lines_format},
                   {"binary", &binary_format}, {"tfrecord", &records_format}, {"rows", &writer_pipe_format}};
    *format = settings->record_bytes ? &binary_format : NULL;
    if (!settings->format)
        return TFRD_OK;
    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        if (strcmp(settings->format, formats[i].name) == 0) {
            *format = formats[i].format;
            return TFRD_OK;
        }
    }
    return error_set(error, TFRD_ERROR_USAGE, "--format must be csv, tsv, jsonl, binary or tfrecord, not \"%s\"",
                     settings->format);
}

static int refuse_input(const struct input_file *file, struct bytes start, tfrd_error *error)
{
    const struct lookalike *lookalike = sniff(start, file->walk.input.compression != COMPRESSION_NONE);
    const char *remedy =
        "for records of one length, pass --record-bytes and --field; for a table with NUL bytes in it, "
        "--format csv";
    if (text_starts_with(start, "PK"))
        remedy = "unzip an .npz and give its arrays as NAME=FILE.npy; save a spreadsheet as CSV";
    else if (text_starts_with(start, "PAR1") || text_starts_with(start, "ARROW1"))
        remedy = "read it with pyarrow, and give each record batch to tfrd.Writer's write_columns";
    else if (lookalike)
        remedy = lookalike->remedy;
    return error_data(error, file->path, -1, -1, "tfrd pack cannot read this: it looks like %s\n  %s",
                      lookalike ? lookalike->what : "binary data", remedy);
}

/* A table's first cell may be in brackets too, so a list counts only if it starts with an object, or if it fills its
 * line and no option speaks of a table. */
static bool looks_like_json(struct bytes text, const struct table_settings *table)
{
    while (text.size && strchr(" \t\r\n", text.data[0])) /* and the zeros of wide characters */
        text = (struct bytes){text.data + 1, text.size - 1};
    if (text_starts_with(text, "#") || text_starts_with(text, "//") || text_starts_with(text, "```"))
        return memmem(text.data, text.size, "\n{\"", 3) != NULL;
    if (!text_starts_with(text, "["))
        return text_starts_with(text, "{");
    if (memchr(text.data, '{', MIN(text.size, 16)))
        return true;
    if (table->delimiter || table->header != HEADER_INFERRED)
        return false;
    const uint8_t *end = memchr(text.data, '\n', text.size);
    json_t *list = json_loadb((const char *)text.data, end ? (size_t)(end - text.data) : text.size, 0, NULL);
    bool is_list = list != NULL;
    json_decref(list);
    return is_list;
}

/* Leaves `format` NULL if the file is empty. */
static int recognise(struct input_file *file, const struct input_format **format, tfrd_error *error)
{
    struct bytes start;
    int code = input_file_peek(file, SNIFF_BYTES, &start, error);
    start.size = MIN(start.size, SNIFF_BYTES);
    if (start.size >= FRAME_HEADER && frame_header_is_valid(start.data)) {
        *format = &records_format; /* also if inflating failed further on, which that format reports in its place */
        return TFRD_OK;
    }
    if (code || start.size == 0)
        return code;

    size_t mark_size;
    bool is_wide = text_detect(start, &mark_size) != NULL;
    if (arrays_recognise(start))
        *format = &arrays_format;
    else if (!is_wide && memchr(start.data, '\0', start.size))
        return refuse_input(file, start, error);
    else if (looks_like_json((struct bytes){start.data + mark_size, start.size - mark_size},
                             &file->packer->settings->table))
        *format = &json_lines_format;
    else
        *format = &csv_format;
    return TFRD_OK;
}

static int read_file(struct file_list *list, struct input_file *file, bool is_first, tfrd_error *error)
{
    const struct input_format *format = list->given;
    int code = format ? TFRD_OK : recognise(file, &format, error);
    if (code || !format)
        return code;
    if ((list->format && format != list->format) || (format == &arrays_format && !is_first))
        return error_data(error, file->path, -1, -1,
                          "this is of another format than the inputs before it\n  pack each format by itself");
    if (format == &arrays_format && list->paths != list->packer->settings->inputs)
        return error_data(error, file->path, -1, -1,
                          "arrays are read side by side, and not as parts\n  name each, as NAME=FILE");
    list->format = format;
    return format->read(file, error);
}

static int read_each_file(struct file_list *list, tfrd_error *error)
{
    for (size_t i = 0; i < list->count && list->format != &arrays_format; i++) {
        struct input_file file;
        int code = input_file_open(&file, list->packer, list->paths[i], error);
        if (code)
            return code;
        code = read_file(list, &file, i == 0, error);
        input_file_close(&file);
        if (code)
            return code;
    }
    return TFRD_OK;
}

static void measure_files(struct packer *packer, char *const *inputs, size_t count)
{
    packer->can_repeat = true;
    for (size_t i = 0; i < count; i++) {
        const char *path = arrays_path_of(inputs[i]);
        struct stat status;
        if (!input_is_standard(path) && stat(path, &status) == 0 && S_ISREG(status.st_mode))
            packer->total_bytes += (uint64_t)status.st_size;
        else if (!path_is_url(path))
            packer->can_repeat = false;
    }
}

static int read_files(struct packer *packer, char *const *paths, size_t count, tfrd_error *error)
{
    struct file_list list = {.packer = packer, .paths = paths, .count = count};
    measure_files(packer, paths, count);
    int code = find_given_format(packer->settings, &list.given, error);
    if (!code)
        code = read_each_file(&list, error);
    while (!code && packer->must_repeat) {
        packer_restart(packer);
        code = read_each_file(&list, error);
    }
    for (size_t i = 0; !code && i < count; i++) {
        if (parts_note_partition(packer, paths[i], list.format == &records_format))
            break;
    }
    if (packer->learnt && list.format) {
        if (!code)
            code = list.format->finish(packer, error);
        list.format->forget(packer->learnt);
        packer->learnt = NULL;
    }
    return code;
}

static bool names_one_file(const char *input)
{
    struct stat status;
    if (input_is_standard(input))
        return true;
    if (stat(input, &status) == 0)
        return !S_ISDIR(status.st_mode);
    return !strpbrk(input, "@*?[");
}

static bool are_tables(const struct source *source)
{
    for (size_t i = 0; i < source->count; i++) {
        if (!parts_is_table(source->files[i].path))
            return false;
    }
    return true;
}

static int read_found_files(struct packer *packer, const struct source *source, tfrd_error *error)
{
    char **paths = calloc(source->count + 1, sizeof *paths);
    if (!paths)
        return error_memory(error);
    for (size_t i = 0; i < source->count; i++)
        paths[i] = source->files[i].path;
    int code = read_files(packer, paths, source->count, error);
    free(paths);
    return code;
}

/* URLs that each name one file may be of any format. A folder or a pattern stands for a table's parts, or shards. */
static int read_urls(struct packer *packer, tfrd_error *error)
{
    const struct pack_settings *settings = packer->settings;
    struct source source;
    int code = input_find(packer, settings->inputs, settings->input_count, &source, error);
    if (code)
        return code;
    bool are_files = source.count == settings->input_count;
    bool are_parts = !are_files && are_tables(&source);
    for (size_t i = 0; (are_files || are_parts) && i < source.count; i++)
        packer->total_bytes += source.files[i].identity.size;
    if (are_files)
        code = read_files(packer, settings->inputs, settings->input_count, error);
    else if (are_parts)
        code = read_found_files(packer, &source, error);
    else
        code = records_pack_source(packer, error);
    source_deinit(&source);
    return code;
}

static int copy_record(void *context, struct bytes payload, tfrd_error *error)
{
    struct packer *packer = context;
    const struct pack_settings *settings = packer->settings;
    if (settings->on_progress && packer->output.records % PROGRESS_RECORDS == 0)
        settings->on_progress(settings->context, packer->output.records, settings->chosen->rows->count);
    return shard_set_write(&packer->output, payload, error);
}

static int copy_chosen(struct packer *packer, tfrd_error *error)
{
    const struct chosen_source *chosen = packer->settings->chosen;
    if (packer->settings->field_count)
        return error_set(error, TFRD_ERROR_USAGE,
                         "chosen records are copied as they are\n  leave --field, --type and --const out");
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < chosen->dataset->shard_count; i++)
        code = chosen_source_read(chosen, i, copy_record, packer, error);
    return code;
}

static int read_inputs(struct packer *packer, tfrd_error *error)
{
    const struct pack_settings *settings = packer->settings;
    const char *first = settings->inputs[0];
    if (settings->chosen)
        return copy_chosen(packer, error);
    if (images_recognise(first))
        return images_pack(packer, error);
    if (settings->classes)
        return error_set(error, TFRD_ERROR_USAGE, "--classes needs a folder of images, and %s is none", first);
    if (arrays_path_of(first) != first) {
        measure_files(packer, settings->inputs, settings->input_count);
        return arrays_pack(packer, error);
    }
    if (path_is_url(first))
        return read_urls(packer, error);
    if (names_one_file(first))
        return read_files(packer, settings->inputs, settings->input_count, error);

    struct parts parts;
    int code = parts_find(&parts, packer, error);
    if (!code && parts.count)
        code = read_files(packer, parts.paths, parts.count, error);
    else if (!code)
        code = records_pack_source(packer, error);
    parts_deinit(&parts);
    return code;
}

int pack_run(struct packer *packer, tfrd_error *error)
{
    int code = read_inputs(packer, error);
    if (code)
        return code;
    if (!packer->output.records && !pack_serves_writer(packer->settings))
        return error_data(error, packer->settings->inputs[0], -1, -1,
                          "the input holds no records, so nothing was written");
    return shard_set_commit(&packer->output, error);
}
