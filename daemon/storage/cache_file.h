/* Small results that are costly to work out, kept in the cache folder. Each is written whole or not at all, and one
 * that is not as it was written is simply not loaded. Blocks on the disk; safe on any thread. */
#pragma once

#include <xxhash.h>

#include "base/buffer.h"
#include "base/bytes.h"

/* $XDG_CACHE_HOME/tfrd or its fallbacks, for the caller to free; NULL if there is none. */
char *cache_default_folder(void);

/* FOLDER/KEY.SUFFIX, for the caller to free; NULL if `folder` is, or for want of memory. */
char *cache_file_path(const char *folder, XXH128_hash_t key, const char *suffix);

/* Fills an empty buffer with at most `limit` bytes, or leaves it empty and returns false. `folder` may be NULL. */
bool cache_file_load(const char *folder, XXH128_hash_t key, const char *suffix, size_t limit, struct buffer *content);

/* Makes the folder if need be. A failure only costs the work again, so it needs no report. */
bool cache_file_save(const char *folder, XXH128_hash_t key, const char *suffix, struct bytes content);
