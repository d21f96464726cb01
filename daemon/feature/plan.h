/* Feature expressions compiled against a schema. A plan is immutable, so any number of workers fill slots from it at
 * once. It knows a schema and bytes, never a dataset. */
#pragma once

#include "feature/column.h"

struct plan_feature {
    const char *name, *expression;
};

struct plan_request {
    const struct plan_feature *features; /* none for every key as stored, ragged where it varies */
    size_t feature_count;
    uint64_t batch_size;
    bool skip; /* on_error="skip": a record that fails becomes a filler row */
    struct limits limits;
    uint64_t working_memory; /* for one record's values between steps */
    bool is_subset;          /* only some of the schema's records will be read, so the others need not fit */
    bool wants_one_value;    /* of each output and record, as an option does; it changes only the advice */
    bool trace;              /* adds @index, @valid and @part as the last outputs: @@index, @@valid and @@part */
};

struct plan {
    struct column *columns;
    size_t column_count;
    struct locator locator; /* empty if no output needs the record to be an Example */
    size_t extent_count;    /* that each batch carries; 0 if every output is fixed */
    uint64_t fixed_bytes;   /* at the start of a slot */
    uint64_t slot_bytes;    /* exact if every output is fixed, else a guess */
    uint64_t record_bytes;  /* a typical size, for guesses */
    uint64_t row_cost_ns;   /* a rough guess, for sizing jobs */
    size_t chunk_rows;      /* that are worked on together, a column at a time */
    size_t checked_rows;    /* whose CRCs are checked in one go */
    bool decodes;           /* images */
    bool draws;             /* has a random step */
    bool is_strict;         /* some records are not Examples */
    bool skip;
    struct limits limits;
    uint64_t working_memory; /* the most that one record's values may take between steps */
    uint64_t working_bytes;  /* a guess at what the largest record's do take */
    struct buffer warnings;  /* about steps that are plainly mistakes, a line each; for the caller to pass on */

    /* Only if it packs: see pack/plan.h. */
    struct plan *pieces;
    struct pack_output *pack_outputs; /* for each column */
};

/* Copies what it needs of the schema and the request. Can take long, so not for the loop. */
int plan_new(struct plan **plan, const struct schema *schema, const struct plan_request *request, tfrd_error *error);
void plan_free(struct plan *plan);

/* Makes the same plan for another batch size, which borrows the steps. The caller frees it with free(), also on
 * failure. */
int plan_resize(struct plan **copy, const struct plan *plan, uint64_t batch_size, tfrd_error *error);

/* Refuses two outputs of one name. */
int plan_check_names(const struct plan *plan, tfrd_error *error);

/* Gives the fixed outputs their places in a slot, and sets the sizes that follow from that. */
int plan_place_outputs(struct plan *plan, uint64_t batch_size, tfrd_error *error);

/* About how many bytes it holds. */
uint64_t plan_memory(const struct plan *plan);

/* Appends the expression that reads a key as it is stored. */
bool plan_append_stored(struct buffer *text, const struct schema *schema, const struct schema_key *key);
