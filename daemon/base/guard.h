/* Turns the SIGBUS of a mapped file that was cut, or whose disk failed, into a return value. Safe on any thread. */
#pragma once

/* Calls `body(context)`. Returns NULL if it finished, else the address that could not be read.
 *
 * A fault leaves `body` in the middle of a read. So wherever it reads a mapping it holds no lock, is inside no
 * library but memcpy and its like, and has stored what it allocated where its caller can free it. */
const void *guard_call(void (*body)(void *context), void *context);
