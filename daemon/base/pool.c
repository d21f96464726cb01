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

/* ---- A worker ---- */

/* Of those with a job ready, the one that has had the least time; or NULL. */
static struct outlet *choose_outlet(const struct pool *pool)
{
    struct outlet *least = NULL, *outlet = pool->first_outlet;
    for (size_t left = pool->watched_outlets; left > 0; left--, outlet = outlet->next) {
        if (ring_ready(&outlet->ring) && (!least || outlet->spent_ns < least->spent_ns))
            least = outlet;
    }
    return least;
}

static void run_job(struct worker *worker, struct outlet *outlet, struct job *job)
{
    uint64_t guess_ns = outlet->last_job_ns, start_ns = uv_hrtime();
    job->queue_spent_ns = atomic_fetch_add(&outlet->spent_ns, guess_ns);
    worker->job_start_ns = start_ns;
    job->run(job);
    worker->job_start_ns = 0;
    job->spent_ns = uv_hrtime() - start_ns;
    outlet->last_job_ns = job->spent_ns;
    outlet->spent_ns += job->spent_ns - guess_ns;
    ring_finish(&outlet->ring);
}

static void hand_back(struct pool *pool, const struct outlet *outlet, struct job *job)
{
    bool can_wait = job->can_wait; /* the job may be freed as soon as it is on the stack */
    struct job *before = pool->finished;
    do
        job->finished_before = before;
    while (!atomic_compare_exchange_weak(&pool->finished, &before, job));
    if (can_wait && ring_waiting(&outlet->ring) > outlet->ring.width + 1)
        return;
    if (!atomic_exchange(&pool->is_loop_woken, true))
        eventfd_write(pool->wakeup_fd, 1);
}

/* Counts one sleeper as awake, if the limit allows. The caller must then ring the bell, or be that sleeper. */
static bool claim_sleeper(struct pool *pool)
{
    for (unsigned sleeping = pool->sleeping; sleeping > pool->least_sleeping;) {
        if (atomic_compare_exchange_weak(&pool->sleeping, &sleeping, sleeping - 1))
            return true;
    }
    return false;
}

/* It looks once more after it is counted, so that either it sees a new job or the loop sees it asleep. */
static void sleep_until_needed(struct pool *pool)
{
    pool->sleeping++;
    if (choose_outlet(pool) && claim_sleeper(pool))
        return;
    while (sem_wait(&pool->bell) != 0)
        continue;
}

/* A worker may take another job than the one that it was woken for, or that the end of its last has made ready. */
static void pass_on_wakeup(struct pool *pool)
{
    if (pool->sleeping > pool->least_sleeping && choose_outlet(pool) && claim_sleeper(pool))
        sem_post(&pool->bell);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    pthread_setname_np(pthread_self(), pool->name);
    while (!pool->is_closing) {
        bool is_one_too_many = pool->sleeping < pool->least_sleeping;
        struct outlet *outlet = is_one_too_many ? NULL : choose_outlet(pool);
        if (!outlet) {
            sleep_until_needed(pool);
            continue;
        }
        struct job *job = ring_take(&outlet->ring);
        if (!job)
            continue;
        pass_on_wakeup(pool);
        run_job(worker, outlet, job);
        hand_back(pool, outlet, job);
    }
    return NULL;
}

/* ---- How many are awake ---- */

/* A worker takes no signals but those of its own faults, which the SIGBUS guard needs. */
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

static size_t count_jobs(const struct pool *pool, uint32_t (*count_in)(const struct ring *ring))
{
    size_t count = 0;
    const struct outlet *outlet = pool->first_outlet;
    for (size_t left = pool->watched_outlets; left > 0; left--, outlet = outlet->next)
        count += count_in(&outlet->ring);
    return count;
}

/* A worker that is between two jobs is neither asleep nor busy, and will take the next. */
static bool wants_thread(const struct pool *pool)
{
    return pool->started < MIN(pool->most_awake, pool->capacity) && pool->started < count_jobs(pool, ring_active);
}

/* Finds workers for `count` jobs that have become ready. Where it cannot, those that are awake do the work. */
static void wake_workers(struct pool *pool, size_t count)
{
    for (; count > 0 && claim_sleeper(pool); count--)
        sem_post(&pool->bell);
    /* Even if each found a sleeper: an earlier job may have counted on one of them, while it was still awake. */
    while (wants_thread(pool) && start_thread(pool) == 0)
        continue;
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
    unsigned long_jobs = 0, asleep = 0;
    for (struct worker *worker = pool->workers; worker < pool->workers + pool->started; worker++) {
        uint64_t start_ns = worker->job_start_ns, now_ns = uv_hrtime();
        if (start_ns && now_ns > start_ns + LONG_JOB_MS * UINT64_C(1000000)) {
            long_jobs++;
            asleep += is_asleep(worker, now_ns);
        }
    }
    pool->most_awake = MIN(pool->threads + long_jobs, pool->most_threads + asleep);
    pool->least_sleeping = pool->started - MIN(pool->started, pool->most_awake);
    wake_workers(pool, count_jobs(pool, ring_ready));
    if (pool->finished) /* one that could wait has waited long enough */
        eventfd_write(pool->wakeup_fd, 1);
    if (pool->pending == 0)
        uv_timer_stop(timer);
}

/* ---- Outlets ---- */

/* It takes the first that is free, so that workers have few to watch. Fails only for want of memory. */
static bool borrow_outlet(struct queue *queue)
{
    struct pool *pool = queue->pool;
    struct outlet *outlet = pool->first_outlet;
    size_t count = 1;
    for (; outlet->is_lent; count++) {
        if (!outlet->next)
            outlet->next = calloc(1, sizeof *outlet);
        outlet = outlet->next;
        if (!outlet)
            return false;
    }
    assert(ring_waiting(&outlet->ring) == 0);
    outlet->is_lent = true;
    outlet->spent_ns = queue->spent_ns;
    outlet->last_job_ns = queue->last_job_ns;
    outlet->ring.width = queue->width;
    queue->outlet = outlet;
    pool->watched_outlets = MAX(pool->watched_outlets, count);
    return true;
}

static void watch_fewer_outlets(struct pool *pool)
{
    size_t needed = 0;
    const struct outlet *outlet = pool->first_outlet;
    for (size_t count = 1; count <= pool->watched_outlets; count++, outlet = outlet->next) {
        if (outlet->is_lent)
            needed = count;
    }
    pool->watched_outlets = needed;
}

static void fill_outlet(struct queue *queue)
{
    struct ring *ring = &queue->outlet->ring;
    size_t ready = 0;
    while (!list_is_empty(&queue->backlog) && ring_waiting(ring) < RING_JOBS)
        ready += ring_give(ring, container_of(list_shift(&queue->backlog), struct job, link));
    wake_workers(queue->pool, ready);
}

static void return_outlet(struct queue *queue)
{
    struct pool *pool = queue->pool;
    queue->spent_ns = queue->outlet->spent_ns;
    queue->last_job_ns = queue->outlet->last_job_ns;
    queue->outlet->is_lent = false;
    queue->outlet = NULL;
    watch_fewer_outlets(pool);
    if (!list_is_empty(&pool->lacking_outlets)) {
        struct queue *next = container_of(list_shift(&pool->lacking_outlets), struct queue, link);
        borrow_outlet(next); /* there is a free one */
        fill_outlet(next);
    }
}

/* Time that a queue did not use is not saved up. */
static void limit_lead(const struct pool *pool, struct outlet *outlet)
{
    uint64_t spent_ns = outlet->spent_ns;
    if (spent_ns + RESTED_LEAD_NS < pool->least_spent_ns)
        outlet->spent_ns += pool->least_spent_ns - RESTED_LEAD_NS - spent_ns;
}

/* ---- The loop's side ---- */

static void finish_job(struct pool *pool, struct job *job)
{
    struct queue *queue = job->queue;
    assert(queue->pending > 0 && pool->pending >= queue->pending);
    pool->pending--;
    pool->busy_ns += job->spent_ns;
    pool->least_spent_ns = MAX(pool->least_spent_ns, job->queue_spent_ns);
    queue->pending--;
    queue->finished++;
    if (queue->pending)
        fill_outlet(queue);
    else
        return_outlet(queue);
    job->done(job);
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

    while (!list_is_empty(&finished))
        finish_job(pool, container_of(list_shift(&finished), struct job, link));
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
                          .most_awake = threads,
                          .capacity = capacity,
                          .workers = calloc(capacity, sizeof *pool->workers),
                          .first_outlet = calloc(1, sizeof *pool->first_outlet)};
    list_init(&pool->lacking_outlets);
    sem_init(&pool->bell, 0, 0);
    queue_init(&pool->common, pool, threads);
    uv_timer_init(loop, &pool->long_job_timer);
    int failure = pool->workers && pool->first_outlet ? listen_for_jobs(pool, loop) : ENOMEM;
    if (!failure)
        failure = start_thread(pool);
    if (failure) {
        free(pool->workers);
        free(pool->first_outlet);
    }
    return failure;
}

void pool_deinit(struct pool *pool)
{
    assert(pool->pending == 0);
    pool->is_closing = true;
    for (unsigned i = 0; i < pool->started; i++)
        sem_post(&pool->bell);
    for (unsigned i = 0; i < pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    for (struct outlet *outlet = pool->first_outlet, *next; outlet; outlet = next) {
        next = outlet->next;
        free(outlet);
    }
    free(pool->workers);
    sem_destroy(&pool->bell);
    uv_close((uv_handle_t *)&pool->wakeup, NULL);
    close(pool->wakeup_fd);
    uv_close((uv_handle_t *)&pool->long_job_timer, NULL);
}

void queue_init(struct queue *queue, struct pool *pool, unsigned width)
{
    *queue = (struct queue){.pool = pool, .width = width};
    list_init(&queue->backlog);
    list_init(&queue->link);
}

void queue_set_width(struct queue *queue, unsigned width)
{
    queue->width = width;
    if (queue->outlet) {
        queue->outlet->ring.width = width;
        wake_workers(queue->pool, ring_ready(&queue->outlet->ring));
    }
}

void queue_submit(struct queue *queue, struct job *job)
{
    struct pool *pool = queue->pool;
    job->queue = queue;
    list_append(&queue->backlog, &job->link);
    pool->pending++;
    if (pool->threads < pool->most_threads && !uv_is_active((uv_handle_t *)&pool->long_job_timer))
        uv_timer_start(&pool->long_job_timer, discount_long_jobs, LONG_JOB_MS, LONG_JOB_MS);

    if (queue->pending++ == 0 && !borrow_outlet(queue))
        list_append(&pool->lacking_outlets, &queue->link);
    if (queue->outlet) {
        limit_lead(pool, queue->outlet);
        fill_outlet(queue);
    }
}
