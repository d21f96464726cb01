/* How a daemon or a command reaches URLs: the settings of storage/settings.h, from the configuration and from whoever
 * opens. Safe on any thread. */
#pragma once

#include "config/config.h"

/* For a caller who owns the daemon, with the variables of its own environment and the folder that it is in. The caller
 * ends `settings` with settings_deinit. These fail only for want of memory. */
bool config_settings_of_caller(const struct config *config, struct bytes variables, const char *folder,
                               struct buffer *settings);

/* For anybody else: the credentials file, and nothing from the caller, the daemon's environment or its home. */
bool config_settings_of_service(const struct config *config, struct buffer *settings);
