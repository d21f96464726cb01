/* tfrd: shuffled, ready batches from TFRecord files.        cc train.c $(pkg-config --cflags --libs tfrd)
 *
 *     tfrd_error error;
 *     tfrd_loader *loader;
 *     tfrd_options *options = tfrd_options_new();
 *     if (!options || tfrd_options_set(options, "source", "data/train-*", &error) ||
 *         tfrd_options_set(options, "batch_size", "256", &error) ||
 *         tfrd_options_add_feature(options, "label", "label | cast(int32)", &error) ||
 *         tfrd_open(&loader, options, &error))
 *         fail();
 *     tfrd_options_free(options);
 *
 *     int code;
 *     for (tfrd_batch *batch; (code = tfrd_next(loader, &batch, -1, &error)) == TFRD_OK;) {
 *         tfrd_tensor label;
 *         tfrd_batch_tensor(batch, "label", &label, &error);
 *         train(label.data, label.shape[0]);
 *         tfrd_batch_release(batch);
 *     }
 *     if (code != TFRD_END)
 *         fail();
 *     tfrd_close(loader);
 *
 * A loader belongs to one thread at a time. A batch may be read and released on any thread, also after its loader is
 * closed. The library starts no threads, handles no signals and prints nothing. After a failure the caller owns nothing
 * new. In a forked child an inherited loader can only give its information and its state, and be closed. */
#ifndef TFRD_H
#define TFRD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a call returns. The numbers are part of the ABI and of the protocol. */
enum {
    TFRD_OK = 0,
    TFRD_ERROR_USAGE = 1,       /* an option, expression or state is wrong */
    TFRD_ERROR_NOT_FOUND = 2,   /* the source names nothing */
    TFRD_ERROR_DATA = 3,        /* a file is damaged, or changed under the loader */
    TFRD_ERROR_ACCESS = 4,      /* not allowed */
    TFRD_ERROR_LIMIT = 5,       /* a stated limit, or the machine's memory, is too small */
    TFRD_ERROR_UNAVAILABLE = 6, /* the daemon is gone, silent or speaks another protocol */
    TFRD_END = 100,             /* not an error: the epochs asked for are over */
    TFRD_AGAIN = 101,           /* not an error: nothing was ready in time */
};

/* Owned by the caller, with nothing to free. A call writes to it only when it fails. */
typedef struct tfrd_error {
    int code;
    int64_t record;  /* the record's number in `path`, from 0, or -1 */
    int64_t offset;  /* the record's first byte in `path` (once inflated), or -1 */
    char path[4096]; /* the file concerned, or empty */
    char message[4096];
} tfrd_error;

typedef enum tfrd_dtype {
    TFRD_BOOL = 0,
    TFRD_INT8 = 1,
    TFRD_UINT8 = 2,
    TFRD_INT16 = 3,
    TFRD_UINT16 = 4,
    TFRD_INT32 = 5,
    TFRD_UINT32 = 6,
    TFRD_INT64 = 7,
    TFRD_UINT64 = 8,
    TFRD_FLOAT16 = 9,
    TFRD_FLOAT32 = 10,
    TFRD_FLOAT64 = 11,
    TFRD_BYTES = 12,    /* byte strings: uint8 values, which the last level of offsets cuts into strings */
    TFRD_BFLOAT16 = 13, /* the upper 16 bits of a float32 */
} tfrd_dtype;

/* The most axes that one record's value has, and the most levels of offsets. */
#define TFRD_MAX_AXES 8

#define TFRD_API __attribute__((visibility("default")))

typedef struct tfrd_options tfrd_options;
typedef struct tfrd_loader tfrd_loader;
typedef struct tfrd_batch tfrd_batch;

/* One output. The pointers last as long as the batch, or the loader, that filled it. */
typedef struct tfrd_tensor {
    const char *name;
    tfrd_dtype dtype;

    /* The values, in C order, writable and aligned to 64 bytes. With no levels, shape[0] is the batch's rows. */
    void *data;
    size_t size; /* in bytes */
    int axes;
    int64_t shape[TFRD_MAX_AXES + 1];

    /* Variable-length data, in Arrow's layout. Item i of a level is items offsets[level][i] up to offsets[level][i + 1]
     * of the next level, or of the values' first axis. Level 0 has an item for each row. */
    int levels;
    int64_t *offsets[TFRD_MAX_AXES];
    int64_t items[TFRD_MAX_AXES]; /* one less than the level's offsets */
} tfrd_tensor;

typedef struct tfrd_batch_info {
    uint64_t epoch, position; /* of the step that it is part of */
    uint64_t rows;
    uint64_t has_warning; /* the loader had one waiting when it handed the batch over */
    void *data;           /* all the tensors lie in here */
    uint64_t size;
} tfrd_batch_info;

typedef struct tfrd_loader_info {
    uint64_t records;    /* in an epoch, for all ranks together */
    uint64_t steps;      /* in a whole epoch, the same on every rank */
    uint64_t skipped;    /* lost to damage: found by the scan, or since turned into fillers for this rank */
    uint64_t next_epoch; /* that a new pass would start with */
    uint64_t outputs;
    uint64_t batch_size;
    uint64_t rank, world_size, nodes; /* with replicas, each group of them counts as one rank */
    uint64_t scanned, to_scan;        /* bytes, while it opens */
} tfrd_loader_info;

TFRD_API const char *tfrd_version(void);

/* ---- Options ---- */

/* NULL for want of memory. */
TFRD_API tfrd_options *tfrd_options_new(void);
TFRD_API void tfrd_options_free(tfrd_options *options);

/* Sets batch_size, shuffle, seed, shuffle_buffer, epochs, last_batch, rank, world_size, nodes, replicas, on_error,
 * packing, bucket_by, epoch_size, cache, prefetch, trace, index, address, key_file or timeout, from text: "256",
 * "true", "1GiB", "none". Each "source" adds a file, folder, glob, name@N or dataset name. Relative paths count
 * from "folder", which must be absolute, or else from the working directory at the open. Strings are copied. */
TFRD_API int tfrd_options_set(tfrd_options *options, const char *name, const char *value, tfrd_error *error);

/* With none added, a loader gives the configured dataset's features, or else every key as stored.
 * Setting the option "features" to "tfds" adds those that a TFDS folder's features.json describes. */
TFRD_API int tfrd_options_add_feature(tfrd_options *options, const char *name, const char *expression,
                                      tfrd_error *error);

/* Chooses the records of these @index values, each as often as it is listed. They are copied. To choose records in
 * other ways, give tfrd_options_set a "split", and a "where" for each condition. */
TFRD_API int tfrd_options_set_indices(tfrd_options *options, const int64_t *indices, size_t count, tfrd_error *error);

/* Makes the loader a mix, and adds a part to it. Of `part`, the sources, split, where, indices and features are copied,
 * and the rest is ignored. `name` may be NULL. The loader's own split and features serve each part that has none, and
 * its where holds for all. It then has no source of its own. */
TFRD_API int tfrd_options_add_part(tfrd_options *options, const tfrd_options *part, const char *name, double weight,
                                   tfrd_error *error);

/* ---- Opening and closing ---- */

/* Finds or starts a daemon, and waits until it has scanned the source. The options may then be freed. */
TFRD_API int tfrd_open(tfrd_loader **loader, const tfrd_options *options, tfrd_error *error);

/* The same in two parts, for a progress bar or an event loop: call tfrd_open_wait for as long as it returns TFRD_AGAIN.
 * If tfrd_open_begin succeeds, the loader must be closed whatever happens next. */
TFRD_API int tfrd_open_begin(tfrd_loader **loader, const tfrd_options *options, tfrd_error *error);
TFRD_API int tfrd_open_wait(tfrd_loader *loader, int timeout_ms, tfrd_error *error);

/* Takes NULL too. Batches that are still held stay valid. */
TFRD_API void tfrd_close(tfrd_loader *loader);

TFRD_API void tfrd_get_info(const tfrd_loader *loader, tfrd_loader_info *info);

/* Describes output `index` with no data. Sizes that differ from batch to batch are -1. */
TFRD_API int tfrd_get_output(const tfrd_loader *loader, size_t index, tfrd_tensor *tensor, tfrd_error *error);

/* The next warning, valid until this is called again; or NULL. */
TFRD_API const char *tfrd_take_warning(tfrd_loader *loader);

/* ---- Batches ---- */

/* Hands over the next batch, which the caller must release. Waits up to `timeout_ms`, or with -1 for as long as the
 * daemon shows life, reconnecting if it must. Returns TFRD_AGAIN if that time ran out or, unless it is -1, a signal
 * came. Returns TFRD_END once when a pass of `epochs` epochs is over; the next call starts another pass. */
TFRD_API int tfrd_next(tfrd_loader *loader, tfrd_batch **batch, int timeout_ms, tfrd_error *error);

/* tfrd_next and tfrd_batch_get_info in one call, for bindings whose calls are dear. */
TFRD_API int tfrd_next_with_info(tfrd_loader *loader, tfrd_batch **batch, tfrd_batch_info *info, int timeout_ms,
                                 tfrd_error *error);

/* Undoes the last tfrd_next, for a program that could not use its batch: a saved state does not count that batch, and
 * it comes again. The caller must still release it. A second call in a row does nothing. */
TFRD_API void tfrd_put_back(tfrd_loader *loader);

/* Hands over a copy of the next batch, and moves nothing. With `new_pass`, the one that would follow tfrd_new_pass. */
TFRD_API int tfrd_peek(tfrd_loader *loader, int new_pass, tfrd_batch **batch, int timeout_ms, tfrd_error *error);

/* Hands over one batch of the records with these @index values, in their order, and moves nothing. Random steps draw as
 * in `epoch`. `part` is -1 unless the loader mixes, and `epoch` then counts the times through that part. After
 * TFRD_AGAIN, a call with the same arguments goes on waiting. */
TFRD_API int tfrd_get(tfrd_loader *loader, const int64_t *indices, size_t count, uint64_t epoch, int part,
                      tfrd_batch **batch, int timeout_ms, tfrd_error *error);

/* Writes the @index values of an epoch's records in ascending order, from number `first` on. `count` is the room for
 * them, and becomes how many were written: perhaps fewer, and none only at the end. It waits like tfrd_get. */
TFRD_API int tfrd_list_chosen(tfrd_loader *loader, int part, uint64_t first, int64_t *indices, size_t *count,
                              int timeout_ms, tfrd_error *error);

/* A descriptor to poll for reading, which stays the same across reconnections; or -1 with errno set. When it is ready,
 * call tfrd_next with a timeout of 0. The loader closes it. */
TFRD_API int tfrd_fd(tfrd_loader *loader);

TFRD_API void tfrd_batch_get_info(const tfrd_batch *batch, tfrd_batch_info *info);
TFRD_API int tfrd_batch_tensor(const tfrd_batch *batch, const char *name, tfrd_tensor *tensor, tfrd_error *error);
TFRD_API int tfrd_batch_tensor_at(const tfrd_batch *batch, size_t index, tfrd_tensor *tensor, tfrd_error *error);

/* Takes NULL too. Hold as many batches as you like: when most slots are held, later batches are copies. */
TFRD_API void tfrd_batch_release(tfrd_batch *batch);

/* ---- Position ---- */

/* Leaves the pass in hand. The next batch starts the next epoch, unless none of this epoch's has been handed over. */
TFRD_API void tfrd_new_pass(tfrd_loader *loader);

/* Starts a new pass at `epoch`. If that is the epoch of a state just loaded, its position is kept. */
TFRD_API int tfrd_set_epoch(tfrd_loader *loader, uint64_t epoch, tfrd_error *error);

/* For rank="auto": tells what a framework knows, which outranks the launcher's variables. A world_size of 0 leaves it
 * to those. They are read here and at the start of each pass. */
TFRD_API int tfrd_find_rank(tfrd_loader *loader, uint64_t rank, uint64_t world_size, tfrd_error *error);

/* A state is JSON text, the same on every rank. That of any loader but a mix fits this many bytes. */
#define TFRD_STATE_SIZE 512

/* The room for this loader's state as it now stands, with the NUL. */
TFRD_API size_t tfrd_state_size(const tfrd_loader *loader);

TFRD_API int tfrd_save_state(const tfrd_loader *loader, char *state, size_t size, tfrd_error *error);

/* Goes on from a saved state, with its shuffle, seed and buffer, at any batch_size and world_size.
 *
 * If the state was saved with this loader's `epochs`, the pass ends where the saved one would have. If with another, or
 * by version 0.1, the pass has `epochs` epochs, of which the state's is the first. A state from after the last batch of
 * a pass is the start of a whole new one, so check `next_epoch` before going on. */
TFRD_API int tfrd_load_state(tfrd_loader *loader, const char *state, tfrd_error *error);

/* ---- Structs that grow ---- */

/* A later release may add fields to the end of tfrd_tensor, tfrd_batch_info and tfrd_loader_info. So the calls that
 * fill them are macros, which pass the size that the program was built with: the library writes that many bytes, with
 * zeros for fields that it does not know. A binding should call these. The functions without a size fill the fields of
 * version 0.1 only. tfrd_error never grows. */
TFRD_API void tfrd_get_info_sized(const tfrd_loader *loader, tfrd_loader_info *info, size_t size);
TFRD_API int tfrd_get_output_sized(const tfrd_loader *loader, size_t index, tfrd_tensor *tensor, tfrd_error *error,
                                   size_t size);
TFRD_API int tfrd_next_with_info_sized(tfrd_loader *loader, tfrd_batch **batch, tfrd_batch_info *info, int timeout_ms,
                                       tfrd_error *error, size_t size);
TFRD_API void tfrd_batch_get_info_sized(const tfrd_batch *batch, tfrd_batch_info *info, size_t size);
TFRD_API int tfrd_batch_tensor_sized(const tfrd_batch *batch, const char *name, tfrd_tensor *tensor, tfrd_error *error,
                                     size_t size);
TFRD_API int tfrd_batch_tensor_at_sized(const tfrd_batch *batch, size_t index, tfrd_tensor *tensor, tfrd_error *error,
                                        size_t size);

#define tfrd_get_info(...) tfrd_get_info_sized(__VA_ARGS__, sizeof(tfrd_loader_info))
#define tfrd_get_output(...) tfrd_get_output_sized(__VA_ARGS__, sizeof(tfrd_tensor))
#define tfrd_next_with_info(...) tfrd_next_with_info_sized(__VA_ARGS__, sizeof(tfrd_batch_info))
#define tfrd_batch_get_info(...) tfrd_batch_get_info_sized(__VA_ARGS__, sizeof(tfrd_batch_info))
#define tfrd_batch_tensor(...) tfrd_batch_tensor_sized(__VA_ARGS__, sizeof(tfrd_tensor))
#define tfrd_batch_tensor_at(...) tfrd_batch_tensor_at_sized(__VA_ARGS__, sizeof(tfrd_tensor))

#ifdef __cplusplus
}
#endif

#endif
