#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/guard.h"
#include "base/likeness.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/pool.h"
#include "base/text.h"
#include "storage/name.h"
#include "storage/path.h"
#include "unit.h"

START_TEST(a_refused_charge_takes_nothing_from_any_account)
{
    struct budget all, one;
    struct charge first = {0}, second = {0};
    budget_init(&all, NULL, 100);
    budget_init(&one, &all, 80);
    ck_assert(charge_take(&first, &all, 50));
    ck_assert(!charge_take(&second, &one, 60));
    ck_assert_ptr_eq(budget_lacking(&one, 60), &all);
    ck_assert_ptr_eq(budget_lacking(&one, 90), &one);
    ck_assert_uint_eq(one.used, 0);
    ck_assert(charge_take(&second, &one, 50));
    charge_refund(&first);
    charge_refund(&second);
    ck_assert_uint_eq(all.used, 0);
    ck_assert_uint_eq(all.peak, 100);
}

static atomic_bool is_scan_over;

static void *charge_as_scans_do(void *budget)
{
    for (int i = 0; i < 300000; i++) {
        struct charge charge = {0};
        charge_force(&charge, budget, MiB);
        charge_refund(&charge);
    }
    is_scan_over = true;
    return NULL;
}

START_TEST(what_lasts_is_exact_while_another_thread_charges_what_passes)
{
    uv_loop_t loop;
    struct workers workers;
    struct memory memory;
    struct charge index = {0};
    uv_loop_init(&loop);
    ck_assert_int_eq(workers_init(&workers, &loop, 1), 0);
    memory_init(&memory, &workers, GiB);
    charge_force(&index, &memory.budget, KiB);

    pthread_t scan;
    size_t wrong = 0;
    ck_assert_int_eq(pthread_create(&scan, NULL, charge_as_scans_do, &memory.passing), 0);
    while (!is_scan_over)
        wrong += memory_lasting_bytes(&memory) != KiB;
    pthread_join(scan, NULL);
    ck_assert_uint_eq(wrong, 0);

    charge_refund(&index);
    ck_assert_uint_eq(memory_lasting_bytes(&memory), 0);
    memory_deinit(&memory);
    workers_deinit(&workers);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&loop), 0);
}

START_TEST(the_map_finds_every_node_with_a_hash_as_it_grows)
{
    static struct map_node nodes[1000];
    struct map map = {0};
    for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
        ck_assert(map_insert(&map, &nodes[i], i % 100 * 64));
    map_remove(&map, &nodes[107]);
    size_t found = 0;
    for (struct map_node *node = map_first(&map, 7 * 64); node; node = map_next(node))
        found += (node - nodes) % 100 == 7;
    ck_assert_uint_eq(found, 9);
    ck_assert_ptr_null(map_first(&map, 1));
    map_deinit(&map);
}

static atomic_int jobs_run;
static int jobs_done;

static void count_run(struct job *job)
{
    (void)job;
    jobs_run++;
}

static void count_done(struct job *job)
{
    (void)job;
    jobs_done++;
}

START_TEST(the_pool_runs_and_returns_every_job)
{
    static struct job jobs[500];
    uv_loop_t loop;
    struct pool pool;
    uv_loop_init(&loop);
    ck_assert_int_eq(pool_init(&pool, &loop, "test", 4, 4), 0);
    for (size_t i = 0; i < ARRAY_SIZE(jobs); i++) {
        jobs[i] = (struct job){.run = count_run, .done = count_done};
        queue_submit(&pool.common, &jobs[i]);
    }
    while (pool.pending)
        uv_run(&loop, UV_RUN_ONCE);
    pool_deinit(&pool);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&loop), 0);
    ck_assert_int_eq(jobs_run, 500);
    ck_assert_int_eq(jobs_done, 500);
}

static void read_byte(void *at)
{
    (void)*(volatile char *)at;
}

START_TEST(the_guard_survives_a_cut_mapping_twice)
{
    size_t page = (size_t)getpagesize();
    int fd = memfd_create("test", 0);
    ck_assert_int_eq(ftruncate(fd, (off_t)page), 0);
    char *data = mmap(NULL, 2 * page, PROT_READ, MAP_SHARED, fd, 0);
    ck_assert_ptr_null(guard_call(read_byte, data));
    for (int i = 0; i < 2; i++)
        ck_assert_ptr_eq(guard_call(read_byte, data + page), data + page);
}

START_TEST(utf16_becomes_utf8_and_a_cut_character_waits)
{
    struct buffer text = {0};
    static const uint8_t wide[] = {'a', 0, 0xe9, 0, 0xac, 0x20, 0x3d, 0xd8, 0x00, 0xde, 0x3d, 0xd8};
    iconv_t converter = iconv_open("UTF-8", "UTF-16LE");
    ck_assert_uint_eq(text_convert(&text, converter, (struct bytes){wide, sizeof wide}), 10);
    iconv_close(converter);
    ck_assert_mem_eq(text.data, "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80", 10);
    buffer_deinit(&text);
}

START_TEST(near_names_are_alike_and_others_are_not)
{
    ck_assert_uint_gt(likeness(bytes_of("lable"), bytes_of("label")),
                      likeness(bytes_of("image"), bytes_of("image/encoded")));
    ck_assert_uint_gt(likeness(bytes_of("image"), bytes_of("image/encoded")), 0);
    ck_assert_uint_eq(likeness(bytes_of("label"), bytes_of("width")), 0);
}

START_TEST(names_sort_naturally)
{
    static const char *const sorted[] = {"a", "a01", "a1", "a2", "a10", "a10b", "a99999999999999999999999", "b"};
    for (size_t i = 0; i < ARRAY_SIZE(sorted); i++) {
        for (size_t j = 0; j < ARRAY_SIZE(sorted); j++)
            ck_assert_msg((name_compare(sorted[i], sorted[j]) < 0) == (i < j), "%s and %s", sorted[i], sorted[j]);
    }
}

START_TEST(folding_a_path_never_climbs_above_the_root)
{
    char *rooted = path_join("home", "a", false);
    ck_assert_str_eq(rooted, "/home/a");
    free(rooted);
    char *kept = path_join("/a/b", "./c//../d/", false), *folded = path_join("/a", "../../../b/../c", true);
    ck_assert_str_eq(kept, "/a/b/c/../d");
    ck_assert_str_eq(folded, "/c");
    free(kept);
    free(folded);
}

UNIT_MAIN("base", a_refused_charge_takes_nothing_from_any_account,
          what_lasts_is_exact_while_another_thread_charges_what_passes,
          the_map_finds_every_node_with_a_hash_as_it_grows, the_pool_runs_and_returns_every_job,
          the_guard_survives_a_cut_mapping_twice, utf16_becomes_utf8_and_a_cut_character_waits,
          near_names_are_alike_and_others_are_not, names_sort_naturally, folding_a_path_never_climbs_above_the_root)
