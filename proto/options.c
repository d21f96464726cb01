#include "proto/options.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "proto/quantity.h"

enum kind { COUNT, FLAG, WORD, BUFFER, SECONDS, TEXT };

struct option {
    const char *name;
    enum kind kind;
    size_t offset;
    const char *initial;
    uint64_t low, high;
    const char *words[4]; /* of a WORD, in order; of a COUNT, the one that stands for `special` */
    uint64_t special;

    /* Set for an option of the daemon's that is later than the first release. It is then sent only when it is not the
     * default, so that older daemons serve the loaders that do not use it. It cannot change after the open. */
    abilities needs;
};

#define AT(field) offsetof(struct options, field)
#define FIRST_SHARED_OPTIONS 11 /* the first rows, which every daemon knows and every client sends */

static const struct option table[] = {
    {"batch_size", COUNT, AT(batch_size), "32", 1, 1 << 24},
    {"shuffle", FLAG, AT(shuffle), "true"},
    {"seed", COUNT, AT(seed), "0", 0, UINT64_MAX},
    {"shuffle_buffer", BUFFER, AT(shuffle_buffer), "1GiB"},
    {"last_batch", WORD, AT(last_batch), "keep", .words = {"keep", "drop", "pad"}},
    {"rank", COUNT, AT(rank), "0", 0, (1 << 24) - 1, {"auto"}, OPTION_AUTO},
    {"world_size", COUNT, AT(world_size), "1", 1, 1 << 24},
    {"nodes", COUNT, AT(nodes), "1", 1, 1 << 16},
    {"on_error", WORD, AT(skip), "raise", .words = {"raise", "skip"}},
    {"cache", FLAG, AT(cache), "true"},
    {"prefetch", COUNT, AT(prefetch), "none", 1, 4096, {"none"}, 0},
    {"trace", FLAG, AT(trace), "false", .needs = ABILITY_BIT(ABILITY_TRACE)},
    {"packing", WORD, AT(packs_whole), "split", .words = {"split", "whole"}, .needs = ABILITY_BIT(ABILITY_CHOICE)},
    {"epoch_size", COUNT, AT(epoch_size), "none", 1, UINT64_C(1) << 60, {"none"}, 0, .needs = ABILITY_BIT(ABILITY_MIX)},
    {"replicas", COUNT, AT(replicas), "1", 1, 1 << 24},
    {"epochs", COUNT, AT(epochs), "1", 1, UINT32_MAX, {"none"}, 0},
    {"timeout", SECONDS, AT(timeout_ms), "60"},
    {"address", TEXT, AT(address), ""},
    {"key_file", TEXT, AT(key_file), ""},
    {"index", TEXT, AT(index), ""},
};

#define OPTION_COUNT (sizeof table / sizeof table[0])

static int set_count(const struct option *option, const char *value, uint64_t *count, tfrd_error *error)
{
    uint64_t number = option->special;
    if (!(option->words[0] && strcasecmp(value, option->words[0]) == 0) &&
        !(quantity_parse_count(value, &number) && number >= option->low && number <= option->high))
        return error_set(error, TFRD_ERROR_USAGE,
                         "%s must be a whole number from %" PRIu64 " to %" PRIu64 "%s%s, not \"%s\"", option->name,
                         option->low, option->high, option->words[0] ? ", or " : "",
                         option->words[0] ? option->words[0] : "", value);
    *count = number;
    return TFRD_OK;
}

static int set_word(const struct option *option, const char *value, uint64_t *word, tfrd_error *error)
{
    static const char *const flags[] = {"false", "true", "0", "1", NULL};
    const char *const *words = option->kind == FLAG ? flags : option->words;
    for (uint64_t i = 0; words[i]; i++) {
        if (strcasecmp(value, words[i]) == 0) {
            *word = option->kind == FLAG ? i % 2 : i;
            return TFRD_OK;
        }
    }
    error_write(error, TFRD_ERROR_USAGE, "%s must be \"%s\" or \"%s\"", option->name, words[0], words[1]);
    if (option->kind == WORD && words[2])
        error_append(error, " or \"%s\"", words[2]);
    error_append(error, ", not \"%s\"", value);
    return TFRD_ERROR_USAGE;
}

static int set_buffer(const char *value, struct shuffle_buffer *buffer, tfrd_error *error)
{
    char number[32];
    uint64_t amount = 0;
    const char *unit = strcasestr(value, "record");
    bool is_records = unit && (strcasecmp(unit, "records") == 0 || strcasecmp(unit, "record") == 0);
    snprintf(number, sizeof number, "%.*s", unit ? (int)(unit - value) : 0, value);
    if ((is_records ? quantity_parse_count(number, &amount) : quantity_parse_size(value, &amount)) && amount) {
        *buffer = (struct shuffle_buffer){amount, is_records};
        return TFRD_OK;
    }
    bool is_bare = quantity_parse_count(value, &amount) && amount;
    return error_set(
        error, TFRD_ERROR_USAGE,
        "shuffle_buffer must be a size above 0 with a unit, not \"%s\"\n  write \"512MiB\", or \"%s records\"", value,
        is_bare ? value : "10000");
}

/* By hand, because strtod follows the program's locale. */
static int set_seconds(const char *value, uint64_t *milliseconds, tfrd_error *error)
{
    uint64_t total = 0;
    const char *at = value;
    for (; *at >= '0' && *at <= '9' && total < UINT64_C(1) << 50; at++)
        total = total * 10 + 1000 * (uint64_t)(*at - '0');
    if (*at == '.') {
        for (uint64_t worth = 100; *++at >= '0' && *at <= '9'; worth /= 10)
            total += worth * (uint64_t)(*at - '0');
    }
    if (strcasecmp(value, "none") == 0 || strcasecmp(value, "inf") == 0)
        total = UINT64_C(1) << 50;
    else if (*at || total == 0)
        return error_set(error, TFRD_ERROR_USAGE, "timeout must be a number of seconds above 0, not \"%s\"", value);
    *milliseconds = total;
    return TFRD_OK;
}

static int refuse_name(const char *name, tfrd_error *error)
{
    error_write(error, TFRD_ERROR_USAGE, "there is no option \"%s\"\n  the options are", name);
    for (size_t i = 0; i < OPTION_COUNT; i++)
        error_append(error, "%s %s", i ? "," : "", table[i].name);
    return TFRD_ERROR_USAGE;
}

static const struct option *find_option(const char *name)
{
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        if (strcmp(table[i].name, name) == 0)
            return &table[i];
    }
    return NULL;
}

bool options_exists(const char *name)
{
    return find_option(name) != NULL;
}

int options_set(struct options *options, const char *name, const char *value, tfrd_error *error)
{
    const struct option *option = find_option(name);
    if (!option)
        return refuse_name(name, error);
    void *field = (char *)options + option->offset;
    switch (option->kind) {
    case COUNT:
        return set_count(option, value, field, error);
    case FLAG:
    case WORD:
        return set_word(option, value, field, error);
    case BUFFER:
        return set_buffer(value, field, error);
    case SECONDS:
        return set_seconds(value, field, error);
    case TEXT:
        break;
    }
    if (strlen(value) >= OPTION_TEXT_SIZE)
        return error_set(error, TFRD_ERROR_USAGE, "%s is longer than %d bytes", name, OPTION_TEXT_SIZE - 1);
    memcpy(field, value, strlen(value) + 1);
    return TFRD_OK;
}

void options_init(struct options *options)
{
    tfrd_error error;
    for (size_t i = 0; i < OPTION_COUNT; i++)
        options_set(options, table[i].name, table[i].initial, &error);
}

int options_check(const struct options *options, tfrd_error *error)
{
    if (options->rank >= options->world_size)
        return error_set(error, TFRD_ERROR_USAGE,
                         "rank must be below world_size, which is %" PRIu64 "\n  give both, or rank=\"auto\"",
                         options->world_size);
    if (options->world_size % options->nodes)
        return error_set(error, TFRD_ERROR_USAGE,
                         "nodes is %" PRIu64 ", which does not divide world_size, %" PRIu64 "\n"
                         "  give every machine the same number of ranks, or leave nodes at 1",
                         options->nodes, options->world_size);
    return TFRD_OK;
}

void shuffle_buffer_format(struct shuffle_buffer buffer, char text[48])
{
    snprintf(text, 48, "%" PRIu64 "%s", buffer.amount, buffer.is_records ? " records" : "B");
}

static void format_option(const struct options *options, const struct option *option, struct option_text *text)
{
    assert(option->kind != TEXT && option->kind != SECONDS);
    const uint64_t *number = (const void *)((const char *)options + option->offset);
    text->name = option->name;
    if (option->kind == BUFFER)
        shuffle_buffer_format(options->shuffle_buffer, text->value);
    else if (option->kind == WORD)
        snprintf(text->value, sizeof text->value, "%s", option->words[*number]);
    else if (option->words[0] && *number == option->special)
        snprintf(text->value, sizeof text->value, "%s", option->words[0]);
    else
        snprintf(text->value, sizeof text->value, "%" PRIu64, *number);
}

static bool is_later_and_set(const struct options *options, const struct option *option)
{
    if (!option->needs)
        return false;
    struct options defaults;
    struct option_text given, usual;
    options_init(&defaults);
    format_option(options, option, &given);
    format_option(&defaults, option, &usual);
    return strcmp(given.value, usual.value) != 0;
}

bool options_next_shared(const struct options *options, size_t *at, struct option_text *text)
{
    while (*at < OPTION_COUNT) {
        size_t row = (*at)++;
        if (row < FIRST_SHARED_OPTIONS || is_later_and_set(options, &table[row])) {
            format_option(options, &table[row], text);
            return true;
        }
    }
    return false;
}

abilities options_needs(const struct options *options)
{
    abilities needs = 0;
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        if (is_later_and_set(options, &table[i]))
            needs |= table[i].needs;
    }
    return needs;
}
