/* The one checked pass over a shard that makes its index. Blocks for as long as the storage does; safe on any thread.
 */
#pragma once

#include "shard/index.h"

/* Fills an index that is all zeros. The caller frees it, also on failure. */
int scan_shard(struct index *index, const struct index_request *request, tfrd_error *error);

/* Whether the shard still shows all the damage that a saved index tells of. A bad read or a passing fault may have
 * been what the scan saw, so an index alone never loses a record. */
bool scan_confirms_damage(const struct index *index, const struct index_request *request);
