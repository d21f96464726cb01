/* Scans the configured datasets ahead of their first trainer, and keeps their indexes in memory. */
#pragma once

#include "server/server.h"

/* Lets go of the ones before. */
void preloads_start(struct server *server);
void preloads_stop(struct list *preloads);

struct preload {
    struct list link;
    char *name;
    struct open_task *opening; /* until it is done */
    struct dataset *dataset;   /* then, unless it failed */
};
