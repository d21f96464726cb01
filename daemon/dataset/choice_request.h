/* The options that choose and pack records, as a client has sent them. Safe on any thread. */
#pragma once

#include <stdlib.h>

#include "base/buffer.h"

#define CHOICE_MAX_CONDITIONS 64

/* Its strings are its own. All zeros chooses every record. */
struct choice_request {
    char *split; /* or NULL */
    char *where[CHOICE_MAX_CONDITIONS];
    size_t where_count;
    bool has_indices;
    struct buffer indices; /* as on the wire */
    char *bucket_by;       /* or NULL */
    bool packs_whole;
};

static inline void choice_request_deinit(struct choice_request *request)
{
    free(request->split);
    for (size_t i = 0; i < request->where_count; i++)
        free(request->where[i]);
    buffer_deinit(&request->indices);
    free(request->bucket_by);
    *request = (struct choice_request){0};
}
