/* lookup: each string's or integer's place in a list, by a hash table with open addressing that is at most half full.
 */
#include <inttypes.h>
#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/random.h"
#include "feature/step/number.h"

#define MAX_WORDS (1 << 24)
#define WORD_SHOWN 60 /* bytes, in a message */
#define NS_A_VALUE 15

struct entry {
    uint64_t code;  /* the integer itself, or the string's hash */
    uint32_t place; /* in the list, plus one; 0 for an empty entry */
    uint32_t start; /* of the string, in `letters`, after its size */
};

struct vocabulary {
    struct entry *entries;
    uint64_t mask;
    uint8_t *letters; /* each string after its size, a uint32_t */
    bool has_missing;
    int64_t missing;
};

/* The entry of this value, or the empty one where it would go. */
static inline struct entry *find_integer(const struct vocabulary *vocabulary, uint64_t integer)
{
    for (uint64_t at = random_mix(integer);; at++) {
        struct entry *entry = &vocabulary->entries[at & vocabulary->mask];
        if (!entry->place || entry->code == integer)
            return entry;
    }
}

static inline struct entry *find_string(const struct vocabulary *vocabulary, struct bytes string, uint64_t hash)
{
    for (uint64_t at = hash;; at++) {
        struct entry *entry = &vocabulary->entries[at & vocabulary->mask];
        const uint8_t *word = vocabulary->letters + entry->start;
        if (!entry->place || (entry->code == hash && load32(word) == string.size &&
                              memcmp(word + sizeof(uint32_t), string.data, string.size) == 0))
            return entry;
    }
}

struct shown_word {
    char text[4 * WORD_SHOWN + 8];
};

/* In quotes, and with escapes for all but printable ASCII. */
static struct shown_word show_string(struct bytes string)
{
    struct shown_word shown = {"\""};
    char *out = shown.text + 1;
    for (size_t i = 0; i < MIN(string.size, WORD_SHOWN); i++) {
        uint8_t c = string.data[i];
        bool is_plain = c >= ' ' && c < 0x7f && c != '"' && c != '\\';
        out += snprintf(out, 5, is_plain ? "%c" : "\\x%02x", c);
    }
    snprintf(out, 5, "%s\"", string.size > WORD_SHOWN ? "..." : "");
    return shown;
}

static struct shown_word show_integer(int64_t integer)
{
    struct shown_word shown;
    snprintf(shown.text, sizeof shown.text, "%" PRId64, integer);
    return shown;
}

static int refuse_unknown(const struct value *value, uint64_t i, struct row_context *row)
{
    struct shown_word shown = value->dtype == TFRD_BYTES
                                  ? show_string(((const struct bytes *)value->data)[i])
                                  : show_integer((int64_t)load64(value->data + i * sizeof(int64_t)));
    return row_fail(row, "%s is not in the list\n  add it, or give missing=v", shown.text);
}

static int run_lookup(const struct op *op, struct value *value, struct row_context *row)
{
    const struct vocabulary *vocabulary = op->settings;
    uint64_t count = value_count(value);
    int64_t *out = (int64_t *)row_place(row, op->is_final, count, TFRD_INT64);
    if (!out)
        return TFRD_ERROR_LIMIT;
    for (uint64_t i = 0; i < count; i++) {
        const struct entry *entry;
        if (value->dtype == TFRD_BYTES) {
            struct bytes string = ((const struct bytes *)value->data)[i];
            entry = find_string(vocabulary, string, XXH3_64bits(string.data, string.size));
        } else {
            entry = find_integer(vocabulary, load64(value->data + i * sizeof(int64_t)));
        }
        if (unlikely(!entry->place && !vocabulary->has_missing))
            return refuse_unknown(value, i, row);
        out[i] = entry->place ? (int64_t)entry->place - 1 : vocabulary->missing;
    }
    value->dtype = TFRD_INT64;
    value->data = (const uint8_t *)out;
    return TFRD_OK;
}

/* A UsageError that points at one item of the list. */
static int point_at(struct compiler *compiler, const struct list_item *item)
{
    expression_point(compiler->expression->text, item->at, compiler->error);
    return TFRD_ERROR_USAGE;
}

static int check_item(struct compiler *compiler, const struct list_item *item)
{
    bool wants_strings = compiler->form->dtype == TFRD_BYTES;
    if (item->kind == (wants_strings ? ITEM_STRING : ITEM_INTEGER))
        return TFRD_OK;
    if (wants_strings)
        error_write(compiler->error, TFRD_ERROR_USAGE,
                    "the values are byte strings, but the list holds a number\n  put it in double quotes");
    else
        error_write(compiler->error, TFRD_ERROR_USAGE, "the values are integers, but the list holds %s",
                    item->kind == ITEM_STRING ? "a string\n  leave its quotes out"
                                              : "a number that is no int64\n  write it with digits alone");
    return point_at(compiler, item);
}

static int add_item(struct compiler *compiler, struct vocabulary *vocabulary, const struct list_item *item,
                    size_t place, size_t *letter_count)
{
    bool is_string = item->kind == ITEM_STRING;
    uint64_t code = is_string ? XXH3_64bits(item->text.data, item->text.size) : (uint64_t)item->integer;
    struct entry *entry = is_string ? find_string(vocabulary, item->text, code) : find_integer(vocabulary, code);
    if (entry->place) {
        struct shown_word shown = is_string ? show_string(item->text) : show_integer(item->integer);
        error_write(compiler->error, TFRD_ERROR_USAGE,
                    "%s is in the list twice, at %" PRIu32 " and at %zu\n  keep one of the two", shown.text,
                    entry->place - 1, place);
        return point_at(compiler, item);
    }
    *entry = (struct entry){code, (uint32_t)place + 1, (uint32_t)*letter_count};
    if (is_string) {
        store32(vocabulary->letters + *letter_count, (uint32_t)item->text.size);
        memcpy(vocabulary->letters + *letter_count + sizeof(uint32_t), item->text.data, item->text.size);
        *letter_count += sizeof(uint32_t) + item->text.size;
    }
    return TFRD_OK;
}

static int build_vocabulary(struct compiler *compiler, struct vocabulary *vocabulary, const struct argument *list)
{
    uint64_t letter_room = 0;
    for (size_t i = 0; i < list->list_size; i++) {
        int code = check_item(compiler, &list->items[i]);
        if (code)
            return code;
        if (list->items[i].kind == ITEM_STRING)
            letter_room += sizeof(uint32_t) + list->items[i].text.size;
    }
    if (list->list_size > MAX_WORDS || letter_room > UINT32_MAX)
        return compile_fail(compiler, "the list is too long\n  use hash(n)");
    size_t size = 2;
    while (size < 2 * list->list_size)
        size *= 2;
    vocabulary->mask = size - 1;
    vocabulary->entries = compile_allocate(compiler, size * sizeof *vocabulary->entries);
    vocabulary->letters = compile_allocate(compiler, letter_room);
    if (!vocabulary->entries || !vocabulary->letters)
        return TFRD_ERROR_LIMIT;
    int code = TFRD_OK;
    for (size_t i = 0, letter_count = 0; !code && i < list->list_size; i++)
        code = add_item(compiler, vocabulary, &list->items[i], i, &letter_count);
    return code;
}

/* Of a key's integers, the scan knows the least and the greatest. */
static int check_known_values(struct compiler *compiler, const struct vocabulary *vocabulary)
{
    const struct form_facts *facts = &compiler->form->facts;
    if (vocabulary->has_missing || !range_is_known(facts->ints) || facts->certainty != FACTS_EXACT)
        return TFRD_OK;
    int64_t ends[] = {facts->ints.min, facts->ints.max};
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
        if (!find_integer(vocabulary, (uint64_t)ends[i])->place)
            return compile_misfit(compiler,
                                  "some record has %" PRId64 ", which is not in the list\n"
                                  "  add it, or give missing=v",
                                  ends[i]);
    }
    return TFRD_OK;
}

static int compile_lookup(struct compiler *compiler)
{
    struct form *form = compiler->form;
    const struct argument *list = compiler->arguments[0];
    if (list->kind != ARGUMENT_LIST || list->list_size == 0)
        return compile_fail(compiler, "lookup needs a list that is not empty\n  write lookup([\"cat\", \"dog\"]); "
                                      "`tfrd inspect --vocabulary KEY` prints one");
    if (dtype_is_float(form->dtype))
        return compile_fail(compiler, "lookup needs strings or integers, but gets %s\n  put cast(int64) before it",
                            dtype_name(form->dtype));
    struct vocabulary vocabulary = {.has_missing = compile_has(compiler, 1)};
    int code =
        vocabulary.has_missing ? compile_integer(compiler, 1, INT64_MIN, INT64_MAX, &vocabulary.missing) : TFRD_OK;
    if (!code)
        code = build_vocabulary(compiler, &vocabulary, list);
    if (!code)
        code = check_known_values(compiler, &vocabulary);
    if (!code && form->dtype != TFRD_BYTES)
        code = number_add_cast(compiler, TFRD_INT64);
    if (code)
        return code;
    struct op *op = compile_add_op(compiler, run_lookup, sizeof vocabulary);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = OP_FLAT;
    *(struct vocabulary *)op->settings = vocabulary;
    form->dtype = TFRD_INT64;
    compiler->facts.ints = (struct range){0, (int64_t)list->list_size - 1};
    compiler->facts.certainty = FACTS_LIKELY;
    compiler->column->cost_ns += NS_A_VALUE * (uint64_t)MIN(form_count(form).min, INT32_MAX);
    union element missing = {.integer = vocabulary.missing};
    return compile_add_constant(compiler, &missing, vocabulary.has_missing ? REACH_PERHAPS : REACH_NONE);
}

const struct step_rule lookup_steps[] = {
    {"lookup",
     "lookup([...]) or lookup([...], missing=v)",
     compile_lookup,
     1,
     {"list", "missing"},
     .effect = STEP_MAPS},
    {0},
};
