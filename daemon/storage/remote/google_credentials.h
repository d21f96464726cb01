/* Looks for a Google access token where Google's own libraries do: by GOOGLE_APPLICATION_CREDENTIALS or gcloud's file,
 * either of which holds a service account or a user, and at the metadata server. Blocks; safe on any thread. */
#pragma once

#include "storage/remote/credentials.h"

credentials_search google_find_credentials;

/* Reads the JSON that a token server gives. It is not trusted. */
bool google_parse_token(struct bytes json, struct credentials *found);

/* Reads the file of a service account or of a user; TFRD_ERROR_NOT_FOUND if none is named and gcloud has none. The
 * caller wipes `text` with settings_deinit, also on failure. */
int google_read_login(struct bytes settings, struct buffer *text, tfrd_error *error);
