#include "proto/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool environment_is_for_storage(const char *variable)
{
    static const char *const starts[] = {
        "AWS_",
        "GOOGLE_APPLICATION_CREDENTIALS=",
        "CLOUDSDK_CONFIG=",
        "GCE_METADATA_HOST=",
        "NO_GCE_CHECK=",
        "STORAGE_EMULATOR_HOST=",
        "SSL_CERT_FILE=",
        "SSL_CERT_DIR=",
        "CURL_CA_BUNDLE=",
        "http_proxy=",
        "https_proxy=",
        "all_proxy=",
        "no_proxy=",
        "HTTPS_PROXY=",
        "ALL_PROXY=",
        "NO_PROXY=",
        "HOME=",
        "PATH=",
        "TFRD_DISK_CACHE=",
        "TFRD_RETRY_SECONDS=",
        "TFRD_STALL_SECONDS=",
    };
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        if (strncmp(variable, starts[i], strlen(starts[i])) == 0)
            return strchr(variable, '=') != NULL;
    }
    return false;
}

/* Copies them if `variables` is not NULL, and returns their size. */
static size_t copy_variables(char *variables, size_t room)
{
    size_t used = 0;
    for (char **variable = environ; variable && *variable; variable++) {
        size_t size = strlen(*variable) + 1;
        if (!environment_is_for_storage(*variable) || size > room - used)
            continue;
        if (variables)
            memcpy(variables + used, *variable, size);
        used += size;
    }
    return used;
}

char *environment_collect(size_t *size)
{
    size_t room = copy_variables(NULL, ENVIRONMENT_MAX_BYTES);
    char *variables = malloc(room + 1);
    *size = variables ? copy_variables(variables, room) : 0;
    return variables;
}

void environment_free(char *variables, size_t size)
{
    if (variables)
        explicit_bzero(variables, size);
    free(variables);
}
