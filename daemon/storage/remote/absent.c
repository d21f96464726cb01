/* Stands in for this folder in a build without libcurl. */
#include "storage/remote/remote.h"

int remote_storage(struct storage **storage, const char *url, struct bytes settings, char **path, tfrd_error *error)
{
    (void)settings;
    *storage = NULL;
    *path = NULL;
    return error_set(error, TFRD_ERROR_USAGE,
                     "this tfrd was built without libcurl, so it reads no %.*s:// URLs\n"
                     "  build it with -Dbuckets=enabled, copy the shards here, or mount the store",
                     (int)strcspn(url, ":"), url);
}
