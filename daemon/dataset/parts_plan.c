#include "dataset/parts_plan.h"

#include <inttypes.h>
#include <stdio.h>

#include "dataset/open_checks.h"
#include "proto/dtype.h"
#include "proto/quantity.h"

static int refuse_twins(const struct parts *parts, size_t first, size_t second, bool are_named, tfrd_error *error)
{
    if (are_named)
        return error_set(error, TFRD_ERROR_USAGE, "parts %zu and %zu are both called \"%s\"\n  rename one", first,
                         second, parts->all[first].name);
    return error_set(error, TFRD_ERROR_USAGE,
                     "parts %zu and %zu have the same data and choice of records, so a state could not tell them "
                     "apart\n  add their weights into one part, or give each a name=",
                     first, second);
}

int parts_name(struct parts *parts, tfrd_error *error)
{
    for (size_t i = 0; i < parts->count; i++) {
        struct part *part = &parts->all[i];
        bool is_named = part->name != NULL;
        if (!is_named && asprintf(&part->name, "%016" PRIx64, part->rows->fingerprint) < 0) {
            part->name = NULL;
            return error_memory(error);
        }
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(parts->all[earlier].name, part->name) == 0)
                return refuse_twins(parts, earlier, i, is_named, error);
        }
    }
    return TFRD_OK;
}

/* ---- Comparing outputs ---- */

static bool have_same_type(const struct output *a, const struct output *b)
{
    return a->dtype == b->dtype && a->levels == b->levels && a->axes == b->axes &&
           memcmp(a->shape, b->shape, a->axes * sizeof *a->shape) == 0;
}

static bool have_same_padding(const struct column_padding *a, const struct column_padding *b)
{
    if (!a->is_wanted || !b->is_wanted)
        return a->is_wanted == b->is_wanted;
    return a->is_left == b->is_left && a->multiple == b->multiple && a->most == b->most &&
           a->item.size == b->item.size && (a->item.size == 0 || memcmp(a->item.data, b->item.data, a->item.size) == 0);
}

static void append_type(tfrd_error *error, const struct output *output)
{
    error_append(error, "%s [rows", dtype_name(output->dtype));
    for (unsigned level = output->dtype == TFRD_BYTES; level < output->levels; level++)
        error_append(error, ", ragged");
    for (unsigned axis = 0; axis < output->axes; axis++) {
        if (output->shape[axis] < 0)
            error_append(error, ", longest");
        else
            error_append(error, ", %" PRId64, output->shape[axis]);
    }
    error_append(error, "]");
}

static const struct column *find_column(const struct plan *plan, const char *name)
{
    for (size_t i = 0; i < plan->column_count; i++) {
        if (strcmp(plan->columns[i].output.name, name) == 0)
            return &plan->columns[i];
    }
    return NULL;
}

/* For two plans that are known not to list the same names. */
static int refuse_names(const struct plan *first, const struct plan *plan, size_t number, tfrd_error *error)
{
    const struct plan *plans[] = {first, plan};
    size_t numbers[] = {0, number};
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < plans[side]->column_count; i++) {
            const char *name = plans[side]->columns[i].output.name;
            if (!find_column(plans[1 - side], name))
                return error_set(error, TFRD_ERROR_USAGE,
                                 "part %zu has no output \"%s\", which part %zu has\n"
                                 "  give every part's features the same names",
                                 numbers[1 - side], name, numbers[side]);
        }
    }
    return error_set(error, TFRD_ERROR_USAGE,
                     "part %zu has its outputs in another order than part 0\n  name its features", number);
}

static int compare_outputs(const struct plan *first, const struct plan *plan, size_t number, tfrd_error *error)
{
    if (!first->pieces != !plan->pieces)
        return error_set(error, TFRD_ERROR_USAGE,
                         "part %zu %s, and part 0 %s\n  end the same outputs with pack(n) in every part", number,
                         plan->pieces ? "packs" : "does not pack", first->pieces ? "does" : "does not");
    if (first->column_count != plan->column_count)
        return refuse_names(first, plan, number, error);
    for (size_t i = 0; i < plan->column_count; i++) {
        const struct column *wanted = &first->columns[i];
        const struct column *column = &plan->columns[i];
        const char *name = column->output.name;
        if (strcmp(name, wanted->output.name) != 0)
            return refuse_names(first, plan, number, error);
        if (!have_same_type(&column->output, &wanted->output)) {
            error_write(error, TFRD_ERROR_USAGE, "the output \"%s\" is ", name);
            append_type(error, &column->output);
            error_append(error, " in part %zu, and ", number);
            append_type(error, &wanted->output);
            error_append(error, " in part 0\n  make them alike, with cast, pad or ragged in that part's features=");
            return TFRD_ERROR_USAGE;
        }
        if (!have_same_padding(&column->padding, &wanted->padding))
            return error_set(error, TFRD_ERROR_USAGE,
                             "the output \"%s\" is padded otherwise in part %zu than in part 0\n"
                             "  give pad(longest) the same arguments, and the same steps after it",
                             name, number);
    }
    return TFRD_OK;
}

/* ---- Compiling ---- */

/* Parts with the same features, by their numbers. */
struct group {
    struct parts *parts;
    const struct part_facts *facts;
    size_t *members, count;
    struct plan_feature *features; /* in the order of the first part's outputs */
    struct named_limit limit;      /* on the plans of all groups */
    uint64_t plan_bytes;           /* that they take so far */
};

static bool have_same_features(const struct plan_request *a, const struct plan_request *b)
{
    if (a->feature_count != b->feature_count)
        return false;
    for (size_t i = 0; i < a->feature_count; i++) {
        if (strcmp(a->features[i].name, b->features[i].name) != 0 ||
            strcmp(a->features[i].expression, b->features[i].expression) != 0)
            return false;
    }
    return true;
}

static void order_features(struct plan_feature *features, size_t count, const struct plan *first)
{
    for (size_t place = 0; place < MIN(count, first->column_count); place++) {
        size_t found = place;
        while (found < count && strcmp(features[found].name, first->columns[place].output.name) != 0)
            found++;
        if (found == count)
            return;
        struct plan_feature feature = features[found];
        features[found] = features[place];
        features[place] = feature;
    }
}

static struct part *member(const struct group *group, size_t i)
{
    return &group->parts->all[group->members[i]];
}

static struct plan_request request_of(const struct group *group, size_t i)
{
    struct plan_request request = group->facts[group->members[i]].request;
    request.features = group->features;
    return request;
}

/* The first member that has the dataset of this one. */
static size_t first_alike(const struct group *group, size_t i)
{
    size_t first = 0;
    while (member(group, first)->dataset != member(group, i)->dataset)
        first++;
    return first;
}

static int merge_schemas(const struct group *group, struct schema *schema, tfrd_error *error)
{
    struct limits limits = request_of(group, 0).limits;
    struct buffer packed = {0};
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < group->count; i++) {
        if (first_alike(group, i) != i)
            continue;
        packed.size = 0;
        if (schema_pack(&member(group, i)->dataset->schema, &packed))
            code = schema_add_packed(schema, (struct bytes){packed.data, packed.size}, &limits, error);
        else
            code = error_memory(error);
    }
    buffer_deinit(&packed);
    schema_finish(schema);
    return code;
}

/* Nothing may be excused here. A choice, or on_error="skip", would let a part pass that lacks a key in every record. */
static struct plan *compile_together(const struct group *group)
{
    tfrd_error error;
    struct schema schema;
    schema_init(&schema);
    struct plan_request request = request_of(group, 0);
    bool skips = request.skip;
    request.is_subset = false;
    request.skip = false;
    struct plan *plan = NULL;
    int code = merge_schemas(group, &schema, &error);
    if (!code)
        code = open_make_plan(&plan, member(group, 0)->dataset, &schema, &request, &error);
    if (!code && skips) {
        plan_free(plan);
        plan = NULL;
        request.skip = true;
        code = open_make_plan(&plan, member(group, 0)->dataset, &schema, &request, &error);
    }
    schema_deinit(&schema);
    if (!code)
        return plan;
    plan_free(plan);
    return NULL;
}

/* One plan for each dataset. */
static int compile_apart(const struct group *group, size_t i, tfrd_error *error)
{
    struct part *part = member(group, i);
    size_t first = first_alike(group, i);
    part->owns_plan = first == i;
    if (!part->owns_plan) {
        part->plan = member(group, first)->plan;
        return TFRD_OK;
    }
    struct plan_request request = request_of(group, i);
    for (size_t later = i; later < group->count; later++) {
        if (member(group, later)->dataset == part->dataset)
            request.is_subset &= request_of(group, later).is_subset;
    }
    return open_make_plan(&part->plan, part->dataset, &part->dataset->schema, &request, error);
}

static int count_plan(struct group *group, const struct plan *plan, tfrd_error *error)
{
    group->plan_bytes += plan_memory(plan);
    if (group->plan_bytes <= group->limit.bytes)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_LIMIT,
                     "with this one of %zu parts, the compiled features no longer fit the daemon's %s, %s\n"
                     "  give the parts the same features, read fewer keys, or raise %s in the daemon's configuration",
                     group->parts->count, group->limit.setting, quantity_size(group->limit.bytes).text,
                     group->limit.setting);
}

static int compile_group(struct group *group, tfrd_error *error)
{
    bool has_one_dataset = true;
    for (size_t i = 1; i < group->count; i++)
        has_one_dataset &= member(group, i)->dataset == member(group, 0)->dataset;
    struct plan *shared = has_one_dataset ? NULL : compile_together(group);
    for (size_t i = 0; i < group->count; i++) {
        struct part *part = member(group, i);
        part->plan = shared;
        part->owns_plan = i == 0;
        int code = shared ? TFRD_OK : compile_apart(group, i, error);
        if (!code)
            code = open_check_plan(part->plan, part->dataset, error);
        if (!code && part->owns_plan)
            code = count_plan(group, part->plan, error);
        if (code) {
            error_prepend(error, "%s: ", group->facts[group->members[i]].label);
            return code;
        }
    }
    return TFRD_OK;
}

static int compile_like(struct group *group, size_t first, tfrd_error *error)
{
    const struct plan_request *request = &group->facts[first].request;
    group->count = 0;
    for (size_t i = first; i < group->parts->count; i++) {
        if (!group->parts->all[i].plan && have_same_features(request, &group->facts[i].request))
            group->members[group->count++] = i;
    }
    group->features = calloc(request->feature_count + 1, sizeof *group->features);
    if (!group->features)
        return error_memory(error);
    for (size_t i = 0; i < request->feature_count; i++)
        group->features[i] = request->features[i];
    if (first > 0)
        order_features(group->features, request->feature_count, group->parts->all->plan);
    int code = compile_group(group, error);
    free(group->features);
    return code;
}

int parts_compile(struct parts *parts, const struct part_facts *facts, struct named_limit limit, tfrd_error *error)
{
    struct group group = {parts, facts, calloc(parts->count, sizeof *group.members), .limit = limit};
    if (!group.members)
        return error_memory(error);
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < parts->count; i++) {
        if (!parts->all[i].plan)
            code = compile_like(&group, i, error);
        if (!code && parts->all[i].owns_plan)
            code = compare_outputs(parts->all->plan, parts->all[i].plan, i, error);
    }
    free(group.members);
    return code;
}
