#include "dataset/parts_open.h"

#include <assert.h>
#include <stdlib.h>

#include "dataset/parts_plan.h"

#define OPENS_AT_ONCE 4 /* each scans on all threads, so this only hides the waits between */

struct part_open {
    struct parts_task *task;
    struct open_task *open; /* or NULL */
    size_t part;
};

struct parts_task {
    struct catalogue *catalogue;
    struct parts_request request;
    parts_callback *callback; /* NULL once cancelled */
    void *context;
    bool is_reopen; /* so the client has had the pins and the warnings */

    struct part_open opens[OPENS_AT_ONCE];
    size_t begun, opened_count;
    uint64_t done_bytes; /* of the parts that are open */
    struct part_facts *facts;
    struct buffer *pins; /* of each part */

    struct job job;
    struct named_limit limit; /* on the plans that the job makes */
    bool is_in_job;
    int code;
    tfrd_error error;
    struct opened_parts opened;
};

void parts_request_deinit(struct parts_request *request)
{
    for (size_t i = 0; i < request->count; i++) {
        open_request_deinit(&request->all[i].open);
        free(request->all[i].name);
        free(request->all[i].label);
    }
    free(request->all);
    *request = (struct parts_request){0};
}

static void finish(struct parts_task *task)
{
    for (size_t i = 0; i < OPENS_AT_ONCE; i++) {
        if (task->opens[i].open)
            open_cancel(task->opens[i].open);
    }
    if (task->callback)
        task->callback(task->context, task->code ? NULL : &task->opened, &task->error);
    parts_deinit(&task->opened.parts, task->catalogue->memory);
    buffer_deinit(&task->opened.pins);
    buffer_deinit(&task->opened.warnings);
    for (size_t i = 0; task->pins && i < task->request.count; i++)
        buffer_deinit(&task->pins[i]);
    free(task->pins);
    free(task->facts);
    parts_request_deinit(&task->request);
    free(task);
}

static void fail(struct parts_task *task, const tfrd_error *error)
{
    task->error = *error;
    task->code = error->code;
}

/* Parts often share their files, and then their warnings. */
static void add_warnings(struct parts_task *task, size_t part, const struct buffer *lines)
{
    struct buffer *warnings = &task->opened.warnings;
    const char *line = lines->size ? (const char *)lines->data : "";
    while (*line) {
        size_t length = strcspn(line, "\n");
        if (!warnings->size || !memmem(warnings->data, warnings->size, line, length))
            buffer_printf(warnings, "%s: %.*s\n", task->request.all[part].label, (int)length, line);
        line += length + (line[length] == '\n');
    }
}

static int join_pins(struct parts_task *task, tfrd_error *error)
{
    for (size_t i = 0; i < task->request.count; i++) {
        uint32_t size = (uint32_t)task->pins[i].size;
        if (!buffer_append(&task->opened.pins, &size, sizeof size) ||
            !buffer_append(&task->opened.pins, task->pins[i].data, size))
            return error_memory(error);
    }
    return TFRD_OK;
}

static void run_plans(struct job *job)
{
    struct parts_task *task = container_of(job, struct parts_task, job);
    struct parts *parts = &task->opened.parts;
    task->code = parts_name(parts, &task->error);
    if (!task->code)
        task->code = parts_compile(parts, task->facts, task->limit, &task->error);
    if (task->code || task->is_reopen)
        return;
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->all[i].owns_plan)
            add_warnings(task, i, &parts->all[i].plan->warnings);
    }
    task->code = join_pins(task, &task->error);
}

static void on_planned(struct job *job)
{
    finish(container_of(job, struct parts_task, job));
}

static void start_plans(struct parts_task *task)
{
    const struct memory *memory = task->catalogue->memory;
    task->limit = limit_smaller((struct named_limit){"memory", memory->budget.limit}, memory->for_one);
    task->job = (struct job){.run = run_plans, .done = on_planned};
    task->is_in_job = true;
    workers_submit(task->catalogue->workers, WORK_OPEN, &task->job);
}

static void take_source(struct parts_task *task, struct opened *opened)
{
    task->opened.pins = opened->pins;
    task->opened.warnings = opened->warnings;
    opened->pins = (struct buffer){0};
    opened->warnings = (struct buffer){0};
}

/* The request comes back, since its features may be others than were named. */
static void take_part(struct parts_task *task, size_t number, struct opened *opened)
{
    struct part_request *request = &task->request.all[number];
    request->open = *opened->request;
    *opened->request = (struct open_request){0};
    task->facts[number] = (struct part_facts){request->label, opened->plan_request};
    task->pins[number] = opened->pins;
    opened->pins = (struct buffer){0};
    add_warnings(task, number, &opened->warnings);
}

static bool begin_part(struct part_open *open);

static void on_part_opened(void *context, struct opened *opened, const tfrd_error *error)
{
    struct part_open *open = context;
    struct parts_task *task = open->task;
    struct part_request *request = &task->request.all[open->part];
    open->open = NULL;
    if (!opened) {
        fail(task, error);
        if (task->request.is_mix)
            error_prepend(&task->error, "%s: ", request->label);
        finish(task);
        return;
    }
    task->opened.parts.all[open->part] = (struct part){
        .name = request->name,
        .weight = request->weight,
        .dataset = opened->dataset,
        .rows = rows_ref(opened->rows),
        .plan = opened->plan,
        .owns_plan = true,
    };
    request->name = NULL;
    task->opened_count++;
    task->done_bytes += opened->dataset->bytes;
    if (!task->request.is_mix) {
        take_source(task, opened);
        finish(task);
        return;
    }

    take_part(task, open->part, opened);
    if (task->begun < task->request.count && !begin_part(open)) {
        task->code = error_memory(&task->error);
        finish(task);
    } else if (task->opened_count == task->request.count) {
        start_plans(task);
    }
}

static bool begin_part(struct part_open *open)
{
    struct parts_task *task = open->task;
    open->part = task->begun++;
    struct open_request *request = &task->request.all[open->part].open;
    request->defers_plan = task->request.is_mix;
    open->open = open_start(task->catalogue, request, on_part_opened, open);
    return open->open != NULL;
}

struct parts_task *parts_open_start(struct catalogue *catalogue, struct parts_request *request,
                                    parts_callback *callback, void *context)
{
    size_t count = request->count;
    assert(count == 1 || (count > 1 && request->is_mix));
    struct parts_task *task = malloc(sizeof *task);
    if (!task) {
        parts_request_deinit(request);
        return NULL;
    }
    *task = (struct parts_task){
        .catalogue = catalogue,
        .request = *request,
        .context = context,
        .is_reopen = request->all->open.pins.size > 0,
        .facts = calloc(count, sizeof *task->facts),
        .pins = calloc(count, sizeof *task->pins),
    };
    struct part *all = calloc(count, sizeof *all);
    task->opened.parts = (struct parts){all, all ? count : 0, request->is_mix, request->is_endless};
    *request = (struct parts_request){0};
    bool ok = all && task->facts && task->pins;
    for (size_t i = 0; ok && i < MIN(count, OPENS_AT_ONCE); i++) {
        task->opens[i].task = task;
        ok = begin_part(&task->opens[i]);
    }
    if (!ok) {
        finish(task);
        return NULL;
    }
    task->callback = callback;
    return task;
}

void parts_open_cancel(struct parts_task *task)
{
    task->callback = NULL;
    if (!task->is_in_job)
        finish(task);
}

void parts_open_progress(const struct parts_task *task, uint64_t *done, uint64_t *total)
{
    *done = task->done_bytes;
    *total = task->done_bytes;
    for (size_t i = 0; i < OPENS_AT_ONCE; i++) {
        uint64_t part_done = 0, part_total = 0;
        if (task->opens[i].open)
            open_progress(task->opens[i].open, &part_done, &part_total);
        *done += part_done;
        *total += part_total;
    }
}

const struct open_task *parts_open_awaited(const struct parts_task *task)
{
    const struct part_open *earliest = NULL;
    for (const struct part_open *open = task->opens; open < task->opens + OPENS_AT_ONCE; open++) {
        if (open->open && (!earliest || open->part < earliest->part))
            earliest = open;
    }
    return earliest ? earliest->open : NULL;
}
