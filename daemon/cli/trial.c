#include "cli/trial.h"

#include <stdio.h>

#include "cli/progress.h"

int trial_option(tfrd_options *options, int option, char *value, tfrd_error *error)
{
    static const char *const names[] = {"batch_size", "shuffle",  "seed",    "shuffle_buffer", "on_error",
                                        "cache",      "prefetch", "address", "key_file",       "timeout"};
    if (option != 'f')
        return tfrd_options_set(options, names[option == 'b' ? 0 : option], value, error);
    size_t name_size = strcspn(value, "=|(\"");
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(value[name_size] == '=' ? name_size : strcspn(value, " |")), value);
    return tfrd_options_add_feature(options, name, value[name_size] == '=' ? value + name_size + 1 : value, error);
}

int trial_open(tfrd_loader **loader, tfrd_options *options, char *const *sources, int count, tfrd_error *error)
{
    int code = count ? TFRD_OK : error_set(error, TFRD_ERROR_USAGE, "name a source");
    for (int i = 0; !code && i < count; i++)
        code = tfrd_options_set(options, "source", sources[i], error);
    if (code || (code = tfrd_open_begin(loader, options, error)))
        return code;
    struct progress progress;
    progress_init(&progress, "scanning");
    while ((code = tfrd_open_wait(*loader, 100, error)) == TFRD_AGAIN) {
        tfrd_loader_info info;
        tfrd_get_info(*loader, &info);
        progress_update(&progress, info.scanned, info.to_scan);
    }
    progress_clear(&progress);
    for (const char *warning; (warning = tfrd_take_warning(*loader));)
        fprintf(stderr, "tfrd: warning: %s\n", warning);
    return code;
}
