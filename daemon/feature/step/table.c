#include "feature/step/table.h"

#include "base/likeness.h"
#include <feature/step/step_files.h> /* which meson.build writes */

/* Each ends with a rule that has no name. */
#define DECLARE(name) extern const struct step_rule name##_steps[];
#define LIST(name) name##_steps,
STEP_FILES(DECLARE)
static const struct step_rule *const files[] = {STEP_FILES(LIST)};

static void refuse_step(struct compiler *compiler)
{
    struct bytes name = compiler->step->name;
    const struct step_rule *nearest = NULL;
    unsigned best = 0;
    struct buffer all = {0};
    for (size_t f = 0; f < ARRAY_SIZE(files); f++) {
        for (const struct step_rule *rule = files[f]; rule->name; rule++) {
            unsigned score = likeness(name, bytes_of(rule->name));
            nearest = score > best ? rule : nearest;
            best = MAX(best, score);
            buffer_printf(&all, "%s%s", all.size ? ", " : "", rule->name);
        }
    }
    int size = (int)MIN(name.size, 256);
    if (bytes_are(name, "stack"))
        compile_write_error(compiler, "stack is a source, not a step\n  start the expression with it: stack(a, b)");
    else if (nearest)
        compile_write_error(compiler, "there is no step \"%.*s\"\n  did you mean %s", size, name.data, nearest->usage);
    else
        compile_write_error(compiler, "there is no step \"%.*s\"\n  the steps are %s", size, name.data,
                            all.data ? (const char *)all.data : "in the manual");
    buffer_deinit(&all);
}

const struct step_rule *step_table_find(struct compiler *compiler)
{
    for (size_t f = 0; f < ARRAY_SIZE(files); f++) {
        for (const struct step_rule *rule = files[f]; rule->name; rule++) {
            if (bytes_are(compiler->step->name, rule->name))
                return rule;
        }
    }
    refuse_step(compiler);
    return NULL;
}
