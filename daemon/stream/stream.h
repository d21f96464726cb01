/* One trainer's endless run of batches: it keeps the free slots filling, and publishes the batches in order.
 *
 * All its work starts in `pump`, which runs once before the loop waits if anything has changed. Pump asks, in this
 * order, for a promise, slots, a workspace and blocks, and stops at the first that has to wait. So a batch that has
 * been begun lacks nothing. A stream whose slots are full does nothing at all. */
#pragma once

#include "stream/dispatcher.h"
#include "stream/engine.h"
#include "stream/provision.h"
#include "stream/stall.h"

/* None of these may call back into the stream, but for stream_close from `on_admitted`. */
struct stream_listener {
    void (*on_admitted)(struct stream_listener *listener, const tfrd_error *error); /* NULL, or why it is refused */
    void (*on_slab)(struct stream_listener *listener, struct slab *slab);           /* all later batches lie in it */
    void (*on_batches)(struct stream_listener *listener, struct batch *const *batches, size_t count);
    void (*on_warning)(struct stream_listener *listener, const char *text);
    void (*on_failure)(struct stream_listener *listener, const tfrd_error *error); /* it then waits for a new start */
    void (*on_paused)(
        struct stream_listener *listener);             /* likewise, after all batches before the start's pause_epoch */
    void (*on_gone)(struct stream_listener *listener); /* after stream_close, when its last job has returned */

    bool is_distant; /* its slots take a round trip over a network to come back */
    enum slot_return slot_return;
    uint64_t patience_ms; /* for which its open waits for other loaders to close */
};

enum stream_state { STREAM_ADMITTING, STREAM_STOPPED, STREAM_RUNNING, STREAM_CLOSED };

struct stream {
    struct engine *engine;
    struct stream_listener *listener;
    enum stream_state state;
    struct deferred pump;
    struct parts parts;
    const struct plan *plan;     /* the first part's, whose outputs all have */
    struct image_set **images;   /* for each part, or NULL */
    struct fill_source *sources; /* for each part */
    struct reader reader;
    uint64_t prefetch; /* as asked for */

    struct account account;
    struct provision provision;
    struct slots slots;
    uint64_t announced_slab; /* by number */
    struct dispatcher dispatcher;

    struct cursor cursor;   /* of the next batch to make */
    tfrd_error *failure;    /* that stands in for it, once the earlier ones are out */
    struct list batches;    /* not yet published, in order */
    uint64_t entered_epoch; /* the latest that the trainer is known to have begun */
    struct stall_watch watch;
};

/* Takes the parts. On failure it is closed already, and `on_gone` follows. Otherwise
 * `on_admitted` does, and until then the stream can only be closed. */
int stream_open(struct stream *stream, struct engine *engine, struct stream_listener *listener, struct parts *parts,
                const struct options *options, struct budget *budget, tfrd_error *error);
void stream_close(struct stream *stream);

/* Drops what is not yet published, and goes on from the start's cursor, which it fills in. Refuses one whose windows
 * could never fit. A check leaves it stopped, takes no promise, and never waits. */
int stream_start(struct stream *stream, struct reader_start *start, tfrd_error *error);

/* Fails if the client does not hold that slot. Slots of an earlier slab are simply forgotten. */
bool stream_release(struct stream *stream, uint64_t slab_number, uint64_t slot);

/* Where the trainer says that it is. */
void stream_note_position(struct stream *stream, uint64_t epoch, uint64_t position);

enum stream_life {
    STREAM_OWES_NOTHING,
    STREAM_WORKS,  /* `progress` grows as long as there is hope */
    STREAM_STALLS, /* on the file that `stall` names */
};

/* Call it BEATS_A_SECOND times a second for as long as an answer or a batch is owed, for which the client may wait. */
enum stream_life stream_beat(struct stream *stream, uint64_t *progress, tfrd_error *stall);

/* Writes what it waits for, or "" if it owes nothing. */
void stream_describe_wait(const struct stream *stream, char *text, size_t size);
