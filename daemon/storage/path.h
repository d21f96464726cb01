/* Absolute paths, and whether they stay inside a set of roots. Safe on any thread. */
#pragma once

#include <stdbool.h>

/* `folder`/`name`, or `name` if that is absolute, with no "." and no doubled or final slash; for the caller to free.
 * With `fold`, ".." is taken out as text too, so that it cannot be used to probe for folders. */
char *path_join(const char *folder, const char *name, bool fold);

/* `roots` is a NULL-terminated list of real paths. Both block on the disk. */

/* Whether the open file lies inside a root. */
bool path_fd_is_inside(int fd, const char *const *roots);

/* Whether the path resolves inside a root, or would if its missing end existed. A dangling link does not. */
bool path_is_inside(const char *path, const char *const *roots);
