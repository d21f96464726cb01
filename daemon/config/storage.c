#include "config/storage.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "storage/cache_file.h"
#include "storage/path.h"
#include "storage/settings.h"

/* Comes first, so that TFRD_DISK_CACHE among the variables wins. */
static bool add_disk_cache(const struct config *config, struct buffer *settings)
{
    char size[32];
    snprintf(size, sizeof size, "%" PRIu64 "B", config->disk_cache);
    if (config->disk_cache && !settings_add(settings, "TFRD_DISK_CACHE", size))
        return false;
    if (config->disk_cache_folder)
        return settings_add(settings, SETTING_DISK_CACHE_FOLDER, config->disk_cache_folder);
    char *cache = config->cache_folder ? strdup(config->cache_folder) : cache_default_folder();
    char *folder = cache ? path_join(cache, "objects", false) : NULL;
    bool is_added = !folder || settings_add(settings, SETTING_DISK_CACHE_FOLDER, folder);
    free(folder);
    free(cache);
    return is_added;
}

bool config_settings_of_caller(const struct config *config, struct bytes variables, const char *folder,
                               struct buffer *settings)
{
    return add_disk_cache(config, settings) && settings_add_variables(settings, variables) &&
           settings_add(settings, SETTING_FOLDER, folder);
}

/* A dataset's source may be a pattern, so the folder that it starts in is allowed. */
static bool allow_url(const struct grant *grant, const char *url, struct buffer *settings)
{
    char *folder = strdup(url);
    if (folder)
        path_hide_secrets(folder);
    if (folder && grant->is_dataset)
        path_cut_last_part(folder);
    bool is_added = folder && settings_add(settings, SETTING_ALLOWED_URL, folder);
    free(folder);
    return is_added;
}

bool config_settings_of_service(const struct config *config, struct buffer *settings)
{
    if (!add_disk_cache(config, settings) || !settings_add_variables(settings, settings_of(&config->credentials)) ||
        !settings_add(settings, SETTING_IS_SERVICE, "true"))
        return false;
    for (size_t number = 0; number < config->grant_count; number++) {
        const struct grant *grant = &config->grants[number];
        for (size_t i = 0; i < grant_count(grant->paths, char *); i++) {
            const char *path = grant_items(grant->paths, char *)[i];
            if (path_is_url(path) && !allow_url(grant, path, settings))
                return false;
        }
    }
    return true;
}
