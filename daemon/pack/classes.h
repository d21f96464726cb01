/* The classes of a folder of images, and their labels: as a file lists them, or else in the order in which they come.
 * All zeros is none so far. One thread. */
#pragma once

#include "pack/packer.h"

struct classes {
    const char *path;    /* of the list that was loaded, or NULL; borrowed */
    struct buffer items; /* by label */
};

/* Reads one name a line, whatever the encoding and the line ends. The caller deinitialises it, also on failure. */
int classes_load(struct classes *classes, const char *path, struct packer *packer, tfrd_error *error);
void classes_deinit(struct classes *classes);

/* With a list, the name must be in it. With none, it gets the next label. */
int classes_find(struct classes *classes, const char *name, int64_t *label, tfrd_error *error);

/* Adds OUT.classes.txt to the output, and says which listed classes were never looked for. */
int classes_write(const struct classes *classes, struct packer *packer, tfrd_error *error);
