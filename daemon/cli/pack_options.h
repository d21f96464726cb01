/* Reads the command line of `tfrd pack`. */
#pragma once

#include "pack/settings.h"

/* `fields` has room for `argc` of them. The settings borrow it and `argv`, which is cut up in place. */
int pack_options_read(struct pack_settings *settings, struct field *fields, int argc, char **argv, tfrd_error *error);
