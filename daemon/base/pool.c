#include "base/pool.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#define LONG_JOB_MS 50
#define ASLEEP_NS 300000000 /* without any CPU time, after which a job is taken to wait for something */
#define MOST_ASLEEP 1024
#define RESTED_LEAD_NS 10000000 /* by which a queue that comes back from a rest may overtake the busy ones */

static size_t ready_jobs(const struct queue *queue)
{
    return queue->running < queue->width ? MIN(queue->queued, queue->width - queue->running) : 0;
}

/* After a change to a queue that had `ready_before` ready jobs. The lock is held. */
static void recount(struct queue *queue, size_t ready_before)
{
    struct pool *pool = queue->pool;
    size_t ready = ready_jobs(queue);
    pool->ready_jobs = pool->ready_jobs - ready_before + ready;
    if (ready && !ready_before)
        list_append(&pool->ready_queues, &queue->link);
    else if (!ready)
        list_remove(&queue->link);
}

static struct job *take_job(struct pool *pool)
{
    struct queue *least = list_first(&pool->ready_queues, struct queue, link);
    list_for_each (queue, &pool->ready_queues, struct queue, link) {
        if (queue->spent_ns < least->spent_ns)
            least = queue;
    }
    size_t ready_before = ready_jobs(least);
    pool->least_spent_ns = MAX(pool->least_spent_ns, least->spent_ns);
    pool->running++;
    least->running++;
    least->queued--;
    recount(least, ready_before);
    return container_of(list_shift(&least->jobs), struct job, link);
}

static void hand_back(struct pool *pool, struct job *job, bool wakes_loop)
{
    struct job *before = pool->finished;
    do
        job->finished_before = before;
    while (!atomic_compare_exchange_weak(&pool->finished, &before, job));
    if (wakes_loop && !atomic_exchange(&pool->is_loop_woken, true))
        eventfd_write(pool->wakeup_fd, 1);
}

/* One job in a worker's hands. */
struct turn {
    struct job *job; /* or NULL */
    uint64_t guess_ns;
};

/* These two need the lock. */

static struct turn begin_turn(struct worker *worker, uint64_t now_ns)
{
    struct pool *pool = worker->pool;
    if (pool->ready_jobs == 0 || pool->running >= pool->most_running)
        return (struct turn){0};
    struct job *job = take_job(pool);
    worker->job_start_ns = now_ns;
    job->queue->spent_ns += job->queue->last_job_ns;
    return (struct turn){job, job->queue->last_job_ns};
}

static void end_turn(struct worker *worker, struct turn turn, uint64_t now_ns)
{
    struct pool *pool = worker->pool;
    struct queue *queue = turn.job->queue;
    size_t ready_before = ready_jobs(queue);
    queue->last_job_ns = now_ns - worker->job_start_ns;
    queue->spent_ns = queue->spent_ns - turn.guess_ns + queue->last_job_ns;
    queue->running--;
    pool->running--;
    pool->busy_ns += queue->last_job_ns;
    worker->job_start_ns = 0;
    recount(queue, ready_before);
}

/* Has no job when the pool closes. */
static struct turn await_turn(struct worker *worker)
{
    struct pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    struct turn turn = begin_turn(worker, uv_hrtime());
    while (!turn.job && !pool->is_closing) {
        pool->sleeping++;
        pthread_cond_wait(&pool->has_work, &pool->lock);
        pool->sleeping--;
        turn = begin_turn(worker, uv_hrtime());
    }
    pthread_mutex_unlock(&pool->lock);
    return turn;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    pthread_setname_np(pthread_self(), pool->name);

    /* A busy worker takes the lock once for each job. */
    for (struct turn turn = await_turn(worker); turn.job;) {
        turn.job->run(turn.job);
        uint64_t now_ns = uv_hrtime();
        pthread_mutex_lock(&pool->lock);
        end_turn(worker, turn, now_ns);
        struct turn next = begin_turn(worker, now_ns);
        bool wakes_loop = !turn.job->can_wait || turn.job->queue->queued <= turn.job->queue->width;
        pthread_mutex_unlock(&pool->lock);
        hand_back(pool, turn.job, wakes_loop); /* its queue may be freed from here on */
        turn = next.job ? next : await_turn(worker);
    }
    return NULL;
}

/* A worker takes no signals but those of its own faults, which the SIGBUS guard needs. The lock is held. */
static int start_thread(struct pool *pool)
{
    struct worker *worker = &pool->workers[pool->started];
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    worker->pool = pool;
    int failure = pthread_create(&worker->thread, NULL, work, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool->started += failure == 0;
    return failure;
}

/* Finds workers for `count` jobs that have become ready, and gives up the lock. */
static void wake_and_unlock(struct pool *pool, size_t count)
{
    size_t can_run = MIN(pool->ready_jobs, pool->most_running - MIN(pool->running, pool->most_running));
    while (pool->started - pool->running < can_run && pool->started < pool->capacity) {
        if (start_thread(pool))
            break; /* the threads that there are do the work */
    }
    size_t signals = MIN(MIN(count, can_run), pool->sleeping);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < signals; i++)
        pthread_cond_signal(&pool->has_work);
}

static bool is_asleep(struct worker *worker, uint64_t now_ns)
{
    clockid_t clock;
    struct timespec time;
    if (pthread_getcpuclockid(worker->thread, &clock) != 0 || clock_gettime(clock, &time) != 0)
        return false;
    uint64_t cpu_ns = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
    if (cpu_ns != worker->cpu_ns)
        worker->cpu_moved_ns = now_ns;
    worker->cpu_ns = cpu_ns;
    return now_ns - worker->cpu_moved_ns > ASLEEP_NS;
}

static void discount_long_jobs(uv_timer_t *timer)
{
    struct pool *pool = container_of(timer, struct pool, long_job_timer);
    pthread_mutex_lock(&pool->lock);
    uint64_t now_ns = uv_hrtime();
    unsigned long_jobs = 0, asleep = 0;
    for (struct worker *worker = pool->workers; worker < pool->workers + pool->started; worker++) {
        if (worker->job_start_ns && now_ns - worker->job_start_ns > LONG_JOB_MS * UINT64_C(1000000)) {
            long_jobs++;
            asleep += is_asleep(worker, now_ns);
        }
    }
    pool->most_running = MIN(pool->threads + long_jobs, pool->most_threads + asleep);
    wake_and_unlock(pool, long_jobs);
    if (pool->finished) /* one that could wait has waited long enough */
        eventfd_write(pool->wakeup_fd, 1);
    if (pool->pending == 0)
        uv_timer_stop(timer);
}

static void on_finished(uv_poll_t *wakeup, int status, int events)
{
    (void)status;
    (void)events;
    struct pool *pool = container_of(wakeup, struct pool, wakeup);
    eventfd_t count;
    eventfd_read(pool->wakeup_fd, &count);
    pool->is_loop_woken = false;
    struct list finished;
    list_init(&finished);
    for (struct job *job = atomic_exchange(&pool->finished, NULL); job; job = job->finished_before)
        list_append(finished.next, &job->link); /* in front, which restores their order */

    while (!list_is_empty(&finished)) {
        struct job *job = container_of(list_shift(&finished), struct job, link);
        pool->pending--;
        job->queue->pending--;
        job->queue->finished++;
        job->done(job);
    }
}

static int listen_for_jobs(struct pool *pool, uv_loop_t *loop)
{
    pool->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (pool->wakeup_fd < 0)
        return errno;
    int failure = uv_poll_init(loop, &pool->wakeup, pool->wakeup_fd);
    return failure ? -failure : -uv_poll_start(&pool->wakeup, UV_READABLE, on_finished);
}

int pool_init(struct pool *pool, uv_loop_t *loop, const char *name, unsigned threads, unsigned most_threads)
{
    assert(threads > 0 && threads <= most_threads);
    unsigned capacity = threads < most_threads ? most_threads + MOST_ASLEEP : threads;
    *pool = (struct pool){.name = name,
                          .threads = threads,
                          .most_threads = most_threads,
                          .most_running = threads,
                          .capacity = capacity,
                          .workers = calloc(capacity, sizeof *pool->workers),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_work = PTHREAD_COND_INITIALIZER};
    list_init(&pool->ready_queues);
    queue_init(&pool->common, pool, threads);
    uv_timer_init(loop, &pool->long_job_timer);
    int failure = pool->workers ? listen_for_jobs(pool, loop) : ENOMEM;
    if (!failure) {
        pthread_mutex_lock(&pool->lock);
        failure = start_thread(pool);
        pthread_mutex_unlock(&pool->lock);
    }
    if (failure)
        free(pool->workers);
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
        pthread_join(pool->workers[i].thread, NULL);
    free(pool->workers);
    uv_close((uv_handle_t *)&pool->wakeup, NULL);
    close(pool->wakeup_fd);
    uv_close((uv_handle_t *)&pool->long_job_timer, NULL);
}

void queue_init(struct queue *queue, struct pool *pool, unsigned width)
{
    *queue = (struct queue){.pool = pool, .width = width};
    list_init(&queue->link);
    list_init(&queue->jobs);
}

void queue_set_width(struct queue *queue, unsigned width)
{
    pthread_mutex_lock(&queue->pool->lock);
    size_t ready_before = ready_jobs(queue);
    queue->width = width;
    recount(queue, ready_before);
    wake_and_unlock(queue->pool, ready_jobs(queue));
}

void queue_submit(struct queue *queue, struct job *job)
{
    struct pool *pool = queue->pool;
    job->queue = queue;
    queue->pending++;
    pool->pending++;
    if (pool->threads < pool->most_threads && !uv_is_active((uv_handle_t *)&pool->long_job_timer))
        uv_timer_start(&pool->long_job_timer, discount_long_jobs, LONG_JOB_MS, LONG_JOB_MS);

    pthread_mutex_lock(&pool->lock);
    size_t ready_before = ready_jobs(queue);
    if (queue->spent_ns + RESTED_LEAD_NS < pool->least_spent_ns) /* time that it did not use is not saved up */
        queue->spent_ns = pool->least_spent_ns - RESTED_LEAD_NS;
    list_append(&queue->jobs, &job->link);
    queue->queued++;
    recount(queue, ready_before);
    wake_and_unlock(pool, 1);
}
