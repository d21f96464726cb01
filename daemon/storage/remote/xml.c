#include "storage/remote/xml.h"

#include <expat.h>
#include <limits.h>
#include <stdlib.h>

#include "base/macro.h"
#include "storage/file.h"
#include "storage/remote/reply.h"
#include "storage/remote/url.h"

#define MAX_TEXT (64 * KiB)
#define MAX_DEPTH 32

/* Hands each element to `on_element` as it ends, with the text since the last tag. The root has depth 0. */
struct walker {
    bool (*on_element)(struct walker *walker, const char *name, unsigned depth, char *text);
    XML_Parser parser;
    unsigned depth;
    struct buffer text;
    bool has_failed;
};

static void fail(struct walker *walker)
{
    walker->has_failed = true;
    XML_StopParser(walker->parser, XML_FALSE);
}

static void on_start(void *context, const XML_Char *name, const XML_Char **attributes)
{
    (void)name;
    (void)attributes;
    struct walker *walker = context;
    walker->text.size = 0;
    if (++walker->depth > MAX_DEPTH)
        fail(walker);
}

static void on_text(void *context, const XML_Char *text, int size)
{
    struct walker *walker = context;
    if (walker->text.size + (size_t)size > MAX_TEXT || !buffer_append(&walker->text, text, (size_t)size))
        fail(walker);
}

static void on_end(void *context, const XML_Char *name)
{
    struct walker *walker = context;
    if (walker->has_failed)
        return;
    walker->depth--;
    if (!buffer_append(&walker->text, "", 1) ||
        !walker->on_element(walker, name, walker->depth, (char *)walker->text.data))
        fail(walker);
    walker->text.size = 0;
}

/* No store sends one, and it could declare entities that expand without end. */
static void on_doctype(void *context, const XML_Char *name, const XML_Char *system, const XML_Char *public, int subset)
{
    (void)name;
    (void)system;
    (void)public;
    (void)subset;
    fail(context);
}

static bool walk(struct walker *walker, struct bytes document)
{
    walker->parser = document.size && document.size <= INT_MAX ? XML_ParserCreate("UTF-8") : NULL;
    if (!walker->parser)
        return false;
    XML_SetUserData(walker->parser, walker);
    XML_SetElementHandler(walker->parser, on_start, on_end);
    XML_SetCharacterDataHandler(walker->parser, on_text);
    XML_SetStartDoctypeDeclHandler(walker->parser, on_doctype);
    enum XML_Status status = XML_Parse(walker->parser, (const char *)document.data, (int)document.size, XML_TRUE);
    XML_ParserFree(walker->parser);
    buffer_deinit(&walker->text);
    return status == XML_STATUS_OK && !walker->has_failed;
}

struct search {
    struct walker walker;
    const char *name;
    char *text;
    size_t room;
};

static bool on_searched(struct walker *walker, const char *name, unsigned depth, char *text)
{
    (void)depth;
    struct search *search = container_of(walker, struct search, walker);
    if (strcmp(name, search->name) != 0)
        return true;
    reply_copy_text(search->text, search->room, bytes_of(text));
    return false;
}

void xml_find(struct bytes document, const char *name, char *text, size_t room)
{
    struct search search = {{on_searched}, name, text, room};
    text[0] = '\0';
    walk(&search.walker, document);
}

struct page {
    struct walker walker;
    struct buffer *entries; /* with whole keys for names, until the page ends */
    char *token;
    bool is_listing, is_truncated, is_encoded;

    /* Of the object or folder that is being read. */
    char *key;
    uint64_t size;
    char etag[VERSION_SIZE], generation[VERSION_SIZE];
};

static bool replace_text(char **field, const char *text)
{
    free(*field);
    *field = strdup(text);
    return *field != NULL;
}

static bool add_entry(struct page *page, bool is_folder)
{
    if (!page->key || (!is_folder && page->size == REPLY_UNKNOWN))
        return false;
    struct listing_entry entry = {.name = page->key, .is_folder = is_folder};
    if (!is_folder) {
        entry.size = page->size;
        entry.version = strdup(page->etag[0] ? page->etag : page->generation);
    }
    if ((!is_folder && !entry.version) || !buffer_append(page->entries, &entry, sizeof entry)) {
        free(entry.version);
        return false;
    }
    page->key = NULL;
    page->size = REPLY_UNKNOWN;
    page->etag[0] = page->generation[0] = '\0';
    return true;
}

static bool on_entry_field(struct page *page, const char *name, const char *text)
{
    if (strcmp(name, "Key") == 0 || strcmp(name, "Prefix") == 0)
        return replace_text(&page->key, text);
    if (strcmp(name, "Size") == 0)
        return reply_parse_number(bytes_of(text), &page->size);
    if (strcmp(name, "ETag") == 0)
        version_make(page->etag, VERSION_ETAG, bytes_of(text));
    else if (strcmp(name, "Generation") == 0)
        version_make(page->generation, VERSION_GENERATION, bytes_of(text));
    return true;
}

static bool on_listed(struct walker *walker, const char *name, unsigned depth, char *text)
{
    struct page *page = container_of(walker, struct page, walker);
    if (depth == 0)
        page->is_listing = strcmp(name, "ListBucketResult") == 0;
    if (depth != 1)
        return depth != 2 || on_entry_field(page, name, text);
    if (strcmp(name, "Contents") == 0)
        return add_entry(page, false);
    if (strcmp(name, "CommonPrefixes") == 0)
        return add_entry(page, true);
    if (strcmp(name, "NextContinuationToken") == 0 && *text)
        return replace_text(&page->token, text);
    if (strcmp(name, "IsTruncated") == 0)
        page->is_truncated = strcmp(text, "true") == 0;
    else if (strcmp(name, "EncodingType") == 0)
        page->is_encoded = strcmp(text, "url") == 0;
    return true;
}

/* Turns a key into a name, and says whether it is one. An object whose key ends in a slash only marks a folder. */
static bool name_entry(struct listing_entry *entry, const char *folder_key)
{
    size_t skipped = strlen(folder_key);
    if (strncmp(entry->name, folder_key, skipped) != 0)
        return false;
    size_t size = strlen(entry->name) - skipped;
    memmove(entry->name, entry->name + skipped, size + 1);
    bool has_slash = size > 0 && entry->name[size - 1] == '/';
    if (has_slash && entry->is_folder)
        entry->name[size - 1] = '\0';
    return entry->name[0] && entry->name[0] != '/' && has_slash == entry->is_folder;
}

static bool name_entries(struct page *page, size_t first, const char *folder_key)
{
    struct listing_entry *entries = (struct listing_entry *)page->entries->data;
    size_t count = page->entries->size / sizeof *entries;
    for (size_t i = first; page->is_encoded && i < count; i++) {
        if (!url_decode(entries[i].name))
            return false;
    }
    size_t kept = first;
    for (size_t i = first; i < count; i++) {
        if (name_entry(&entries[i], folder_key)) {
            entries[kept++] = entries[i];
        } else {
            free(entries[i].name);
            free(entries[i].version);
        }
    }
    page->entries->size = kept * sizeof *entries;
    return true;
}

bool xml_read_listing(struct bytes document, const char *folder_key, struct buffer *entries, char **token)
{
    struct page page = {.walker = {on_listed}, .entries = entries, .size = REPLY_UNKNOWN};
    size_t first = entries->size / sizeof(struct listing_entry);
    bool is_read = walk(&page.walker, document) && page.is_listing && name_entries(&page, first, folder_key);
    free(page.key);

    /* To stop at a page that is not the last would lose shards in silence. */
    if (page.is_truncated && !page.token)
        is_read = false;
    if (!is_read) {
        free(page.token);
        page.token = NULL;
    }
    *token = page.token;
    return is_read;
}
