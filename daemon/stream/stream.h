/* One trainer's endless run of batches: it keeps the free slots filling, and publishes the batches in order.
 *
 * A stream has a bounded number of jobs out, and the workers take jobs in order, so trainers get fair turns. One whose
 * slots are full does nothing at all. */
#pragma once

#include "stream/batch.h"
#include "stream/engine.h"

/* None of these may call back into the stream. */
struct stream_listener {
    void (*on_slab)(struct stream_listener *listener, struct slab *slab); /* all later batches lie in it */
    void (*on_batches)(struct stream_listener *listener, struct batch *const *batches, size_t count);
    void (*on_failure)(struct stream_listener *listener, const tfrd_error *error); /* it then waits for a new start */
    void (*on_gone)(struct stream_listener *listener); /* after stream_close, when its last job has returned */
    bool is_distant;                                   /* its slots take a round trip over a network to come back */
};

struct stream {
    struct engine *engine;
    struct deferred pump;
    struct account account;
    struct stream_listener *listener;
    struct dataset *dataset;
    struct rows *rows;
    struct plan *plan;
    struct image_set *images;
    struct reader reader;
    uint64_t prefetch; /* as asked for */

    struct slab *slab;
    uint64_t slab_number;
    bool is_slab_announced;
    uint32_t *free_slots; /* a stack, so that the warmest is used first */
    size_t free_count;
    bool *is_lent; /* to the client, by slot */

    enum { STREAM_STOPPED, STREAM_RUNNING, STREAM_CLOSED } state;
    struct cursor cursor; /* of the next batch to make */
    tfrd_error *failure;  /* that stands in for it, once the earlier ones are out */
    struct list batches;  /* not yet published, in order */
    size_t jobs, jobs_ever;
    uint64_t row_ns;        /* as measured */
    uint64_t entered_epoch; /* the latest that the trainer is known to have begun */
};

/* Takes the dataset's reference and the plan. On failure it is closed already, and `on_gone` follows. */
int stream_open(struct stream *stream, struct engine *engine, struct stream_listener *listener, struct dataset *dataset,
                struct plan *plan, const struct options *options, struct budget *budget, tfrd_error *error);
void stream_close(struct stream *stream);

/* Drops what is not yet published, and goes on from `cursor`, whose lanes may be 0 for the usual number. */
int stream_start(struct stream *stream, const struct options *options, struct cursor cursor, tfrd_error *error);

/* Fails if the client does not hold that slot. Slots of an earlier slab are simply forgotten. */
bool stream_release(struct stream *stream, uint64_t slab_number, uint64_t slot);

/* Where the trainer says that it is. */
void stream_note_position(struct stream *stream, uint64_t epoch, uint64_t position);

/* Whether a batch is owed: then the client may be waiting, and `progress` grows as long as work goes on. */
bool stream_is_working(const struct stream *stream, uint64_t *progress);
