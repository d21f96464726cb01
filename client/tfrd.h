/* tfrd: shuffled, ready batches from TFRecord files. */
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
    TFRD_BYTES = 12, /* byte strings: uint8 values, which the last level of offsets cuts into strings */
} tfrd_dtype;

/* The most axes that one record's value has, and the most levels of offsets. */
#define TFRD_MAX_AXES 8

#ifdef __cplusplus
}
#endif

#endif
