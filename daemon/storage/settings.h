/* On whose behalf, and how, URLs are reached: a list of NAME=value strings, each with its NUL, under the names of
 * proto/environment.h. It comes from the environment of the process that opens, or from a service's configuration, and
 * never from the daemon's own. The last of a repeated name counts. It is secret. Safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

/* Names that only the daemon adds. */
#define SETTING_FOLDER "tfrd.folder"                       /* what relative paths start from */
#define SETTING_DISK_CACHE_FOLDER "tfrd.disk_cache_folder" /* without it there is no disk cache */
#define SETTING_IS_SERVICE "tfrd.is_service"               /* then nothing is looked for that is not given */
#define SETTING_ALLOWED_URL "tfrd.allowed_url"             /* repeated: all that a service may be redirected to */

/* These fail only for want of memory. */
bool settings_add(struct buffer *settings, const char *name, const char *value);

/* Adds the variables that concern storage from a list that is not trusted. */
bool settings_add_variables(struct buffer *settings, struct bytes variables);
bool settings_add_own_environment(struct buffer *settings);

/* Wipes the bytes first. */
void settings_deinit(struct buffer *settings);

/* NULL if it is not set, or empty. */
const char *settings_get(struct bytes settings, const char *name);

/* The next value of a repeated name after `previous`, which starts as NULL; then NULL. */
const char *settings_next(struct bytes settings, const char *name, const char *previous);

/* Whether it is "true", "yes" or "1" in any case; `otherwise` if it is not set. */
bool settings_is_on(struct bytes settings, const char *name, bool otherwise);

/* The file that `name` gives, or else HOME/`in_home`, for the caller to free. NULL if there is neither. */
char *settings_path(struct bytes settings, const char *name, const char *in_home);

static inline struct bytes settings_of(const struct buffer *settings)
{
    return (struct bytes){settings->data, settings->size};
}
