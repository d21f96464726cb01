/* Any bytes as a record: whatever the scan takes for an Example, the fast readers must read too. */
#include "fuzz.h"

static void read_with(const struct schema *schema, const struct fill_row *row, const struct plan_feature *feature)
{
    struct plan_request request = {feature, feature != NULL, 1, feature != NULL, FUZZ_LIMITS, 16 * MiB};
    struct plan *plan;
    tfrd_error error;
    if (plan_new(&plan, schema, &request, &error))
        return;
    int code = fuzz_fill(plan, row, 1, &error);
    assert(code != TFRD_ERROR_DATA);
    plan_free(plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct plan_feature features[] = {{"", "a | tensor | ragged"},
                                                   {"", "@record | tensor | ragged"},
                                                   {"", "a | image | resize(5, 3) | ragged"},
                                                   {"", "a[] | raw(int16) | ragged"}};
    struct fill_row row = fuzz_row(data, size);
    struct schema schema;
    tfrd_error error;
    schema_init(&schema);
    struct bytes payload = {row.frame + FRAME_HEADER, size};
    int code = schema_add_record(&schema, payload, &FUZZ_LIMITS, &error);
    if (!code) /* its keys are known now, so it may take the short path */
        code = schema_add_record(&schema, payload, &FUZZ_LIMITS, &error);
    schema_finish(&schema);
    if (!code)
        read_with(&schema, &row, NULL);
    for (size_t i = 0; !code && i < ARRAY_SIZE(features); i++)
        read_with(&schema, &row, &features[i]);
    schema_deinit(&schema);
    free((void *)row.frame);
    return 0;
}
