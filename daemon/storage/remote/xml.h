/* The XML that object stores answer with: pages of a listing, and single fields. It is not trusted.
 * Pure; safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

/* Copies the text of the first element of this name, at any depth; "" if there is none that is printable and fits. */
void xml_find(struct bytes document, const char *name, char *text, size_t room);

/* Reads one page of ListObjectsV2. Appends to `entries` a struct listing_entry for each object and folder whose key
 * starts with `folder_key`, named by the rest of its key; the caller frees those also on failure. `token` gets what
 * asks for the next page, for the caller to free, or NULL after the last. */
bool xml_read_listing(struct bytes page, const char *folder_key, struct buffer *entries, char **token);
