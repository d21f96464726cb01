#include "cli/statistics.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/values.h"
#include "feature/compile/expression.h"

#define MAX_NAME_WIDTH 40

/* One shard's numbers, as distances from its first, so that a small spread of large numbers is not rounded away. */
struct sums {
    uint64_t count, not_finite;
    long double min, max, first, distances, squares;
};

struct shard_sums {
    const struct schema *schema;
    struct sums *keys;
};

struct gathering {
    const struct shards *shards;
    const struct schema *schema;
    pthread_mutex_t lock;
    struct moments *all;
};

static inline void add_number(struct sums *sums, long double number)
{
    if (sums->count++ == 0) {
        sums->first = number;
        sums->min = number;
        sums->max = number;
    }
    sums->min = MIN(sums->min, number);
    sums->max = MAX(sums->max, number);
    long double distance = number - sums->first;
    sums->distances += distance;
    sums->squares += distance * distance;
}

static bool has_numbers(void *context, const struct schema_key *key)
{
    (void)context;
    return key->kinds & (SCHEMA_FLOAT | SCHEMA_INT64);
}

static int add_run(void *context, const struct schema_key *key, enum example_kind kind, struct bytes run,
                   tfrd_error *error)
{
    (void)error;
    const struct shard_sums *shard = context;
    struct sums *sums = &shard->keys[key - shard->schema->keys];
    if (kind == EXAMPLE_INT64) {
        struct wire wire = wire_of(run);
        for (uint64_t integer; wire_varint(&wire, &integer);)
            add_number(sums, (int64_t)integer);
    } else if (kind == EXAMPLE_FLOAT) {
        for (size_t at = 0; at + sizeof(float) <= run.size; at += sizeof(float)) {
            float real;
            memcpy(&real, run.data + at, sizeof real);
            if (isfinite(real))
                add_number(sums, real);
            else
                sums->not_finite++;
        }
    }
    return TFRD_OK;
}

static void merge(struct moments *moments, const struct sums *sums)
{
    moments->not_finite += sums->not_finite;
    if (!sums->count)
        return;
    moments->min = moments->count ? MIN(moments->min, sums->min) : sums->min;
    moments->max = moments->count ? MAX(moments->max, sums->max) : sums->max;

    long double own_mean = sums->first + sums->distances / sums->count;
    long double own_squares = MAX(sums->squares - sums->distances * sums->distances / sums->count, 0);
    long double gap = own_mean - moments->mean;
    long double share = (long double)sums->count / (moments->count + sums->count);
    moments->squares += own_squares + gap * gap * moments->count * share;
    moments->mean += gap * share;
    moments->count += sums->count;
}

static int gather_shard(void *context, size_t shard, atomic_uint_least64_t *progress, tfrd_error *error)
{
    struct gathering *gathering = context;
    const struct schema *schema = gathering->schema;
    struct shard_sums sums = {schema, calloc(schema->key_count + 1, sizeof(struct sums))};
    if (!sums.keys)
        return error_memory(error);
    struct value_visitor visitor = {.schema = schema, .wants = has_numbers, .visit = add_run, .context = &sums};
    int code = values_read(gathering->shards, shard, &visitor, progress, error);
    pthread_mutex_lock(&gathering->lock);
    for (size_t i = 0; i < schema->key_count; i++)
        merge(&gathering->all[i], &sums.keys[i]);
    pthread_mutex_unlock(&gathering->lock);
    free(sums.keys);
    return code;
}

int statistics_gather(const struct shards *shards, const struct schema *schema, struct moments **all, tfrd_error *error)
{
    *all = calloc(schema->key_count + 1, sizeof **all);
    if (!*all)
        return error_memory(error);
    struct gathering gathering = {shards, schema, PTHREAD_MUTEX_INITIALIZER, *all};
    return shards_each(shards, "reading", gather_shard, &gathering, error);
}

/* Of the whole population, as NumPy's std. */
static double deviation_of(const struct moments *moments)
{
    return sqrt((double)(moments->squares / moments->count));
}

static void print_row(const struct schema_key *key, const struct moments *moments, int width)
{
    struct buffer name = {0};
    expression_append_key(&name, (struct bytes){(const uint8_t *)key->name, key->name_size});
    if (buffer_printf(&name, "%s", key->is_list ? "[]" : ""))
        printf("%-*s", width, name.data);
    buffer_deinit(&name);
    if (moments->count) {
        printf(key->kinds & SCHEMA_FLOAT ? "  %13.7Lg  %13.7Lg" : "  %13.0Lf  %13.0Lf", moments->min, moments->max);
        printf("  %13.7Lg  %13.7g", moments->mean, deviation_of(moments));
    }
    if (moments->not_finite)
        printf("  without %" PRIu64 " that are nan or infinite", moments->not_finite);
    putchar('\n');
}

void statistics_print(const struct schema *schema, const struct moments *all)
{
    int width = 0;
    for (size_t i = 0; i < schema->key_count; i++) {
        const struct schema_key *key = &schema->keys[i];
        if (has_numbers(NULL, key))
            width = MAX(MAX(width, 3), (int)MIN(key->name_size, MAX_NAME_WIDTH) + 2 * key->is_list);
    }
    if (!width) {
        puts("\nno key holds int64 or float32 numbers");
        return;
    }
    printf("\n%-*s  %13s  %13s  %13s  %13s\n", width, "key", "minimum", "maximum", "mean", "deviation");
    for (size_t i = 0; i < schema->key_count; i++) {
        if (has_numbers(NULL, &schema->keys[i]))
            print_row(&schema->keys[i], &all[i], width);
    }
}

static json_t *json_bound(const struct schema_key *key, long double bound)
{
    return key->kinds & SCHEMA_FLOAT ? json_real((double)bound) : json_integer((json_int_t)bound);
}

json_t *statistics_json(const struct schema_key *key, const struct moments *moments)
{
    if (!has_numbers(NULL, key))
        return NULL;
    json_t *object =
        json_pack("{sI sI}", "count", (json_int_t)moments->count, "not_finite", (json_int_t)moments->not_finite);
    if (moments->count) {
        json_object_set_new(object, "minimum", json_bound(key, moments->min));
        json_object_set_new(object, "maximum", json_bound(key, moments->max));
        json_object_set_new(object, "mean", json_real((double)moments->mean));
        json_object_set_new(object, "deviation", json_real(deviation_of(moments)));
    }
    return object;
}
