#include "base/pool.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

/* Called and left with the lock held. Returns NULL when the pool closes. */
static struct job *await_job(struct pool *pool)
{
    while (list_is_empty(&pool->queued)) {
        if (pool->is_closing)
            return NULL;
        pool->sleeping++;
        pthread_cond_wait(&pool->has_work, &pool->lock);
        pool->sleeping--;
    }
    pool->queued_count--;
    return container_of(list_shift(&pool->queued), struct job, link);
}

static void *work(void *argument)
{
    struct pool *pool = argument;
    void *local = NULL;
    pthread_setname_np(pthread_self(), pool->name);

    pthread_mutex_lock(&pool->lock);
    for (struct job *job; (job = await_job(pool));) {
        pthread_mutex_unlock(&pool->lock);
        uint64_t start = uv_hrtime();
        job->run(job, &local);
        pool->busy_ns += uv_hrtime() - start;

        pthread_mutex_lock(&pool->lock);
        list_append(&pool->finished, &job->link);
        pthread_mutex_unlock(&pool->lock);
        uv_async_send(&pool->wakeup);
        pthread_mutex_lock(&pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    if (local && pool->free_local)
        pool->free_local(local);
    return NULL;
}

/* A worker takes no signals but those of its own faults, which the SIGBUS guard needs. */
static int start_thread(struct pool *pool)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int failure = pthread_create(&pool->threads[pool->started], NULL, work, pool);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool->started += failure == 0;
    return failure;
}

static void on_finished(uv_async_t *wakeup)
{
    struct pool *pool = container_of(wakeup, struct pool, wakeup);
    struct list finished;
    list_init(&finished);
    pthread_mutex_lock(&pool->lock);
    list_splice(&finished, &pool->finished);
    pthread_mutex_unlock(&pool->lock);

    while (!list_is_empty(&finished)) {
        struct job *job = container_of(list_shift(&finished), struct job, link);
        pool->pending--;
        job->done(job);
    }
}

int pool_init(struct pool *pool, uv_loop_t *loop, const char *name, unsigned threads, void (*free_local)(void *))
{
    *pool = (struct pool){.name = name,
                          .free_local = free_local,
                          .limit = threads,
                          .threads = calloc(threads, sizeof(pthread_t)),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_work = PTHREAD_COND_INITIALIZER};
    list_init(&pool->queued);
    list_init(&pool->finished);
    int failure = pool->threads ? -uv_async_init(loop, &pool->wakeup, on_finished) : ENOMEM;
    if (!failure)
        failure = start_thread(pool);
    if (failure)
        free(pool->threads);
    return failure;
}

void pool_deinit(struct pool *pool)
{
    assert(pool->pending == 0);
    pthread_mutex_lock(&pool->lock);
    pool->is_closing = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool->threads);
    uv_close((uv_handle_t *)&pool->wakeup, NULL);
}

void pool_submit(struct pool *pool, struct job *job)
{
    pool->pending++;
    pthread_mutex_lock(&pool->lock);
    list_append(&pool->queued, &job->link);
    bool has_sleeper = ++pool->queued_count <= pool->sleeping;
    pthread_mutex_unlock(&pool->lock);

    if (has_sleeper)
        pthread_cond_signal(&pool->has_work);
    else if (pool->started < pool->limit && pool->pending > pool->started)
        start_thread(pool); /* if it cannot, the threads that there are do the work */
}
