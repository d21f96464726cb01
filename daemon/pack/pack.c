#include "pack/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "pack/number.h"
#include "record/frame.h"
#include "shard/sniff.h"

#define SNIFF_BYTES 4096

typedef int format_reader(struct packer *packer, struct inlet *inlet, tfrd_error *error);

static bool is_standard_input(const char *path)
{
    return strcmp(path, "-") == 0;
}

const char *input_after_name(const char *input)
{
    size_t size = strcspn(input, "=");
    return size && input[size] && access(input, F_OK) != 0 &&
                   (!memchr(input, '/', size) || access(input + size + 1, F_OK) == 0)
               ? input + size + 1
               : NULL;
}

int packer_init(struct packer *packer, const struct pack_settings *settings, tfrd_error *error)
{
    *packer = (struct packer){settings, LIMITS_DEFAULT, .can_repeat = true};
    for (size_t i = 0; i < settings->input_count; i++) {
        const char *named = input_after_name(settings->inputs[i]), *path = named ? named : settings->inputs[i];
        struct stat status;
        bool is_file = !is_standard_input(path) && stat(path, &status) == 0 && S_ISREG(status.st_mode);
        packer->total_bytes += is_file ? (uint64_t)status.st_size : 0;
        packer->can_repeat &= is_file;
    }
    return shard_set_init(&packer->output, &settings->output, error);
}

void packer_deinit(struct packer *packer)
{
    for (struct plan_feature *hint = (struct plan_feature *)packer->hints.data; packer->hints.size;
         hint++, packer->hints.size -= sizeof *hint) {
        free((char *)hint->name);
        free((char *)hint->expression);
    }
    if (packer->memory)
        packer->forget(packer->memory);
    buffer_deinit(&packer->hints);
    row_deinit(&packer->row);
    shard_set_deinit(&packer->output);
}

void packer_hint(struct packer *packer, const char *name, const char *format, ...)
{
    char steps[256];
    va_list values;
    va_start(values, format);
    vsnprintf(steps, sizeof steps, format, values);
    va_end(values);
    struct plan_feature hint = {strdup(name), strdup(steps)};
    if (!hint.name || !hint.expression || !buffer_append(&packer->hints, &hint, sizeof hint)) {
        free((char *)hint.name);
        free((char *)hint.expression);
    }
}

void packer_note(struct packer *packer, const char *format, ...)
{
    char text[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    packer->settings->on_note(packer->settings->context, text);
}

void packer_progress(struct packer *packer, uint64_t more)
{
    packer->settings->on_progress(packer->settings->context, packer->done_bytes += more, packer->total_bytes);
}

/* Fixed-length records can start like gzip by chance, so a file that they fill exactly is taken as it is. */
static unsigned input_flags(const struct pack_settings *settings, const char *path, const struct stat *status)
{
    uint64_t size = (uint64_t)status->st_size, margins = settings->header_bytes + settings->footer_bytes;
    if (!settings->record_bytes)
        return INPUT_RECORDS;
    const char *dot = strrchr(path, '.');
    bool fits = S_ISREG(status->st_mode) && size >= margins && (size - margins) % settings->record_bytes == 0;
    return fits && settings->record_bytes > 256 && !(dot && strcmp(dot, ".gz") == 0) ? INPUT_AS_IS : 0;
}

int inlet_open(struct inlet *inlet, struct packer *packer, const char *path, tfrd_error *error)
{
    struct stat status;
    *inlet = (struct inlet){packer, is_standard_input(path) ? "standard input" : path,
                            is_standard_input(path) ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                    : open(path, O_RDONLY | O_CLOEXEC)};
    if (inlet->fd < 0)
        return error_system(error, errno, "cannot read %s", inlet->path);
    int code = fstat(inlet->fd, &status) != 0
                   ? error_system(error, errno, "cannot read %s", inlet->path)
                   : walk_init(&inlet->walk, inlet->fd, UINT64_MAX, inlet->path, &packer->limits,
                               input_flags(packer->settings, path, &status), error);
    if (code)
        close(inlet->fd);
    return code;
}

void inlet_close(struct inlet *inlet)
{
    walk_deinit(&inlet->walk);
    close(inlet->fd);
}

int inlet_peek(struct inlet *inlet, size_t wanted, struct bytes *bytes, tfrd_error *error)
{
    return walk_peek(&inlet->walk, wanted, bytes, error);
}

void inlet_skip(struct inlet *inlet, size_t size)
{
    walk_skip(&inlet->walk, size);
    if (inlet->walk.input.consumed != inlet->reported)
        packer_progress(inlet->packer, inlet->walk.input.consumed - inlet->reported);
    inlet->reported = inlet->walk.input.consumed;
}

static void add_constant(struct row *row, const struct field *field)
{
    struct number number = number_parse(bytes_of(field->range));
    __int128 integer;
    bool is_float = number.form & (FORM_FLOAT | FORM_POINT | FORM_POINT_3);
    row_begin(row, bytes_of(field->name),
              number.form == FORM_INTEGER ? EXAMPLE_INT64
              : is_float                  ? EXAMPLE_FLOAT
                                          : EXAMPLE_BYTES);
    if (number.form == FORM_INTEGER && number_integer(&number, &integer))
        row_add_integer(row, (int64_t)integer);
    else if (is_float)
        row_add_float(row, number_float(&number));
    else
        row_add_string(row, number.text);
}

int packer_emit(struct packer *packer, tfrd_error *error)
{
    struct row *row = &packer->row;
    const struct pack_settings *settings = packer->settings;
    for (const struct field *field = settings->fields; field < settings->fields + settings->field_count; field++) {
        if (field->kind == FIELD_CONSTANT) {
            add_constant(row, field);
        } else if (field->kind == FIELD_INDEX) {
            row_begin(row, bytes_of(field->name), EXAMPLE_INT64);
            row_add_integer(row, (int64_t)packer->index);
        }
        if ((field->kind == FIELD_CONSTANT || field->kind == FIELD_INDEX) && row_repeats_name(row))
            return error_set(error, TFRD_ERROR_USAGE,
                             "the input has a feature named \"%s\" already\n  choose another name", field->name);
    }
    struct bytes payload = {0};
    bool ok = packer->must_repeat || row_serialise(row, &payload);
    row_clear(row);
    if (payload.size > packer->limits.record_bytes)
        return error_set(error, TFRD_ERROR_LIMIT, "record %" PRIu64 " would pass 1 GiB\n  split it into smaller ones",
                         packer->index);
    packer->index++;
    return !ok ? error_memory(error) : packer->must_repeat ? TFRD_OK : shard_set_write(&packer->output, payload, error);
}

static int refuse_input(const struct inlet *inlet, struct bytes start, tfrd_error *error)
{
    const struct lookalike *lookalike = sniff(start, inlet->walk.input.compression != COMPRESSION_NONE);
    bool is_zip = start.size >= 2 && memcmp(start.data, "PK", 2) == 0;
    return error_data(error, inlet->path, -1, -1, "tfrd pack cannot read this: it looks like %s\n  %s",
                      lookalike ? lookalike->what : "binary data",
                      is_zip      ? "unzip an .npz and give its arrays as NAME=FILE.npy; save a spreadsheet as CSV"
                      : lookalike ? lookalike->remedy
                                  : "for records of one length, pass --record-bytes and --field");
}

/* Leaves `reader` NULL for arrays. */
static int recognise(struct inlet *inlet, format_reader **reader, tfrd_error *error)
{
    struct bytes start;
    size_t mark;
    int code = inlet_peek(inlet, SNIFF_BYTES, &start, error);
    start.size = MIN(start.size, SNIFF_BYTES);
    bool is_wide = text_detect(start, &mark) != ENCODING_UTF8;
    *reader = pack_records;
    if (start.size >= FRAME_HEADER && frame_header_is_valid(start.data))
        return TFRD_OK;
    if (code || start.size == 0)
        return code;
    *reader = NULL;
    if (looks_like_array(start))
        return TFRD_OK;
    if (!is_wide && memchr(start.data, '\0', start.size))
        return refuse_input(inlet, start, error);
    while (mark < start.size - 1 && strchr(" \t\r\n", start.data[mark]))
        mark++;
    bool is_json =
        mark < start.size &&
        (start.data[mark] == '{' || (start.data[mark] == '[' && memchr(start.data, '{', MIN(start.size, mark + 16))));
    *reader = is_json ? pack_json_lines : pack_table;
    return TFRD_OK;
}

static int choose_reader(const struct pack_settings *settings, format_reader **reader, tfrd_error *error)
{
    static const struct {
        const char *name;
        format_reader *reader;
    } formats[] = {{"csv", pack_table},     {"tsv", pack_table},        {"jsonl", pack_json_lines},
                   {"binary", pack_binary}, {"tfrecord", pack_records}, {"rows", pack_rows}};
    *reader = settings->record_bytes ? pack_binary : NULL;
    for (size_t i = 0; settings->format && i < ARRAY_SIZE(formats); i++)
        *reader = strcmp(settings->format, formats[i].name) == 0 ? formats[i].reader : *reader;
    if (settings->format && !*reader)
        return error_set(error, TFRD_ERROR_USAGE, "--format must be csv, tsv, jsonl, binary or tfrecord, not \"%s\"",
                         settings->format);
    return TFRD_OK;
}

static int read_files(struct packer *packer, tfrd_error *error)
{
    const struct pack_settings *settings = packer->settings;
    format_reader *chosen, *first = NULL;
    int code = choose_reader(settings, &chosen, error);
    for (size_t i = 0; !code && i < settings->input_count; i++) {
        struct inlet inlet;
        format_reader *reader = chosen;
        if ((code = inlet_open(&inlet, packer, settings->inputs[i], error)))
            break;
        if (!reader && !(code = recognise(&inlet, &reader, error)) && !reader && i == 0) {
            code = pack_arrays(packer, &inlet, error);
            i = settings->input_count;
        } else if (!code && inlet.walk.input.produced + (chosen != NULL)) {
            first = first ? first : reader;
            code =
                reader && reader == first
                    ? reader(packer, &inlet, error)
                    : error_data(error, inlet.path, -1, -1,
                                 "this is of another format than the inputs before it\n  pack each format by itself");
        }
        inlet_close(&inlet);
    }
    return code;
}

static int read_inputs(struct packer *packer, tfrd_error *error)
{
    const char *first = packer->settings->inputs[0];
    struct stat status;
    if (input_after_name(first))
        return pack_arrays(packer, NULL, error);
    if (is_standard_input(first) || (stat(first, &status) == 0 ? !S_ISDIR(status.st_mode) : !strpbrk(first, "@*?[")))
        return read_files(packer, error);
    return looks_like_images(first) ? pack_images(packer, error) : pack_shards(packer, error);
}

int packer_run(struct packer *packer, tfrd_error *error)
{
    int code;
    while (!(code = read_inputs(packer, error)) && packer->must_repeat) {
        packer->must_repeat = false;
        packer->index = packer->done_bytes = 0;
        shard_set_clear(&packer->output);
    }
    const char *format = packer->settings->format;
    if (!code && !packer->output.records && !(format && strcmp(format, "rows") == 0))
        return error_data(error, packer->settings->inputs[0], -1, -1,
                          "the input holds no records, so nothing was written");
    return code ? code : shard_set_commit(&packer->output, error);
}
