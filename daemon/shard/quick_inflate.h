/* Inflates gzip members or zlib streams from their start with ISA-L, and stops between deflate blocks so that a scan
 * can note restart points. It takes only streams that are whole and ordinary. At anything else it gives up, and the
 * scan starts again with zlib, which says exactly what is lost. Pure; one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <zlib.h>

#define QUICK_HISTORY 32768
#define QUICK_INPUT 4096 /* that a step needs, unless the file ends sooner */
#define QUICK_LOOKBACK 8 /* bytes before next_in that a step may give back */

enum quick_result {
    QUICK_MORE,
    QUICK_AT_POINT, /* a deflate block starts at next_in, less quick_inflate_bits */
    QUICK_ENDED,    /* the input ended where a stream did */
    QUICK_GAVE_UP,
};

struct quick_inflater;

/* NULL for want of memory, or if this version of ISA-L cannot be stopped between blocks.
 * The caller frees it with free. */
struct quick_inflater *quick_inflater_new(bool is_gzip);

/* Moves only next_in, avail_in, next_out and avail_out of `io`. There is room for output. */
enum quick_result quick_inflate(struct quick_inflater *inflater, z_stream *io);

/* At a point: how many bits of the byte before belong to the block, and what the block may refer to. */
unsigned quick_inflate_bits(const struct quick_inflater *inflater);
unsigned quick_inflate_history(const struct quick_inflater *inflater, uint8_t history[QUICK_HISTORY]);
