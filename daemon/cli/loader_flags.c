#include "cli/loader_flags.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macro.h"
#include "cli/progress.h"

static const struct {
    const char *flag, *option;
} loader_flags[] = {
    {"batch-size", "batch_size"},
    {"split", "split"},
    {"where", "where"},
    {"packing", "packing"},
    {"bucket-by", "bucket_by"},
    {"epoch-size", "epoch_size"},
    {"shuffle", "shuffle"},
    {"seed", "seed"},
    {"shuffle-buffer", "shuffle_buffer"},
    {"on-error", "on_error"},
    {"cache", "cache"},
    {"prefetch", "prefetch"},
    {"address", "address"},
    {"key-file", "key_file"},
    {"timeout", "timeout"},
    {"index", "index"},
    {"last-batch", "last_batch"},
    {"rank", "rank"},
    {"world-size", "world_size"},
    {"nodes", "nodes"},
    {"replicas", "replicas"},
};

/* What getopt returns for a flag that has no letter. */
enum { OWN_FLAG = 256, WEIGHTS_FLAG, INDICES_FLAG, FIRST_LOADER_FLAG };

/* With no NAME=, the output is named after the expression's first word. */
static int add_feature(tfrd_options *options, const char *text, tfrd_error *error)
{
    const char *expression = text;
    size_t name_size = strcspn(text, "=|(\"");
    if (text[name_size] == '=')
        expression += name_size + 1;
    else
        name_size = strcspn(text, " |");
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)name_size, text);
    return tfrd_options_add_feature(options, name, expression, error);
}

/* Says whether `text` is only numbers with commas between. */
static bool parse_indices(const char *text, int64_t *indices, size_t *count)
{
    for (*count = 0;;) {
        char *end;
        errno = 0;
        indices[(*count)++] = strtoll(text, &end, 10);
        if (end == text || errno)
            return false;
        if (*end != ',')
            return *end == '\0';
        text = end + 1;
    }
}

static int set_indices(tfrd_options *options, const char *text, tfrd_error *error)
{
    int64_t *indices = calloc(strlen(text) / 2 + 1, sizeof *indices);
    if (!indices)
        return error_memory(error);
    size_t count;
    int code;
    if (parse_indices(text, indices, &count))
        code = tfrd_options_set_indices(options, indices, count, error);
    else
        code = error_set(error, TFRD_ERROR_USAGE, "--indices takes @index values, as in 7,41,3, not \"%.100s\"", text);
    free(indices);
    return code;
}

static int read_flag(tfrd_options *options, int flag, struct own_flag *own, tfrd_error *error)
{
    if (flag == 'f')
        return add_feature(options, optarg, error);
    if (flag == 'b')
        return tfrd_options_set(options, "batch_size", optarg, error);
    if (flag == INDICES_FLAG)
        return set_indices(options, optarg, error);
    if (flag >= FIRST_LOADER_FLAG)
        return tfrd_options_set(options, loader_flags[flag - FIRST_LOADER_FLAG].option, optarg, error);
    own->value = optarg;
    return TFRD_OK;
}

static int add_part(tfrd_options *options, const char *source, double weight, tfrd_error *error)
{
    tfrd_options *part = tfrd_options_new();
    int code = part ? tfrd_options_set(part, "source", source, error) : error_memory(error);
    if (!code)
        code = tfrd_options_add_part(options, part, NULL, weight, error);
    tfrd_options_free(part);
    return code;
}

static int add_parts(tfrd_options *options, char **sources, int count, const char *weights, tfrd_error *error)
{
    const char *next = weights;
    for (int i = 0; i < count; i++) {
        char *end;
        double weight = strtod(next, &end);
        if (end == next || *end != (i + 1 < count ? ',' : '\0'))
            return error_set(error, TFRD_ERROR_USAGE,
                             "--weights needs a number for each of the %d sources, as in 6,3,1, not \"%s\"\n"
                             "  quote a pattern, so that it stays one source",
                             count, weights);
        if (add_part(options, sources[i], weight, error))
            return error->code;
        next = end + 1;
    }
    return TFRD_OK;
}

int loader_flags_read(tfrd_options *options, const struct command *command, int argc, char **argv, struct own_flag *own,
                      tfrd_error *error)
{
    struct option flags[4 + ARRAY_SIZE(loader_flags) + 1] = {{"feature", required_argument, NULL, 'f'},
                                                             {own->name, required_argument, NULL, OWN_FLAG},
                                                             {"weights", required_argument, NULL, WEIGHTS_FLAG},
                                                             {"indices", required_argument, NULL, INDICES_FLAG}};
    for (int i = 0; i < (int)ARRAY_SIZE(loader_flags); i++)
        flags[4 + i] = (struct option){loader_flags[i].flag, required_argument, NULL, FIRST_LOADER_FLAG + i};
    char letters[] = {'f', ':', 'b', ':', own->letter, ':', '\0'};

    const char *weights = NULL;
    for (int flag; (flag = command_option(command, argc, argv, letters, flags)) != OPTION_END;) {
        if (flag == WEIGHTS_FLAG)
            weights = optarg;
        else if (read_flag(options, flag, own, error))
            return error->code;
    }
    if (optind == argc)
        return error_set(error, TFRD_ERROR_USAGE, "name a source");
    if (weights)
        return add_parts(options, argv + optind, argc - optind, weights, error);
    for (int i = optind; i < argc; i++) {
        if (tfrd_options_set(options, "source", argv[i], error))
            return error->code;
    }
    return TFRD_OK;
}

int loader_open_with_progress(tfrd_loader **loader, const tfrd_options *options, tfrd_error *error)
{
    if (tfrd_open_begin(loader, options, error))
        return error->code;
    struct progress progress;
    progress_init(&progress, "scanning");
    int code = tfrd_open_wait(*loader, 100, error);
    while (code == TFRD_AGAIN) {
        tfrd_loader_info info;
        tfrd_get_info(*loader, &info);
        progress_update(&progress, info.scanned, info.to_scan);
        code = tfrd_open_wait(*loader, 100, error);
    }
    progress_clear(&progress);
    for (const char *warning = tfrd_take_warning(*loader); warning; warning = tfrd_take_warning(*loader))
        fprintf(stderr, "tfrd: warning: %s\n", warning);
    return code;
}
