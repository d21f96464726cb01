#include "dataset/split.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/macro.h"
#include "feature/compile/expression.h"

#define SPACES " \t\r\n"
#define MAX_DIGITS UINT64_C(100000000000000000)
#define EXAMPLES "\n  write it like \"train\", \"train[:90%%]\", \"[1000:2000]\" or \"train+val[-10%%:]\""

struct parser {
    const char *text, *at;
    tfrd_error *error;
};

static int fail(const struct parser *parser, const char *problem)
{
    error_write(parser->error, TFRD_ERROR_USAGE, "split: %s" EXAMPLES, problem);
    expression_point(parser->text, parser->at, parser->error);
    return TFRD_ERROR_USAGE;
}

static bool accept(struct parser *parser, const char *wanted)
{
    parser->at += strspn(parser->at, SPACES);
    if (strncmp(parser->at, wanted, strlen(wanted)) != 0)
        return false;
    parser->at += strlen(wanted);
    return true;
}

static int parse_number(struct parser *parser, struct split_bound *bound)
{
    bool has_point = false;
    bound->scale = 1;
    for (;; parser->at++) {
        char c = *parser->at;
        if (c == '.' && !has_point) {
            has_point = true;
        } else if (isdigit((unsigned char)c)) {
            if (bound->digits >= MAX_DIGITS || bound->scale >= MAX_DIGITS)
                return fail(parser, "this number has too many digits");
            bound->digits = 10 * bound->digits + (uint64_t)(c - '0');
            bound->scale *= has_point ? 10 : 1;
            bound->is_given = true;
        } else if (c != '_' || !bound->is_given) {
            break;
        }
    }
    return !bound->is_given && (has_point || bound->is_from_end) ? fail(parser, "expected a number") : TFRD_OK;
}

/* As in TFDS, a unit on either bound holds for both. */
static int parse_bound(struct parser *parser, struct split_term *term, struct split_bound *bound)
{
    bound->is_from_end = accept(parser, "-");
    int code = parse_number(parser, bound);
    if (code || !bound->is_given)
        return code;
    bound->is_from_end &= bound->digits > 0;
    enum split_unit unit = term->unit;
    if (accept(parser, "%"))
        unit = SPLIT_PERCENT;
    else if (accept(parser, "shard"))
        unit = SPLIT_SHARDS;
    if (term->unit != SPLIT_RECORDS && unit != term->unit)
        return fail(parser, "the two ends of a slice have different units");
    term->unit = unit;
    return TFRD_OK;
}

static int parse_slice(struct parser *parser, struct split_term *term)
{
    int code = parse_bound(parser, term, &term->from);
    if (code)
        return code;
    if (accept(parser, ":")) {
        code = parse_bound(parser, term, &term->to);
    } else if (term->unit == SPLIT_SHARDS) { /* one shard */
        term->to = term->from;
        term->to.digits = term->from.is_from_end ? term->from.digits - 1 : term->from.digits + 1;
    } else {
        code = fail(parser, term->from.is_given ? "expected \":\"" : "expected a number or \":\"");
    }
    if (code)
        return code;
    if (term->unit != SPLIT_PERCENT && (term->from.scale > 1 || term->to.scale > 1))
        return fail(parser, "only a percentage may have a fraction");
    return accept(parser, "]") ? TFRD_OK : fail(parser, "expected \"]\"");
}

static size_t add_name(struct split *split, struct bytes name)
{
    for (size_t i = 0; i < split->name_count; i++) {
        if (split->names[i].size == name.size && memcmp(split->names[i].data, name.data, name.size) == 0)
            return i;
    }
    split->names[split->name_count] = name;
    return split->name_count++;
}

static bool is_name_letter(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '-' || c == '.' || (unsigned char)c >= 0x80;
}

static int parse_term(struct parser *parser, struct split *split)
{
    if (split->term_count == SPLIT_MAX_TERMS)
        return fail(parser, "there are more than 256 terms");
    parser->at += strspn(parser->at, SPACES);
    struct split_term *term = &split->terms[split->term_count++];
    struct bytes name = {(const uint8_t *)parser->at, 0};
    while (*parser->at != '.' && is_name_letter(parser->at[name.size]))
        name.size++;
    if (split->name_count > 0 && split_has_names(split) != (name.size > 0) && (name.size || *parser->at == '['))
        return fail(parser, "either every term has a name, or none has");
    term->name = add_name(split, name);
    term->text = name;
    parser->at += name.size;
    if (!accept(parser, "["))
        return name.size ? TFRD_OK : fail(parser, "expected the name of a split, or a slice in brackets");
    int code = parse_slice(parser, term);
    term->text.size = (size_t)((const uint8_t *)parser->at - name.data);
    return code;
}

int split_parse(struct split *split, const char *text, tfrd_error *error)
{
    struct parser parser = {text, text, error};
    memset(split, 0, sizeof *split);
    do {
        int code = parse_term(&parser, split);
        if (code)
            return code;
    } while (accept(&parser, "+"));
    return *parser.at ? fail(&parser, "expected \"+\" or the end") : TFRD_OK;
}

/* Halves go to the even number, as in TFDS. */
static uint64_t share_of_records(const struct split_bound *percent, uint64_t records)
{
    unsigned __int128 product = (unsigned __int128)percent->digits * records;
    unsigned __int128 divisor = (unsigned __int128)100 * percent->scale;
    uint64_t whole = (uint64_t)(product / divisor);
    unsigned __int128 twice_rest = 2 * (product % divisor);
    return whole + (twice_rest > divisor || (twice_rest == divisor && whole % 2 == 1));
}

/* The shards of one name. */
struct shard_run {
    const uint64_t *first_index;
    size_t count;
};

/* Leaves `index` as it is for a bound that was left out. Fails if the bound lies outside the shards. */
static bool place_bound(const struct split_bound *bound, enum split_unit unit, struct shard_run run, uint64_t *index)
{
    uint64_t start = run.first_index[0], end = run.first_index[run.count];
    uint64_t distance = bound->digits;
    if (!bound->is_given)
        return true;
    if (unit == SPLIT_SHARDS) {
        if (distance > run.count)
            return false;
        *index = run.first_index[bound->is_from_end ? run.count - distance : distance];
        return true;
    }
    if (unit == SPLIT_PERCENT) {
        if (bound->digits > (unsigned __int128)100 * bound->scale)
            return false;
        distance = share_of_records(bound, end - start);
    }
    *index = bound->is_from_end ? end - distance : start + distance;
    return distance <= end - start;
}

static int resolve_term(const struct split_term *term, struct shard_run run, struct index_range *range,
                        tfrd_error *error)
{
    *range = (struct index_range){run.first_index[0], run.first_index[run.count]};
    uint64_t records = range->end - range->start;
    if (!place_bound(&term->from, term->unit, run, &range->start) ||
        !place_bound(&term->to, term->unit, run, &range->end))
        return error_set(error, TFRD_ERROR_USAGE,
                         "split: %.*s is out of range: there are %" PRIu64 " records in %zu shard%s\n"
                         "  keep the slice within them, or within 100%%; an end that is left out takes all the rest",
                         (int)term->text.size, term->text.data, records, run.count, run.count == 1 ? "" : "s");
    if (range->start > range->end)
        return error_set(error, TFRD_ERROR_USAGE,
                         "split: %.*s ends before it starts, so it chooses no record\n  put the lower bound first",
                         (int)term->text.size, term->text.data);
    return TFRD_OK;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct index_range *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

int split_resolve(const struct split *split, const size_t *first_shard, const uint64_t *first_index,
                  struct index_range *ranges, tfrd_error *error)
{
    for (size_t i = 0; i < split->term_count; i++) {
        const struct split_term *term = &split->terms[i];
        const size_t *shards = &first_shard[term->name];
        int code =
            resolve_term(term, (struct shard_run){first_index + shards[0], shards[1] - shards[0]}, &ranges[i], error);
        if (code)
            return code;
        for (size_t j = 0; j < i; j++) {
            uint64_t start = MAX(ranges[i].start, ranges[j].start), end = MIN(ranges[i].end, ranges[j].end);
            if (start < end)
                return error_set(error, TFRD_ERROR_USAGE,
                                 "split: %.*s and %.*s overlap in %" PRIu64 " records\n"
                                 "  an epoch has each record once; to repeat some, list them in `indices`",
                                 (int)split->terms[j].text.size, split->terms[j].text.data, (int)term->text.size,
                                 term->text.data, end - start);
        }
    }
    qsort(ranges, split->term_count, sizeof *ranges, compare_ranges);
    return TFRD_OK;
}
