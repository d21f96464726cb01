/* TFRecords, copied record for record: to reshard, compress or decompress. One thread. */
#pragma once

#include "pack/input_file.h"

extern const struct input_format records_format;

/* Copies the shards that the inputs name as a source: folders, globs and name@N sets. */
int records_pack_source(struct packer *packer, tfrd_error *error);
