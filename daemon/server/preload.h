/* Scans the configured datasets ahead of their first trainer, and keeps their indexes in memory. */
#pragma once

#include "config/config.h"
#include "dataset/open.h"

/* Fills a list of `struct preload`, after letting go of the ones before. */
void preloads_start(struct list *preloads, struct catalogue *catalogue, const struct config *config);
void preloads_stop(struct list *preloads);

struct preload {
    struct list link;
    char *name;
    struct open_task *task;  /* until it is done */
    struct dataset *dataset; /* then, unless it failed */
};
