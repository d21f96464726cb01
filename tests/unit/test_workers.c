#include <semaphore.h>
#include <unistd.h>

#include "base/workers.h"
#include "unit.h"

#define HOUR_NS UINT64_C(3600000000000)

struct test_job {
    struct job job;
    sem_t *gate; /* that it waits at, or NULL */
    int ran_as;  /* its place among all that have started */
    bool is_done;
};

static uv_loop_t loop;
static struct workers workers;
static struct pool pool;
static atomic_int started;

static void run(struct job *job)
{
    struct test_job *test = container_of(job, struct test_job, job);
    test->ran_as = started++;
    if (test->gate)
        sem_wait(test->gate);
}

static void done(struct job *job)
{
    container_of(job, struct test_job, job)->is_done = true;
}

static struct job *prepare(struct test_job *test, sem_t *gate)
{
    *test = (struct test_job){{.run = run, .done = done}, gate};
    return &test->job;
}

static void await(const struct test_job *test)
{
    while (!test->is_done)
        uv_run(&loop, UV_RUN_ONCE);
}

static void start(unsigned threads)
{
    started = 0;
    uv_loop_init(&loop);
    ck_assert_int_eq(workers_init(&workers, &loop, threads), 0);
}

static void finish(void)
{
    for (enum work_kind kind = 0; kind < WORK_KINDS; kind++) {
        while (workers_pending(&workers, kind))
            uv_run(&loop, UV_RUN_ONCE);
    }
    workers_deinit(&workers);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&loop), 0);
}

/* Also a pool of a fixed size, which has no timer. */
static void start_with_pool(unsigned threads)
{
    start(1);
    ck_assert_int_eq(pool_init(&pool, &loop, "test", threads, threads), 0);
}

static void finish_with_pool(void)
{
    pool_deinit(&pool);
    finish();
}

/* Each of these tests would hang if its job had to wait for those at the gate. */

START_TEST(a_stalled_device_takes_no_worker_from_another_or_from_an_open)
{
    static struct test_job stalled[2][100], healthy[3];
    sem_t gate;
    sem_init(&gate, 0, 0);
    start(1);
    for (size_t i = 0; i < 100; i++) {
        workers_submit_read(&workers, WORK_LOAD, 1, 4, prepare(&stalled[0][i], &gate));
        workers_submit_read(&workers, WORK_SCAN, 1, 4, prepare(&stalled[1][i], &gate));
    }
    workers_submit_read(&workers, WORK_LOAD, 2, 0, prepare(&healthy[0], NULL));
    workers_submit_read(&workers, WORK_SCAN, 2, 0, prepare(&healthy[1], NULL));
    workers_submit_read(&workers, WORK_OPEN, 1, 0, prepare(&healthy[2], NULL));
    for (size_t i = 0; i < ARRAY_SIZE(healthy); i++)
        await(&healthy[i]);
    ck_assert_int_le(started, 2 * 4 + 3);
    ck_assert_uint_eq(workers_reads_pending(&workers, WORK_LOAD, 1), 100);
    for (size_t i = 0; i < 200; i++)
        sem_post(&gate);
    finish();
}

START_TEST(jobs_that_hang_stop_counting_against_the_workers)
{
    struct test_job hanging[30], other;
    struct queue queues[2];
    sem_t gate;
    sem_init(&gate, 0, 0);
    start(3);
    ck_assert_uint_lt(workers.pools[WORK_FILL].most_threads, ARRAY_SIZE(hanging));
    queue_init(&queues[0], &workers.pools[WORK_FILL], ARRAY_SIZE(hanging));
    queue_init(&queues[1], &workers.pools[WORK_FILL], 1);
    for (size_t i = 0; i < ARRAY_SIZE(hanging); i++)
        queue_submit(&queues[0], prepare(&hanging[i], &gate));
    queue_submit(&queues[1], prepare(&other, NULL));
    await(&other);
    for (size_t i = 0; i < ARRAY_SIZE(hanging); i++)
        sem_post(&gate);
    finish();
}

START_TEST(the_queue_that_has_had_least_time_is_served_first)
{
    struct test_job heavy[3], light[20];
    struct queue heavy_queue, light_queue;
    sem_t gate;
    sem_init(&gate, 0, 0);
    start_with_pool(1);
    queue_init(&heavy_queue, &pool, 1);
    queue_init(&light_queue, &pool, 1);
    heavy_queue.spent_ns = HOUR_NS;
    for (size_t i = 0; i < ARRAY_SIZE(heavy); i++)
        queue_submit(&heavy_queue, prepare(&heavy[i], i == 0 ? &gate : NULL));
    for (size_t i = 0; i < ARRAY_SIZE(light); i++)
        queue_submit(&light_queue, prepare(&light[i], NULL));
    sem_post(&gate);
    await(&heavy[2]);
    await(&light[19]);
    ck_assert_int_lt(light[19].ran_as, heavy[1].ran_as);
    finish_with_pool();
}

/* Submits itself again and again, and sees how many of its queue run beside it. */
struct busy_job {
    struct job job;
    struct busy_queue *owner;
    unsigned runs, rounds_left;
};

static struct busy_queue {
    struct queue queue;
    atomic_uint running;
    atomic_bool was_too_wide;
    struct busy_job jobs[2 * RING_JOBS];
} busy[6];

static void run_busily(struct job *job)
{
    struct busy_job *self = container_of(job, struct busy_job, job);
    if (++self->owner->running > self->owner->queue.width)
        self->owner->was_too_wide = true;
    if (self->runs++ % 16 == 0)
        sched_yield();
    self->owner->running--;
}

static void submit_again(struct job *job)
{
    struct busy_job *self = container_of(job, struct busy_job, job);
    if (--self->rounds_left)
        queue_submit(&self->owner->queue, job);
}

START_TEST(each_job_runs_once_and_no_queue_outgrows_its_width)
{
    static const unsigned job_counts[] = {1, 1, 2, 9, RING_JOBS, 2 * RING_JOBS}, widths[] = {1, 3, 1, 2, 3, 8};
    const unsigned total = 20 * RING_JOBS;
    start_with_pool(8);
    for (size_t q = 0; q < ARRAY_SIZE(busy); q++) {
        queue_init(&busy[q].queue, &pool, widths[q]);
        for (struct busy_job *job = busy[q].jobs; job < busy[q].jobs + job_counts[q]; job++) {
            *job = (struct busy_job){{.run = run_busily, .done = submit_again, .can_wait = q % 2}, &busy[q]};
            job->rounds_left = total / job_counts[q];
            queue_submit(&busy[q].queue, &job->job);
        }
    }
    while (pool.pending)
        uv_run(&loop, UV_RUN_ONCE);
    for (size_t q = 0; q < ARRAY_SIZE(busy); q++) {
        ck_assert(!busy[q].was_too_wide);
        for (size_t i = 0; i < job_counts[q]; i++)
            ck_assert_uint_eq(busy[q].jobs[i].runs, total / job_counts[q]);
    }
    finish_with_pool();
}

static pthread_barrier_t meeting;

static void meet(struct job *job)
{
    (void)job;
    pthread_barrier_wait(&meeting);
}

/* Each job needs a worker of its own, and this pool has no timer to make up for a lost wake-up. Odd rounds take the
 * jobs from one queue that is too narrow at first. */
START_TEST(jobs_that_wait_for_each_other_all_get_a_worker)
{
    enum { JOBS = 4 };
    struct test_job jobs[JOBS];
    struct queue queues[JOBS];
    start_with_pool(JOBS);
    pthread_barrier_init(&meeting, NULL, JOBS);
    for (size_t i = 0; i < JOBS; i++)
        queue_init(&queues[i], &pool, 1);
    for (int round = 0; round < 4000; round++) {
        queue_set_width(&queues[0], 1);
        for (size_t i = 0; i < JOBS; i++) {
            jobs[i] = (struct test_job){{.run = meet, .done = done}};
            queue_submit(&queues[round % 2 ? 0 : i], &jobs[i].job);
        }
        while (round % 4 == 1 && pool.sleeping < pool.started - 1)
            sched_yield();
        queue_set_width(&queues[0], round % 2 ? JOBS : 1);
        for (size_t i = 0; i < JOBS; i++)
            await(&jobs[i]);
    }
    ck_assert_uint_eq(queues[0].finished, 2000 + 2000 * JOBS);
    ck_assert_uint_eq(pool.watched_outlets, 0);
    finish_with_pool();
}

static void run_slowly(struct job *job)
{
    (void)job;
    usleep(1000);
}

START_TEST(a_worker_that_stood_in_for_a_long_job_goes_back_to_sleep)
{
    struct test_job hanging, other;
    struct busy_queue *crowd = &busy[0];
    struct pool *fill = &workers.pools[WORK_FILL];
    sem_t gate;
    sem_init(&gate, 0, 0);
    start(1);
    queue_init(&crowd->queue, fill, 2);
    for (struct busy_job *job = crowd->jobs; job < crowd->jobs + RING_JOBS; job++)
        *job = (struct busy_job){{.run = run_slowly, .done = submit_again}, crowd, .rounds_left = UINT_MAX};
    queue_submit(&crowd->queue, prepare(&hanging, &gate));
    queue_submit(&crowd->queue, prepare(&other, NULL));
    await(&other);
    for (size_t i = 0; i < RING_JOBS; i++)
        queue_submit(&crowd->queue, &crowd->jobs[i].job);
    sem_post(&gate);
    while (!hanging.is_done || fill->sleeping < fill->started - 1)
        uv_run(&loop, UV_RUN_ONCE);
    ck_assert_uint_ge(fill->started, 2);
    for (size_t i = 0; i < RING_JOBS; i++)
        crowd->jobs[i].rounds_left = 1;
    finish();
}

START_TEST(a_queue_saves_up_no_time_while_it_rests)
{
    struct test_job steady[2], rested[2];
    struct queue steady_queue, rested_queue;
    sem_t gate;
    sem_init(&gate, 0, 0);
    start_with_pool(1);
    queue_init(&steady_queue, &pool, 1);
    queue_init(&rested_queue, &pool, 1);
    steady_queue.spent_ns = HOUR_NS;
    queue_submit(&steady_queue, prepare(&steady[0], NULL));
    await(&steady[0]);

    /* The first of the rested queue's jobs uses up its lead. */
    queue_submit(&rested_queue, prepare(&rested[0], &gate));
    queue_submit(&rested_queue, prepare(&rested[1], NULL));
    queue_submit(&steady_queue, prepare(&steady[1], NULL));
    while (started < 2)
        sched_yield();
    usleep(1000 * 20 + steady[0].job.spent_ns / 1000);
    sem_post(&gate);
    await(&rested[1]);
    await(&steady[1]);
    ck_assert_int_lt(steady[1].ran_as, rested[1].ran_as);
    finish_with_pool();
}

UNIT_MAIN("workers", jobs_that_wait_for_each_other_all_get_a_worker,
          a_worker_that_stood_in_for_a_long_job_goes_back_to_sleep, a_queue_saves_up_no_time_while_it_rests,
          each_job_runs_once_and_no_queue_outgrows_its_width,
          a_stalled_device_takes_no_worker_from_another_or_from_an_open,
          jobs_that_hang_stop_counting_against_the_workers, the_queue_that_has_had_least_time_is_served_first)
