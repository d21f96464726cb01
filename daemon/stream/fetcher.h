/* Answers one client's requests for records by their @index, one request at a time and apart from its stream.
 *
 * The records are copied out of their blocks in rounds, each of which holds a bounded set of blocks. One job then fills
 * a batch of them. It belongs to the loop. */
#pragma once

#include "memory/block_set.h"
#include "proto/indices.h"
#include "stream/fetch.h"
#include "stream/stall.h"

/* What it points to lasts until fetcher_release. */
struct fetched {
    const struct plan *plan; /* whose outputs say where they lie in this batch */
    const struct extent *extents;
    struct bytes data;
    uint64_t skipped;
};

struct fetcher;

/* `fetched` is NULL on failure. The fetcher keeps the outcome, and the charge for it, until fetcher_release. */
typedef void fetch_callback(void *context, const struct fetched *fetched, const tfrd_error *error);

/* It spends the budget of `owner`, which must outlive it. NULL for want of memory. */
struct fetcher *fetcher_new(struct account *owner, fetch_callback *callback, void *context);

/* It must be idle. Takes NULL too. */
void fetcher_free(struct fetcher *fetcher);

/* For an idle one. Unless this fails, the callback follows in a later turn of the loop. */
int fetcher_start(struct fetcher *fetcher, const struct fetch_request *request, tfrd_error *error);

/* After the callback, or from it. The fetcher is then idle. */
void fetcher_release(struct fetcher *fetcher);

/* Makes the request in hand fail as soon as it can. */
void fetcher_cancel(struct fetcher *fetcher);

/* As stream_beat, while a request is in hand. Says whether it stalls. */
bool fetcher_beat(struct fetcher *fetcher, uint64_t *progress, tfrd_error *stall);

/* Writes what it waits for, and says whether it waits for memory or a file at all. */
bool fetcher_describe_wait(const struct fetcher *fetcher, char *text, size_t size);
