/* The plan of a loader that packs. Its columns describe the packed rows and have no steps. Inside it is an ordinary
 * plan, `pieces`, whose rows are the pieces of records; pack/fill.h runs that and joins the results.
 * Can take long, so not for the loop; safe on any thread. */
#pragma once

#include "feature/plan.h"

#define PACK_MAX_OUTPUTS 16
#define PACK_PIECES_AT_ONCE 32
#define PACK_BYTES_AT_ONCE (128 * KiB) /* about, so that they stay in the CPU's cache until they are joined */

enum pack_role {
    PACK_VALUES,     /* of an output that ends with `pack` */
    PACK_SEGMENTS,   /* @segments of such an output */
    PACK_POSITIONS,  /* @positions of it */
    PACK_EACH_ROW,   /* @valid and @part */
    PACK_EACH_PIECE, /* any other, as a list */
};

/* How one column of a plan that packs is made. */
struct pack_output {
    enum pack_role role;
    size_t source;  /* the column of `pieces` that it is made from */
    size_t counter; /* for the first three roles: which of the packed outputs that is */
};

/* Does what plan_new does if no feature packs. */
int pack_plan_new(struct plan **plan, const struct schema *schema, const struct plan_request *request,
                  tfrd_error *error);

/* The last column of `pieces` says whether each is good. */
static inline const struct column *pack_valid_column(const struct plan *plan)
{
    return &plan->pieces->columns[plan->pieces->column_count - 1];
}

/* What must be known of every record before rows can be planned. */
struct packed_feature {
    const char *name;
    char *length_expression;
    uint32_t row_length;
};

/* Finds the features that end with `pack`; at most PACK_MAX_OUTPUTS. One that does not compile may be passed over. The
 * caller frees each one's expression, also on failure. */
int pack_find_features(const struct plan_feature *features, size_t feature_count, const struct schema *schema,
                       struct packed_feature *found, size_t *count, tfrd_error *error);
