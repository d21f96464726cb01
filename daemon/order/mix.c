#include "order/mix.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/macro.h"
#include "order/buffer_share.h"

#define SCHEDULE_SALT UINT64_C(0x6d6978) /* keeps the schedule's draws apart from the deals' */
#define UNSHUFFLED_BYTES (32 * MiB)      /* it only sets how far ahead is read */
#define SAME_SHARE 1e-12                 /* 6:3:1 and 0.6:0.3:0.1 differ by less */

struct mix *mix_allocate(size_t part_count)
{
    assert(part_count > 0 && part_count <= MIX_MAX_PARTS);
    struct mix *mix = calloc(1, sizeof *mix);
    struct mix_part *parts = calloc(part_count, sizeof *parts);
    if (!mix || !parts) {
        free(mix);
        free(parts);
        return NULL;
    }
    mix->parts = parts;
    mix->part_count = part_count;
    return mix;
}

void mix_free(struct mix *mix)
{
    if (!mix)
        return;
    mix_free(mix->earlier);
    for (size_t i = 0; i < mix->part_count; i++)
        free(mix->parts[i].name);
    free(mix->parts);
    schedule_deinit(&mix->schedule);
    free(mix);
}

uint64_t mix_count_lanes(const struct mix *mix)
{
    uint64_t lanes = 1;
    for (size_t i = 0; i < mix->part_count; i++) {
        uint64_t own = MAX(mix->parts[i].later.lanes, 1);
        if (mix->parts[i].weight > 0)
            lanes *= own / common_divisor(lanes, own);
        if (lanes > ORDER_MAX_LANES)
            return 0;
    }
    return lanes;
}

/* The weights are scaled first, since their sum may be more than a double holds. */
static void find_shares(struct mix *mix)
{
    double heaviest = 0;
    for (size_t i = 0; i < mix->part_count; i++)
        heaviest = MAX(heaviest, mix->parts[i].weight);
    double sum = 0;
    for (size_t i = 0; i < mix->part_count; i++)
        sum += mix->parts[i].weight / heaviest;
    for (size_t i = 0; i < mix->part_count; i++)
        mix->parts[i].share = mix->parts[i].weight / heaviest / sum;
}

bool mix_finish(struct mix *mix, uint64_t seed)
{
    double *weights = calloc(mix->part_count, sizeof *weights);
    if (!weights)
        return false;
    for (size_t i = 0; i < mix->part_count; i++)
        weights[i] = mix->parts[i].weight;
    find_shares(mix);
    mix->lanes = mix_count_lanes(mix);
    assert(mix->lanes > 0);
    uint64_t key = random_derive(random_derive(SCHEDULE_SALT, seed), mix->origin);
    bool ok = schedule_init(&mix->schedule, weights, mix->part_count, key);
    free(weights);
    return ok;
}

uint64_t mix_part_seed(uint64_t seed, const char *name)
{
    return random_derive(seed, XXH3_64bits(name, strlen(name)));
}

bool mix_count_served(const struct mix *mix, uint64_t row, uint64_t *served)
{
    assert(row >= mix->origin);
    uint64_t *after = calloc(mix->part_count, sizeof *after);
    if (!after)
        return false;
    uint64_t turns = (row - mix->origin) / mix->lanes;
    uint64_t in_turn = (row - mix->origin) % mix->lanes;
    schedule_count(&mix->schedule, turns, served);
    schedule_count(&mix->schedule, turns + 1, after);
    for (size_t i = 0; i < mix->part_count; i++) {
        bool has_the_turn = after[i] > served[i];
        served[i] = mix->parts[i].served + served[i] * mix->lanes + (has_the_turn ? in_turn : 0);
    }
    free(after);
    return true;
}

size_t mix_split(const struct mix *mix, uint64_t row, uint32_t count, uint32_t *tags, uint32_t *spare,
                 struct schedule_run *runs)
{
    assert(row >= mix->origin);
    uint64_t turn = (row - mix->origin) / mix->lanes;
    uint64_t in_turn = (row - mix->origin) % mix->lanes;
    size_t run_count = schedule_split(&mix->schedule, turn, count, tags, spare, runs);
    for (size_t i = 0; i < run_count; i++)
        runs[i].first = mix->parts[runs[i].part].served + runs[i].first * mix->lanes + in_turn;
    return run_count;
}

/* ---- Opening and resuming ---- */

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct mix_part *)left)->name, ((const struct mix_part *)right)->name);
}

static struct mix_part *find_part(const struct mix *mix, char *name)
{
    struct mix_part wanted = {.name = name};
    return bsearch(&wanted, mix->parts, mix->part_count, sizeof wanted, compare_names);
}

/* The request's parts, at row 0 and with no forms yet. */
static struct mix *list_parts(const struct mix_request *request)
{
    struct mix *mix = mix_allocate(request->source_count);
    if (!mix)
        return NULL;
    mix->epoch_size = request->epoch_size;
    for (size_t i = 0; i < mix->part_count; i++) {
        const struct mix_source *source = &request->sources[i];
        mix->parts[i] = (struct mix_part){
            .name = strdup(source->name),
            .weight = source->weight,
            .fingerprint = source->fingerprint,
            .rows = total_records(source->blocks),
            .source = i,
        };
        if (!mix->parts[i].name) {
            mix_free(mix);
            return NULL;
        }
    }
    qsort(mix->parts, mix->part_count, sizeof *mix->parts, compare_names);
    find_shares(mix);
    return mix;
}

static bool choose_forms(struct mix *mix, const struct mix_request *request)
{
    struct buffer_claim *claims = calloc(mix->part_count, sizeof *claims);
    if (!claims)
        return false;
    find_shares(mix);
    for (size_t i = 0; i < mix->part_count; i++) {
        claims[i].blocks = request->sources[mix->parts[i].source].blocks;
        claims[i].share = mix->parts[i].share;
    }
    if (request->shuffles)
        share_buffer(claims, mix->part_count, request->shuffle_buffer, ORDER_LEAST_BLOCKS);
    else
        share_buffer(claims, mix->part_count, (struct shuffle_buffer){.amount = UNSHUFFLED_BYTES}, 0);
    for (size_t i = 0; i < mix->part_count; i++) {
        struct cycle_form form = {.buffer = claims[i].bytes, .lanes = MIN(request->nodes, 1)};
        if (request->shuffles && request->nodes > 1 && mix->parts[i].weight > 0)
            form.lanes = count_lanes(claims[i].blocks, form.buffer, request->nodes);
        mix->parts[i].first = form;
        mix->parts[i].later = form;
    }
    free(claims);
    return true;
}

static int check_data(const struct mix *mix, const struct mix *saved, tfrd_error *error)
{
    for (size_t i = 0; i < saved->part_count; i++) {
        const struct mix_part *then = &saved->parts[i];
        const struct mix_part *now = find_part(mix, then->name);
        if (now && (now->fingerprint != then->fingerprint || now->rows != then->rows))
            return error_set(error, TFRD_ERROR_USAGE,
                             "the state's part \"%s\" was saved on other data or under another choice: %" PRIu64
                             " rows with the fingerprint %016" PRIx64 ", where it now has %" PRIu64 " with %016" PRIx64
                             "\n  open the same data under that name, or give the part a new name to start it afresh",
                             then->name, then->rows, then->fingerprint, now->rows, now->fingerprint);
    }
    return saved->earlier ? check_data(mix, saved->earlier, error) : TFRD_OK;
}

/* For mixes of the same parts. */
static bool have_same_shares(const struct mix *mix, const struct mix *saved)
{
    for (size_t i = 0; i < mix->part_count; i++) {
        double now = mix->parts[i].share;
        double then = saved->parts[i].share;
        if (fabs(now - then) > SAME_SHARE * MAX(now, then))
            return false;
    }
    return true;
}

static struct mix_changes find_changes(const struct mix *mix, const struct mix *saved)
{
    struct mix_changes changes = {0};
    for (size_t i = mix->part_count; i-- > 0;) {
        if (!find_part(saved, mix->parts[i].name)) {
            changes.added++;
            changes.first_added = mix->parts[i].name;
        }
    }
    for (size_t i = saved->part_count; i-- > 0;) {
        if (!find_part(mix, saved->parts[i].name)) {
            changes.removed++;
            changes.first_removed = saved->parts[i].name;
        }
    }
    changes.has_other_weights = changes.added || changes.removed || !have_same_shares(mix, saved);
    return changes;
}

/* For mixes of the same parts. */
static bool have_same_forms(const struct mix *mix, const struct mix *saved)
{
    for (size_t i = 0; i < mix->part_count; i++) {
        struct cycle_form now = mix->parts[i].later;
        struct cycle_form then = saved->parts[i].later;
        if (now.buffer != then.buffer || now.lanes != then.lanes)
            return false;
    }
    return true;
}

/* Whether every part that `saved` draws on is still there. */
static bool can_serve(const struct mix *mix, const struct mix *saved)
{
    for (size_t i = 0; i < saved->part_count; i++) {
        if (saved->parts[i].weight > 0 && !find_part(mix, saved->parts[i].name))
            return false;
    }
    return true;
}

static bool keep_earlier(struct mix *mix, const struct mix *saved, uint64_t seed)
{
    struct mix *copy = mix_allocate(saved->part_count);
    if (!copy)
        return false;
    mix->earlier = copy;
    copy->origin = saved->origin;
    copy->epoch_size = saved->epoch_size;
    for (size_t i = 0; i < copy->part_count; i++) {
        const struct mix_part *now = find_part(mix, saved->parts[i].name);
        copy->parts[i] = saved->parts[i];
        copy->parts[i].source = now ? now->source : SIZE_MAX;
        copy->parts[i].name = strdup(saved->parts[i].name);
        if (!copy->parts[i].name)
            return false;
    }
    return mix_finish(copy, seed);
}

/* Each part that stays goes on from where `saved` has it at `row`. */
static bool take_places(struct mix *mix, const struct mix *saved, uint64_t row)
{
    uint64_t *served = calloc(saved->part_count, sizeof *served);
    bool ok = served && mix_count_served(saved, row, served);
    for (size_t i = 0; ok && i < saved->part_count; i++) {
        struct mix_part *part = find_part(mix, saved->parts[i].name);
        if (!part)
            continue;
        part->served = served[i];
        struct cycle_form under_way = mix_cycle_form(&saved->parts[i], served[i] / part->rows);
        if (served[i] % part->rows != 0 && under_way.lanes != 0)
            part->first = under_way;
    }
    free(served);
    return ok;
}

/* A mix that was saved before its nodes were known has served nothing, and so can be taken up in any lanes. */
static bool is_unread(const struct mix *saved)
{
    return saved->parts[0].later.lanes == 0;
}

static bool go_on(struct mix *mix, const struct mix_resume *resume, uint64_t seed, struct mix_changes *changes)
{
    const struct mix *saved = resume->saved;
    const struct mix *in_force = mix_at(saved, resume->row);
    if (!in_force || resume->row < in_force->origin)
        return true; /* an epoch before the resume was asked for, so the sequence starts over */

    /* The saved origin stays if nothing has changed, or if it is still to come. Promised rows lie in a pool of the
     * saved epoch, and so cannot be served under another epoch_size. */
    bool is_same = !changes->has_other_weights && (is_unread(saved) || have_same_forms(mix, saved));
    bool breaks_promise = mix->epoch_size != saved->epoch_size && resume->settled > resume->row;
    uint64_t switch_row = MAX(resume->settled, saved->origin);
    if (!breaks_promise && (is_same || in_force != saved))
        switch_row = saved->origin;
    if (!take_places(mix, saved, switch_row))
        return false;

    mix->origin = switch_row;
    if (switch_row <= resume->row)
        return true;
    if (!breaks_promise && can_serve(mix, in_force))
        return keep_earlier(mix, in_force, seed);
    mix->origin = resume->row;
    changes->passed_over = switch_row - resume->row;
    return true;
}

int mix_new(struct mix **result, const struct mix_request *request, const struct mix_resume *resume,
            struct mix_changes *changes, tfrd_error *error)
{
    assert(resume->row <= resume->settled);
    *changes = (struct mix_changes){0};
    struct mix *mix = list_parts(request);
    if (!mix)
        return error_memory(error);
    const struct mix *saved = resume->saved;
    int code = saved ? check_data(mix, saved, error) : TFRD_OK;
    if (code) {
        mix_free(mix);
        return code;
    }
    if (saved)
        *changes = find_changes(mix, saved);
    if (saved && !changes->has_other_weights) {
        for (size_t i = 0; i < mix->part_count; i++)
            mix->parts[i].weight = saved->parts[i].weight; /* to the last bit */
    }
    if (!choose_forms(mix, request) || (saved && !go_on(mix, resume, request->seed, changes)) ||
        !mix_finish(mix, request->seed)) {
        mix_free(mix);
        return error_memory(error);
    }
    *result = mix;
    return TFRD_OK;
}
