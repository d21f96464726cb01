#include "feature/pack/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/io.h"
#include "feature/convert.h"

#define SPACES " \t\r\n"
#define VALID_NAME "@@piece"
#define TYPICAL_PIECES 8 /* in a row, for guesses */

/* Gives the `pack` that an expression ends with: where it starts in the text, or NULL; and its length, or 0. */
static const char *find_pack(struct expression *expression, const char *text, const struct schema *schema,
                             uint32_t *length)
{
    tfrd_error ignored; /* compiling reports it */
    const char *start = NULL;
    *length = 0;
    if (expression_parse_for(expression, text, schema, &ignored) == TFRD_OK && expression->step_count > 0) {
        const struct step *last = &expression->steps[expression->step_count - 1];
        start = bytes_are(last->name, "pack") ? (const char *)last->name.data : NULL;
        for (size_t i = last->argument_count; i-- > 0;) {
            const struct argument *argument = &last->arguments[i];
            if (argument->is_integer && (argument->keyword.size == 0 || bytes_are(argument->keyword, "n")))
                *length = (uint32_t)CLAMP(argument->integer, 0, UINT32_MAX);
        }
    }
    expression_deinit(expression);
    return start;
}

int pack_find_features(const struct plan_feature *features, size_t feature_count, const struct schema *schema,
                       struct packed_feature *found, size_t *count, tfrd_error *error)
{
    struct expression *expression = malloc(sizeof *expression);
    int code = expression ? TFRD_OK : error_memory(error);
    *count = 0;
    for (size_t i = 0; !code && i < feature_count; i++) {
        const char *text = features[i].expression;
        uint32_t length = 0;
        const char *start = strstr(text, "pack") ? find_pack(expression, text, schema, &length) : NULL;
        if (!start || length == 0)
            continue;
        if (*count == PACK_MAX_OUTPUTS) {
            code = error_set(error, TFRD_ERROR_USAGE, "more than %d features pack\n  stack those of equal lengths",
                             PACK_MAX_OUTPUTS);
            break;
        }
        char *length_expression = io_format("%.*slength", (int)(start - text), text);
        found[(*count)++] = (struct packed_feature){features[i].name, length_expression, length};
        code = length_expression ? TFRD_OK : error_memory(error);
    }
    free(expression);
    return code;
}

/* A feature that numbers the values of a packed output. */
struct numbering {
    enum pack_role role; /* PACK_VALUES for any other feature */
    struct bytes output;
    const char *rest; /* after the closing bracket */
};

/* A stored key of the very spelling wins. */
static struct numbering read_numbering(const char *text, const struct schema *schema)
{
    static const char *const starts[] = {[PACK_SEGMENTS] = "@segments(", [PACK_POSITIONS] = "@positions("};
    text += strspn(text, SPACES);
    struct bytes key = {(const uint8_t *)text, strcspn(text, SPACES "|")};
    for (enum pack_role role = PACK_SEGMENTS; role <= PACK_POSITIONS; role++) {
        if (strncmp(text, starts[role], strlen(starts[role])) != 0 || schema_find(schema, key, false))
            continue;
        const char *name = text + strlen(starts[role]);
        name += strspn(name, SPACES);
        bool is_quoted = *name == '"';
        name += is_quoted;
        size_t size = strcspn(name, is_quoted ? "\"" : ")" SPACES);
        const char *end = name + size + (is_quoted && name[size]);
        end += strspn(end, SPACES);
        if (*end == ')')
            return (struct numbering){role, {(const uint8_t *)name, size}, end + 1};
    }
    return (struct numbering){PACK_VALUES};
}

static int refuse(const struct plan_feature *feature, const void *at, tfrd_error *error)
{
    expression_point(feature->expression, at, error);
    error_prepend(error, "feature \"%s\": ", feature->name);
    return TFRD_ERROR_USAGE;
}

/* Only a cast may follow. */
static int read_type(const struct plan_feature *feature, const char *rest, uint32_t length, tfrd_dtype *dtype,
                     tfrd_error *error)
{
    char word[16], end[2];
    rest += strspn(rest, SPACES);
    *dtype = TFRD_INT32;
    if (!*rest)
        return TFRD_OK;
    int used = 0;
    if (sscanf(rest, "| cast ( %15[a-z0-9] %1[)] %n", word, end, &used) != 2 || rest[used] ||
        !dtype_parse(word, strlen(word), dtype)) {
        error_write(error, TFRD_ERROR_USAGE, "only one cast may follow @segments or @positions, such as cast(int64)");
        return refuse(feature, rest, error);
    }
    if (*dtype == TFRD_BOOL || *dtype == TFRD_FLOAT32 || *dtype == TFRD_FLOAT64 ||
        (!dtype_is_float(*dtype) && convert_fits(length, *dtype)))
        return TFRD_OK;
    error_write(error, TFRD_ERROR_USAGE, "%s cannot hold every number up to %u\n  cast to a wider type", word, length);
    return refuse(feature, rest, error);
}

static size_t count_packed_before(const struct plan *pieces, size_t column)
{
    size_t count = 0;
    for (size_t c = 0; c < column; c++)
        count += pieces->columns[c].pack_length > 0;
    return count;
}

static int describe_numbering(struct plan *plan, const struct plan_feature *feature, struct numbering numbering,
                              tfrd_error *error)
{
    const struct plan *pieces = plan->pieces;
    size_t source = 0;
    while (source < pieces->column_count && !bytes_are(numbering.output, pieces->columns[source].output.name))
        source++;
    if (source == pieces->column_count || pieces->columns[source].pack_length == 0) {
        error_write(error, TFRD_ERROR_USAGE,
                    "no output that packs is named \"%.*s\"\n"
                    "  give the name of a feature whose expression ends with pack(n), not a stored key",
                    (int)MIN(numbering.output.size, 256), numbering.output.data);
        return refuse(feature, numbering.output.data, error);
    }
    uint32_t length = pieces->columns[source].pack_length;
    struct column *column = &plan->columns[plan->column_count];
    plan->pack_outputs[plan->column_count] =
        (struct pack_output){numbering.role, source, count_packed_before(pieces, source)};
    column->output = (struct output){.axes = 1, .shape = {length}};
    int code = read_type(feature, numbering.rest, length, &column->output.dtype, error);
    column->row_bytes = length * dtype_size(column->output.dtype);
    return code;
}

static bool is_one_a_row(const struct column *column)
{
    bool is_of_row = column->source == SOURCE_VALID || column->source == SOURCE_PART;
    return is_of_row && !output_is_variable(&column->output);
}

static int describe_column(struct plan *plan, size_t source, tfrd_error *error)
{
    const struct column *inner = &plan->pieces->columns[source];
    struct column *column = &plan->columns[plan->column_count];
    struct pack_output *how = &plan->pack_outputs[plan->column_count];
    struct output *output = &column->output;
    *output = inner->output;
    *how = (struct pack_output){PACK_EACH_ROW, source, count_packed_before(plan->pieces, source)};
    column->row_bytes = inner->row_bytes;
    if (inner->pack_length) {
        how->role = PACK_VALUES;
        output->levels = 0;
        output->shape[0] = inner->pack_length;
        memcpy(output->shape + 1, inner->output.shape, output->axes++ * sizeof *output->shape);
        double bytes = (double)output_item_bytes(&inner->output) * inner->pack_length;
        column->row_bytes = (uint64_t)MIN(bytes, 0x1p62);
        return TFRD_OK;
    }
    if (is_one_a_row(inner))
        return TFRD_OK;
    if (inner->padding.is_wanted || output->levels == TFRD_MAX_AXES)
        return error_set(error, TFRD_ERROR_USAGE,
                         "feature \"%s\": a loader that packs gives this as a list with an item for each piece, so it "
                         "cannot have pad(longest) or %d levels\n  use ragged or pad(n), or pack it too",
                         output->name, TFRD_MAX_AXES);
    how->role = PACK_EACH_PIECE;
    output->levels++;
    output->offset = 0;
    column->row_bytes *= TYPICAL_PIECES;
    return TFRD_OK;
}

/* Ends the column that has just been described. */
static int name_column(struct plan *plan, const char *name, tfrd_error *error)
{
    struct column *column = &plan->columns[plan->column_count++];
    column->output.name = strdup(name);
    column->owned = malloc(sizeof *column->owned);
    if (!column->output.name || !column->owned) {
        free(column->output.name);
        return error_memory(error);
    }
    column->owned[column->owned_count++] = column->output.name;
    return TFRD_OK;
}

static int describe_outputs(struct plan *plan, const struct schema *schema, const struct plan_request *request,
                            tfrd_error *error)
{
    size_t source = 0;
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < request->feature_count; i++) {
        const struct plan_feature *feature = &request->features[i];
        struct numbering numbering = read_numbering(feature->expression, schema);
        if (numbering.role == PACK_VALUES)
            code = describe_column(plan, source++, error);
        else
            code = describe_numbering(plan, feature, numbering, error);
        if (!code)
            code = name_column(plan, feature->name, error);
    }
    for (; !code && source + 1 < plan->pieces->column_count; source++) {
        code = describe_column(plan, source, error);
        if (!code)
            code = name_column(plan, plan->pieces->columns[source].output.name, error);
    }
    return code;
}

static int compile_pieces(struct plan *plan, const struct schema *schema, const struct plan_request *request,
                          tfrd_error *error)
{
    struct plan_feature *features = calloc(request->feature_count + 4, sizeof *features);
    if (!features)
        return error_memory(error);
    struct plan_request inner = *request;
    inner.features = features;
    inner.feature_count = 0;
    inner.batch_size = PACK_PIECES_AT_ONCE;
    inner.trace = false;
    for (size_t i = 0; i < request->feature_count; i++) {
        if (read_numbering(request->features[i].expression, schema).role == PACK_VALUES)
            features[inner.feature_count++] = request->features[i];
    }
    if (request->trace) {
        features[inner.feature_count++] = (struct plan_feature){"@@index", "@index"};
        features[inner.feature_count++] = (struct plan_feature){"@@valid", "@valid"};
        features[inner.feature_count++] = (struct plan_feature){"@@part", "@part"};
    }
    features[inner.feature_count++] = (struct plan_feature){VALID_NAME, "@valid"};
    int code = plan_new(&plan->pieces, schema, &inner, error);
    free(features);
    return code;
}

/* The traits that others ask a plan for are those of its pieces. */
static void take_traits(struct plan *plan)
{
    struct plan *pieces = plan->pieces;
    plan->record_bytes = pieces->record_bytes * TYPICAL_PIECES;
    plan->row_cost_ns = pieces->row_cost_ns * TYPICAL_PIECES;
    plan->decodes = pieces->decodes;
    plan->draws = pieces->draws;
    plan->skip = pieces->skip;
    plan->limits = pieces->limits;
    plan->working_memory = pieces->working_memory;
    plan->working_bytes = pieces->working_bytes;
    plan->warnings = pieces->warnings;
    pieces->warnings = (struct buffer){0};
}

static int build(struct plan *plan, const struct schema *schema, const struct plan_request *request, tfrd_error *error)
{
    int code = compile_pieces(plan, schema, request, error);
    if (code)
        return code;
    take_traits(plan);
    size_t most = request->feature_count + plan->pieces->column_count;
    plan->columns = calloc(most, sizeof *plan->columns);
    plan->pack_outputs = calloc(most, sizeof *plan->pack_outputs);
    if (!plan->columns || !plan->pack_outputs)
        return error_memory(error);
    code = describe_outputs(plan, schema, request, error);
    if (!code)
        code = plan_check_names(plan, error);
    if (!code)
        code = plan_place_outputs(plan, request->batch_size, error);
    uint64_t row_bytes = plan->fixed_bytes / request->batch_size;
    uint64_t own_bytes = plan->pieces->fixed_bytes + 2 * (PACK_BYTES_AT_ONCE + row_bytes);
    plan->row_cost_ns += row_bytes / 8;
    plan->working_bytes = MIN(plan->working_bytes + own_bytes, plan->working_memory);
    return code;
}

int pack_plan_new(struct plan **result, const struct schema *schema, const struct plan_request *request,
                  tfrd_error *error)
{
    struct packed_feature packed[PACK_MAX_OUTPUTS];
    size_t count;
    int code = pack_find_features(request->features, request->feature_count, schema, packed, &count, error);
    for (size_t i = 0; i < count; i++)
        free(packed[i].length_expression);
    *result = NULL;
    if (code)
        return code;
    bool packs = count > 0;
    for (size_t i = 0; i < request->feature_count; i++)
        packs |= read_numbering(request->features[i].expression, schema).role != PACK_VALUES;
    if (!packs)
        return plan_new(result, schema, request, error);
    struct plan *plan = calloc(1, sizeof *plan);
    code = plan ? build(plan, schema, request, error) : error_memory(error);
    if (code)
        plan_free(plan);
    else
        *result = plan;
    return code;
}
