#include "cli/vocabulary.h"

#include <assert.h>
#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/likeness.h"
#include "base/map.h"
#include "base/text.h"
#include "cli/values.h"
#include "proto/quantity.h"

/* For each word: malloc's own, a bucket of the table, and a place in a list that grows by doubling. */
#define WORD_OVERHEAD 48

/* A string, or an integer as 8 bytes that sort as it does. */
struct word {
    struct map_node node;
    uint64_t count;
    size_t size;
    uint8_t data[];
};

struct word_list {
    struct buffer words; /* of struct word *, which it owns */
    uint64_t bytes;
};

struct counting {
    const struct shards *shards;
    const struct schema *schema;
    const struct schema_key *key;
    const struct vocabulary_request *request;

    pthread_mutex_t lock; /* for the rest, during a pass */
    uint64_t low, high;   /* the table holds every value seen whose hash lies here, both ends included */
    struct map table;
    struct word_list counted; /* the table's words */
    struct word_list result;  /* of earlier passes, sorted */
};

static struct word **words_of(const struct word_list *list)
{
    return (struct word **)list->words.data;
}

static size_t word_count(const struct word_list *list)
{
    return list->words.size / sizeof(struct word *);
}

static uint64_t cost_of(const struct word *word)
{
    return sizeof *word + word->size + WORD_OVERHEAD;
}

static bool append_word(struct word_list *list, struct word *word)
{
    if (!buffer_append(&list->words, &word, sizeof(struct word *)))
        return false;
    list->bytes += cost_of(word);
    return true;
}

/* Frees the words from `count` on. */
static void cut_list(struct word_list *list, size_t count)
{
    while (word_count(list) > count) {
        struct word *word = words_of(list)[word_count(list) - 1];
        list->bytes -= cost_of(word);
        list->words.size -= sizeof(struct word *);
        free(word);
    }
}

static void halve_range(struct counting *counting)
{
    assert(counting->low < counting->high);
    counting->high = counting->low + (counting->high - counting->low) / 2;
    struct word **words = words_of(&counting->counted);
    size_t kept = 0;
    for (size_t i = 0; i < word_count(&counting->counted); i++) {
        struct word *word = words[i];
        if (word->node.hash > counting->high) {
            map_remove(&counting->table, &word->node);
            continue;
        }
        words[i] = words[kept];
        words[kept++] = word;
    }
    cut_list(&counting->counted, kept);
}

static int refuse_size(const struct counting *counting, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_LIMIT,
                     "the different values of \"%s\" do not fit in %s\n"
                     "  pass --top N for the commonest, or more --memory; the step hash(n) needs no vocabulary",
                     counting->request->key, quantity_size(counting->request->memory).text);
}

static int count_word(struct counting *counting, struct bytes value, uint64_t hash, tfrd_error *error)
{
    if (hash < counting->low || hash > counting->high)
        return TFRD_OK;
    for (struct map_node *node = map_first(&counting->table, hash); node; node = map_next(node)) {
        struct word *word = container_of(node, struct word, node);
        if (word->size == value.size && memcmp(word->data, value.data, value.size) == 0) {
            word->count++;
            return TFRD_OK;
        }
    }
    struct word *word = malloc(sizeof *word + value.size);
    if (!word)
        return error_memory(error);
    *word = (struct word){.count = 1, .size = value.size};
    memcpy(word->data, value.data, value.size);
    if (!append_word(&counting->counted, word)) {
        free(word);
        return error_memory(error);
    }
    if (!map_insert(&counting->table, &word->node, hash))
        return error_memory(error);
    if (cost_of(word) > counting->request->memory / 2)
        return refuse_size(counting, error);
    while (counting->counted.bytes > counting->request->memory / 2 && counting->low < counting->high)
        halve_range(counting);
    return TFRD_OK;
}

static bool is_the_key(void *context, const struct schema_key *key)
{
    return key == ((struct counting *)context)->key;
}

static int count_run(void *context, const struct schema_key *key, enum example_kind kind, struct bytes run,
                     tfrd_error *error)
{
    (void)key;
    struct counting *counting = context;
    int code = TFRD_OK;
    pthread_mutex_lock(&counting->lock);
    if (kind == EXAMPLE_BYTES)
        code = count_word(counting, run, XXH3_64bits(run.data, run.size), error);
    struct wire wire = wire_of(run);
    for (uint64_t integer; !code && kind == EXAMPLE_INT64 && wire_varint(&wire, &integer);) {
        uint64_t sortable = __builtin_bswap64(integer ^ (UINT64_C(1) << 63));
        struct bytes value = {(const uint8_t *)&sortable, sizeof sortable};
        code = count_word(counting, value, XXH3_64bits(value.data, value.size), error);
    }
    pthread_mutex_unlock(&counting->lock);
    return code;
}

static int64_t integer_of(const struct word *word)
{
    return (int64_t)(__builtin_bswap64(load64(word->data)) ^ (UINT64_C(1) << 63));
}

static int count_shard(void *context, size_t shard, atomic_uint_least64_t *progress, tfrd_error *error)
{
    struct counting *counting = context;
    struct value_visitor visitor = {counting->schema, is_the_key, count_run, counting};
    return values_read(counting->shards, shard, &visitor, progress, error);
}

static int compare_words(const void *left, const void *right)
{
    const struct word *a = *(struct word *const *)left;
    const struct word *b = *(struct word *const *)right;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    int order = memcmp(a->data, b->data, MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

/* Moves the table's words into the result, and keeps the best of them all. */
static int keep_commonest(struct counting *counting, tfrd_error *error)
{
    struct word_list *result = &counting->result;
    struct word_list *counted = &counting->counted;
    map_deinit(&counting->table);
    counting->table = (struct map){0};
    if (!word_count(counted))
        return TFRD_OK;
    if (!buffer_append(&result->words, counted->words.data, counted->words.size))
        return error_memory(error);
    result->bytes += counted->bytes;
    counted->words.size = 0;
    counted->bytes = 0;
    qsort(words_of(result), word_count(result), sizeof(struct word *), compare_words);
    cut_list(result, counting->request->top);
    return result->bytes > counting->request->memory / 2 ? refuse_size(counting, error) : TFRD_OK;
}

/* Each later pass starts with a range as wide as the one that has just fitted. */
static int count_all(struct counting *counting, tfrd_error *error)
{
    counting->high = UINT64_MAX;
    for (;;) {
        int code = shards_each(counting->shards, "counting", count_shard, counting, error);
        if (!code)
            code = keep_commonest(counting, error);
        if (code || counting->high == UINT64_MAX)
            return code;
        uint64_t width = counting->high - counting->low;
        counting->low = counting->high + 1;
        counting->high = counting->low + MIN(width, UINT64_MAX - counting->low);
    }
}

static int print_words(const struct counting *counting, tfrd_error *error)
{
    struct word *const *words = words_of(&counting->result);
    size_t count = word_count(&counting->result);
    bool has_strings = counting->key->kinds == SCHEMA_BYTES;
    for (size_t i = 0; has_strings && i < count; i++) {
        if (!wire_is_utf8((struct bytes){words[i]->data, words[i]->size}))
            return error_set(error, TFRD_ERROR_DATA,
                             "\"%s\" has a value that is not UTF-8, which JSON cannot hold\n"
                             "  the step hash(n) takes any bytes",
                             counting->request->key);
    }
    putchar('[');
    for (size_t i = 0; i < count; i++) {
        json_t *value = has_strings ? json_stringn((const char *)words[i]->data, words[i]->size)
                                    : json_integer(integer_of(words[i]));
        if (!value)
            return error_memory(error);
        fputs(i ? ", " : "", stdout);
        json_dumpf(value, stdout, JSON_ENCODE_ANY);
        json_decref(value);
    }
    puts("]");
    return TFRD_OK;
}

static int find_key(struct counting *counting, tfrd_error *error)
{
    const struct schema *schema = counting->schema;
    const char *typed = counting->request->key;
    struct bytes name = bytes_of(typed);
    const struct schema_key *key = schema_find(schema, name, false);
    if (!key)
        key = schema_find(schema, name, true);
    if (!key && text_ends_with(name, "[]"))
        key = schema_find(schema, (struct bytes){name.data, name.size - 2}, true);
    counting->key = key;
    if (key && (key->kinds & SCHEMA_FLOAT || key->kinds == (SCHEMA_BYTES | SCHEMA_INT64)))
        return error_set(error, TFRD_ERROR_USAGE,
                         "--vocabulary needs a key of strings or of integers, and \"%s\" holds %s\n"
                         "  --stats describes numbers",
                         typed, key->kinds & SCHEMA_FLOAT ? "floats" : "both");
    if (key)
        return TFRD_OK;

    for (size_t i = 0; i < schema->key_count; i++) {
        if (likeness(name, bytes_of(schema->keys[i].name)))
            return error_set(error, TFRD_ERROR_USAGE, "no record has the key \"%s\"\n  did you mean \"%s\"?", typed,
                             schema->keys[i].name);
    }
    return error_set(error, TFRD_ERROR_USAGE, "no record has the key \"%s\"\n  `tfrd inspect` lists the keys", typed);
}

int vocabulary_print(const struct shards *shards, const struct schema *schema, const struct vocabulary_request *request,
                     tfrd_error *error)
{
    struct counting counting = {
        .shards = shards, .schema = schema, .request = request, .lock = PTHREAD_MUTEX_INITIALIZER};
    int code = find_key(&counting, error);
    if (!code)
        code = count_all(&counting, error);
    if (!code)
        code = print_words(&counting, error);
    map_deinit(&counting.table);
    cut_list(&counting.counted, 0);
    cut_list(&counting.result, 0);
    buffer_deinit(&counting.counted.words);
    buffer_deinit(&counting.result.words);
    return code;
}
