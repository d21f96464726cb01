/* Paths and URLs as text. Nothing here looks at a disk. Safe on any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether it starts with a scheme and "://". */
bool path_is_url(const char *path);

/* `folder`/`name`, or `name` if that is absolute or a URL; for the caller to free. A path then has no "." and no
 * doubled or final slash. With `fold`, ".." is taken out as text too, so that it cannot be used to probe for folders.
 * A URL only loses a final slash, since any text may be part of an object's name. A relative `folder` counts
 * from the root. */
char *path_join(const char *folder, const char *name, bool fold);

/* The length of a URL's "scheme://host", or 1 for an absolute path. */
size_t path_top_size(const char *path);

/* Leaves the folder that holds it. Returns false, and changes nothing, if it is the top. */
bool path_cut_last_part(char *path);

/* Cuts `folder` down until `path`, which has the same top, lies under it. */
void path_cut_to_folder_of(char *folder, const char *path);

/* Takes out of a URL the user, and of a web URL the query, in place. Says whether it had either. */
bool path_hide_secrets(char *path);

/* Whether the path is one of the NULL-terminated `roots`, or starts with one and a slash. */
bool path_is_under(const char *path, const char *const *roots);
