#include "memory/workspaces.h"

#include <assert.h>
#include <stdlib.h>

#define RETRY_MS 100

static struct memory *memory_of(const struct workspaces *workspaces)
{
    return workspaces->account->accounts->memory;
}

static uint64_t bytes_each(const struct workspaces *workspaces)
{
    return workspaces->grant + workspaces->overhead;
}

static void empty_workspace(struct cleanup *cleanup)
{
    struct workspace *workspace = container_of(cleanup, struct workspace, cleanup);
    fill_workspace_free(workspace->fill);
    pack_workspace_deinit(&workspace->pack);
    buffer_deinit(&workspace->rows);
}

static void free_workspace(struct cleanup *cleanup)
{
    free(container_of(cleanup, struct workspace, cleanup));
}

static struct workspace *workspace_new(void)
{
    struct workspace *workspace = malloc(sizeof *workspace);
    struct fill_workspace *fill = workspace ? fill_workspace_new() : NULL;
    if (!fill) {
        free(workspace);
        return NULL;
    }
    *workspace = (struct workspace){.fill = fill, .cleanup = {.run = empty_workspace, .done = free_workspace}};
    return workspace;
}

struct workspace *workspaces_take(struct workspaces *workspaces)
{
    pthread_mutex_lock(&workspaces->lock);
    struct workspace *workspace = workspaces->idle;
    if (workspace) {
        workspaces->idle = workspace->next;
    } else {
        workspace = workspace_new();
        workspaces->made += workspace != NULL;
    }
    pthread_mutex_unlock(&workspaces->lock);
    return workspace;
}

void workspaces_put(struct workspaces *workspaces, struct workspace *workspace)
{
    if (workspace->rows.capacity > 2 * workspaces->overhead)
        buffer_deinit(&workspace->rows);
    pthread_mutex_lock(&workspaces->lock);
    workspace->next = workspaces->idle;
    workspaces->idle = workspace;
    pthread_mutex_unlock(&workspaces->lock);
}

void workspaces_settle(struct workspaces *workspaces)
{
    if (workspaces->charge.bytes <= workspaces->width * bytes_each(workspaces))
        return;
    pthread_mutex_lock(&workspaces->lock);
    while (workspaces->made > workspaces->width && workspaces->idle) {
        struct workspace *workspace = workspaces->idle;
        workspaces->idle = workspace->next;
        workspaces->made--;
        workspace->cleanup.bytes = fill_workspace_size(workspace->fill);
        workers_clean_up(memory_of(workspaces)->workers, &workspace->cleanup);
    }
    uint64_t kept = MAX(workspaces->width, workspaces->made) * bytes_each(workspaces);
    pthread_mutex_unlock(&workspaces->lock);
    if (kept < workspaces->charge.bytes)
        account_refund_working(workspaces->account, &workspaces->charge, workspaces->charge.bytes - kept);
}

static void set_width(struct workspaces *workspaces, unsigned width)
{
    uint64_t bytes = width * bytes_each(workspaces);
    if (bytes > workspaces->charge.bytes)
        account_charge_working(workspaces->account, &workspaces->charge, bytes - workspaces->charge.bytes);
    workspaces->width = width;
    queue_set_width(&workspaces->queue, width);
    workspaces_settle(workspaces);
}

void workspaces_drop(struct workspaces *workspaces)
{
    assert(workspaces->queue.pending == 0);
    set_width(workspaces, 0);
}

static uint64_t size_to_give_back(const struct holding *holding, enum reclaim_rank rank)
{
    const struct workspaces *workspaces = container_of(holding, struct workspaces, holding);
    unsigned kept = rank == RECLAIM_BORROWED ? 1 : 0;
    return workspaces->width > kept ? (workspaces->width - kept) * bytes_each(workspaces) : 0;
}

static enum give_back_result give_back(struct holding *holding, enum reclaim_rank rank)
{
    struct workspaces *workspaces = container_of(holding, struct workspaces, holding);
    workspaces->retry_ms = memory_now_ms(memory_of(workspaces)) + RETRY_MS;
    if (rank == RECLAIM_BORROWED) {
        set_width(workspaces, 1);
        return workspaces->charge.bytes == bytes_each(workspaces) ? GIVEN_BACK : GIVEN_BACK_SOON;
    }
    if (workspaces->is_in_use || workspaces->queue.pending)
        return IN_USE;
    workspaces_drop(workspaces);
    return GIVEN_BACK;
}

void workspaces_init(struct workspaces *workspaces, struct account *account, uint64_t grant, uint64_t overhead)
{
    *workspaces = (struct workspaces){.holding = {.size = size_to_give_back, .give_back = give_back},
                                      .account = account,
                                      .grant = grant,
                                      .overhead = overhead,
                                      .lock = PTHREAD_MUTEX_INITIALIZER};
    queue_init(&workspaces->queue, &memory_of(workspaces)->workers->pools[WORK_FILL], 0);
    account_add_holding(account, &workspaces->holding);
}

void workspaces_deinit(struct workspaces *workspaces)
{
    workspaces_drop(workspaces);
    assert(workspaces->made == 0 && workspaces->charge.bytes == 0);
    account_remove_holding(workspaces->account, &workspaces->holding);
}

bool workspaces_request(struct workspaces *workspaces)
{
    if (workspaces->width == 0 && account_need(workspaces->account, bytes_each(workspaces), LACK_WORKING_SPACE))
        set_width(workspaces, 1);
    return workspaces->width > 0;
}

static void borrow_one(struct workspaces *workspaces)
{
    uint64_t now = memory_now_ms(memory_of(workspaces)), bytes = bytes_each(workspaces);
    if (now < workspaces->retry_ms)
        return;
    if (bytes <= account_room(workspaces->account) && account_borrow(workspaces->account, bytes))
        set_width(workspaces, workspaces->width + 1);
    else
        workspaces->retry_ms = now + RETRY_MS;
}

void workspaces_submit(struct workspaces *workspaces, struct job *job)
{
    assert(workspaces->width > 0);
    queue_submit(&workspaces->queue, job);
    if (workspaces->width < MIN(workspaces->queue.pending, memory_of(workspaces)->workers->threads))
        borrow_one(workspaces);
}
