/* What an open refuses or warns of, once its dataset is assembled. Can take long, so not for the loop. */
#pragma once

#include "dataset/dataset.h"
#include "feature/plan.h"

/* Refuses a dataset with no good record. */
int open_check_records(const struct dataset *dataset, tfrd_error *error);

/* Compiles a loader's features against `schema`, which is the dataset's or includes it. */
int open_make_plan(struct plan **plan, const struct dataset *dataset, const struct schema *schema,
                   const struct plan_request *request, tfrd_error *error);

/* Refuses records that are no Examples, if the plan needs them to be. */
int open_check_plan(const struct plan *plan, const struct dataset *dataset, tfrd_error *error);

/* Appends a line for each thing that is amiss. */
void open_warn(const struct dataset *dataset, struct buffer *warnings);
