#include "client/batch.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/dtype.h"

static bool read_output(struct output *output, const msgpack_object *object)
{
    const msgpack_object *fields = object->via.array.ptr;
    uint64_t numbers[3];
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size < 5 ||
        !(output->name = object_strdup(&fields[0])) ||
        !object_numbers(&(msgpack_object){MSGPACK_OBJECT_ARRAY, .via.array = {3, object->via.array.ptr + 1}}, numbers,
                        3) ||
        numbers[0] >= DTYPE_COUNT || numbers[1] > TFRD_MAX_AXES || numbers[2] % OUTPUT_ALIGNMENT ||
        fields[4].type != MSGPACK_OBJECT_ARRAY || fields[4].via.array.size > TFRD_MAX_AXES)
        return false;
    *output = (struct output){output->name, (tfrd_dtype)numbers[0], (unsigned)numbers[1], fields[4].via.array.size,
                              .offset = numbers[2]};
    for (unsigned a = 0; a < output->axes; a++) {
        const msgpack_object *size = &fields[4].via.array.ptr[a];
        output->shape[a] = size->via.i64;
        if ((size->type != MSGPACK_OBJECT_POSITIVE_INTEGER && size->type != MSGPACK_OBJECT_NEGATIVE_INTEGER) ||
            output->shape[a] < (a == 0 && !output->levels ? -1 : 0))
            return false;
    }
    return output->dtype != TFRD_BYTES || (output->levels && !output->axes);
}

struct catalog *catalog_new(const msgpack_object *outputs)
{
    size_t count = outputs ? outputs->via.array.size : 0;
    struct catalog *catalog = count ? calloc(1, sizeof *catalog + count * sizeof(struct output)) : NULL;
    if (!catalog)
        return NULL;
    catalog->references = 1;
    while (catalog->count < count) {
        struct output *output = &catalog->outputs[catalog->count];
        if (!read_output(output, &outputs->via.array.ptr[catalog->count++])) {
            catalog_unref(catalog);
            return NULL;
        }
        catalog->extent_count += output_is_variable(output) ? output->levels + 1 : 0;
    }
    /* A variable output has no offset of its own, so the field holds the place of its first extent. */
    for (size_t i = 0, extent = 0; i < count; i++) {
        if (output_is_variable(&catalog->outputs[i])) {
            catalog->outputs[i].offset = extent;
            extent += catalog->outputs[i].levels + 1;
        }
    }
    return catalog;
}

bool catalog_equals(const struct catalog *a, const struct catalog *b)
{
    bool same = a->count == b->count;
    for (const struct output *x = a->outputs, *y = b->outputs; same && x < a->outputs + a->count; x++, y++)
        same = strcmp(x->name, y->name) == 0 && x->dtype == y->dtype && x->levels == y->levels && x->axes == y->axes &&
               x->offset == y->offset && memcmp(x->shape, y->shape, sizeof x->shape) == 0;
    return same;
}

struct catalog *catalog_ref(struct catalog *catalog)
{
    catalog->references++;
    return catalog;
}

void catalog_unref(struct catalog *catalog)
{
    if (!catalog || atomic_fetch_sub(&catalog->references, 1) != 1)
        return;
    for (size_t i = 0; i < catalog->count; i++)
        free(catalog->outputs[i].name);
    free(catalog);
}

void catalog_describe(const struct catalog *catalog, size_t index, tfrd_tensor *tensor)
{
    const struct output *output = &catalog->outputs[index];
    *tensor = (tfrd_tensor){output->name, output->dtype, .axes = (int)output->axes + 1, .shape = {-1},
                            .levels = (int)output->levels};
    memcpy(tensor->shape + 1, output->shape, output->axes * sizeof *output->shape);
    for (unsigned level = 0; level < output->levels; level++)
        tensor->items[level] = -1;
}

int slots_new(struct slots **result, const struct message *message, int fd, tfrd_error *error)
{
    uint64_t count = message_number(message, "count", 0), size = message_number(message, "size", 0);
    uint64_t claim_size = message_number(message, "claims", 0) ? sizeof(slot_claim) : 0;
    struct stat status;
    if (fd < 0)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "the batches' memory did not arrive: this process has too many open files\n"
                         "  close some, or raise `ulimit -n`");
    bool fits = count && count <= MAX_SLOTS && size && size % OUTPUT_ALIGNMENT == 0 && fstat(fd, &status) == 0 &&
                size + claim_size <= (uint64_t)status.st_size / count;
    errno = EPROTO;
    struct slots *slots = fits ? malloc(sizeof *slots + count * sizeof *slots->freed) : NULL;
    void *data =
        slots ? mmap(NULL, count * (size + claim_size), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    int number = errno;
    close(fd);
    if (data == MAP_FAILED) {
        free(slots);
        error_system(error, number, "cannot map the batches' memory");
        return error->code = TFRD_ERROR_LIMIT;
    }
    *slots = (struct slots){1, message_number(message, "slab", 0), data, count, size};
    if (claim_size)
        slots->claims = (slot_claim *)(void *)(slots->data + count * size);
    *result = slots;
    return TFRD_OK;
}

static void slots_ref(struct slots *slots)
{
    slots->references++;
}

void slots_unref(struct slots *slots)
{
    if (!slots || atomic_fetch_sub(&slots->references, 1) != 1)
        return;
    for (tfrd_batch *batch = slots->returned, *next; batch; batch = next) {
        next = batch->next;
        free(batch);
    }
    munmap(slots->data, slots->count * (slots->size + (slots->claims ? sizeof(slot_claim) : 0)));
    free(slots);
}

void slots_collect(struct slots *slots)
{
    if (!slots->returned)
        return;
    tfrd_batch *batch = atomic_exchange(&slots->returned, NULL);
    while (batch) {
        tfrd_batch *next = batch->next;
        if (batch->is_lent)
            slots->lent--;
        if (slots->freed_count < slots->count) /* a daemon that sends one slot twice could overrun it */
            slots->freed[slots->freed_count++] = (uint32_t)batch->slot;
        free(batch);
        batch = next;
    }
}

/* Points `data` at `count` things of `size` bytes, if they lie inside the batch. */
static bool place(const tfrd_batch *batch, uint64_t offset, uint64_t count, uint64_t size, void **data, size_t *bytes)
{
    if (__builtin_mul_overflow(count, size, bytes) || count > INT64_MAX || offset % OUTPUT_ALIGNMENT ||
        offset > batch->info.size || *bytes > batch->info.size - offset)
        return false;
    *data = (uint8_t *)batch->info.data + offset;
    return true;
}

static bool describe(const tfrd_batch *batch, size_t index, tfrd_tensor *tensor)
{
    const struct output *output = &batch->catalog->outputs[index];
    const struct extent *extent = output_is_variable(output) ? batch->extents + output->offset : NULL;
    bool ok = true;
    catalog_describe(batch->catalog, index, tensor);
    for (unsigned level = 0; extent && level < output->levels; level++, extent++) {
        tensor->items[level] = (int64_t)(extent->count - 1);
        ok &= extent->count && place(batch, extent->offset, extent->count, sizeof(int64_t),
                                     (void **)&tensor->offsets[level], &tensor->size);
    }
    tensor->shape[0] = (int64_t)(extent && output->levels ? extent->count : batch->info.rows);
    if (extent && !output->levels)
        tensor->shape[1] = (int64_t)extent->count;
    uint64_t count = 1;
    for (int a = 0; a < tensor->axes; a++)
        ok &= tensor->shape[a] >= 0 && !__builtin_mul_overflow(count, tensor->shape[a], &count);
    return ok && place(batch, extent ? extent->offset : output->offset, count, dtype_size(output->dtype), &tensor->data,
                       &tensor->size);
}

static bool offsets_are_sound(const tfrd_tensor *tensor, uint64_t rows)
{
    bool ok = !tensor->levels || tensor->items[0] == (int64_t)rows;
    for (int level = 0; ok && level < tensor->levels; level++) {
        const int64_t *offsets = tensor->offsets[level];
        int64_t items = tensor->items[level];
        ok = offsets[0] == 0 &&
             offsets[items] == (level + 1 < tensor->levels ? tensor->items[level + 1] : tensor->shape[0]);
        uint64_t signs = 0; /* of each offset and of each length: unlike comparisons, this becomes vector code */
        for (int64_t i = 0; i < items; i++)
            signs |= (uint64_t)offsets[i + 1] | ((uint64_t)offsets[i + 1] - (uint64_t)offsets[i]);
        ok &= signs <= INT64_MAX;
    }
    return ok;
}

static bool read_batch(tfrd_batch *batch, const msgpack_object *item)
{
    const struct catalog *catalog = batch->catalog;
    struct slots *slots = batch->slots;
    msgpack_object head = *item, tail = *item;
    uint64_t numbers[BATCH_NUMBERS];
    if (item->type != MSGPACK_OBJECT_ARRAY || item->via.array.size != BATCH_NUMBERS + 2 * catalog->extent_count)
        return false;
    head.via.array.size = BATCH_NUMBERS;
    tail.via.array = (msgpack_object_array){item->via.array.size - BATCH_NUMBERS, item->via.array.ptr + BATCH_NUMBERS};
    if (!object_numbers(&head, numbers, BATCH_NUMBERS) ||
        !object_numbers(&tail, (uint64_t *)batch->extents, 2 * catalog->extent_count) ||
        numbers[BATCH_SLOT] >= slots->count || numbers[BATCH_BYTES] > slots->size)
        return false;
    batch->slot = numbers[BATCH_SLOT];
    batch->skipped = numbers[BATCH_SKIPPED];
    batch->info = (tfrd_batch_info){numbers[BATCH_EPOCH],
                                    numbers[BATCH_POSITION],
                                    numbers[BATCH_ROWS],
                                    false,
                                    slots->data + batch->slot * slots->size,
                                    numbers[BATCH_BYTES]};

    /* Fixed outputs that fitted once fit again, unless the batch has more rows or fewer bytes. */
    if (!catalog->extent_count && batch->info.rows <= slots->sound_rows && batch->info.size >= slots->sound_size)
        return true;
    for (size_t i = 0; i < catalog->count; i++) {
        tfrd_tensor tensor;
        if (!describe(batch, i, &tensor))
            return false;
    }
    slots->sound_rows = batch->info.rows;
    slots->sound_size = batch->info.size;
    return true;
}

static size_t batch_size(const struct catalog *catalog)
{
    return sizeof(tfrd_batch) + catalog->extent_count * sizeof(struct extent);
}

tfrd_batch *batch_receive(struct catalog *catalog, struct slots *slots, const msgpack_object *item)
{
    tfrd_batch *batch = slots ? malloc(batch_size(catalog)) : NULL;
    if (!batch)
        return NULL;
    *batch = (tfrd_batch){.catalog = catalog, .slots = slots};
    if (!read_batch(batch, item)) {
        free(batch);
        return NULL;
    }
    catalog_ref(catalog);
    slots_ref(slots);
    return batch;
}

static bool all_offsets_are_sound(const tfrd_batch *batch)
{
    for (size_t i = 0; batch->catalog->extent_count && i < batch->catalog->count; i++) {
        tfrd_tensor tensor;
        if (!describe(batch, i, &tensor) || !offsets_are_sound(&tensor, batch->info.rows))
            return false;
    }
    return true;
}

enum claim_result batch_claim(tfrd_batch *batch)
{
    if (batch->is_claimed)
        return CLAIM_HELD;
    uint32_t offered = SLOT_OFFERED;
    slot_claim *claims = batch->slots->claims;
    if (claims && !atomic_compare_exchange_strong(&claims[batch->slot], &offered, SLOT_CLAIMED))
        return CLAIM_REVOKED;
    batch->is_claimed = true;
    return all_offsets_are_sound(batch) ? CLAIM_HELD : CLAIM_MALFORMED;
}

void batch_lend(tfrd_batch *batch)
{
    batch->is_lent = true;
    batch->slots->lent++;
}

tfrd_batch *batch_copy(const tfrd_batch *batch)
{
    size_t size = batch_size(batch->catalog);
    tfrd_batch *copy = malloc(size + OUTPUT_ALIGNMENT + batch->info.size);
    if (!copy)
        return NULL;
    uint8_t *data = (uint8_t *)memcpy(copy, batch, size) + size;
    copy->info.data = memcpy(data + -(uintptr_t)data % OUTPUT_ALIGNMENT, batch->info.data, batch->info.size);
    copy->slots = NULL;
    catalog_ref(copy->catalog);
    return copy;
}

/* The same outputs, at the places that a batch of another size has for them. */
static struct catalog *catalog_moved(const struct catalog *catalog, const msgpack_object *offsets)
{
    bool fits = offsets && offsets->via.array.size == catalog->count;
    struct catalog *moved = fits ? calloc(1, sizeof *moved + catalog->count * sizeof(struct output)) : NULL;
    if (!moved)
        return NULL;
    moved->references = 1;
    moved->extent_count = catalog->extent_count;
    for (size_t i = 0; fits && i < catalog->count; i++) {
        struct output *output = &moved->outputs[moved->count++];
        const msgpack_object *offset = &offsets->via.array.ptr[i];
        *output = catalog->outputs[i];
        output->name = strdup(output->name);
        fits = output->name && offset->type == MSGPACK_OBJECT_POSITIVE_INTEGER;
        if (fits && !output_is_variable(output))
            output->offset = offset->via.u64;
    }
    if (fits)
        return moved;
    catalog_unref(moved);
    return NULL;
}

tfrd_batch *batch_from_answer(const struct catalog *catalog, const struct message *message, uint64_t rows)
{
    const msgpack_object *data = message_field(message, "data", MSGPACK_OBJECT_BIN);
    const msgpack_object *extents = message_field(message, "extents", MSGPACK_OBJECT_ARRAY);
    struct catalog *moved = catalog_moved(catalog, message_field(message, "offsets", MSGPACK_OBJECT_ARRAY));
    tfrd_batch *sent = moved && data && extents ? malloc(batch_size(catalog)) : NULL;
    tfrd_batch *batch = NULL;
    if (sent) {
        *sent = (tfrd_batch){.catalog = moved};
        sent->info = (tfrd_batch_info){.rows = rows, .data = (void *)data->via.bin.ptr, .size = data->via.bin.size};
        if (object_numbers(extents, (uint64_t *)sent->extents, 2 * catalog->extent_count))
            batch = batch_copy(sent);
    }
    free(sent);
    catalog_unref(moved);
    for (size_t i = 0; batch && i < catalog->count; i++) {
        tfrd_tensor tensor;
        if (!describe(batch, i, &tensor) || !offsets_are_sound(&tensor, rows)) {
            tfrd_batch_release(batch);
            return NULL;
        }
    }
    return batch;
}

void tfrd_batch_release(tfrd_batch *batch)
{
    if (!batch)
        return;
    struct slots *slots = batch->slots;
    catalog_unref(batch->catalog);
    if (!slots) {
        free(batch);
        return;
    }
    batch->next = slots->returned;
    while (!atomic_compare_exchange_weak(&slots->returned, &batch->next, batch))
        ;
    slots_unref(slots);
}

void copy_to_program(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
    memcpy(theirs, ours, MIN(their_size, our_size));
    if (their_size > our_size)
        memset((char *)theirs + our_size, 0, their_size - our_size);
}

void tfrd_batch_get_info_sized(const tfrd_batch *batch, tfrd_batch_info *info, size_t size)
{
    copy_to_program(info, size, &batch->info, sizeof batch->info);
}

const uint64_t *tfrd_batch_extents(const tfrd_batch *batch)
{
    _Static_assert(sizeof(struct extent) == 2 * sizeof(uint64_t), "an extent is a pair");
    return (const uint64_t *)batch->extents;
}

int tfrd_batch_tensor_at_sized(const tfrd_batch *batch, size_t index, tfrd_tensor *tensor, tfrd_error *error,
                               size_t size)
{
    if (index >= batch->catalog->count)
        return error_set(error, TFRD_ERROR_USAGE, "the batch has %zu outputs, and so no number %zu",
                         batch->catalog->count, index);
    tfrd_tensor whole;
    describe(batch, index, &whole);
    copy_to_program(tensor, size, &whole, sizeof whole);
    return TFRD_OK;
}

int tfrd_batch_tensor_sized(const tfrd_batch *batch, const char *name, tfrd_tensor *tensor, tfrd_error *error,
                            size_t size)
{
    for (size_t i = 0; i < batch->catalog->count; i++) {
        if (strcmp(batch->catalog->outputs[i].name, name) == 0)
            return tfrd_batch_tensor_at_sized(batch, i, tensor, error, size);
    }
    return error_set(error, TFRD_ERROR_USAGE, "the batch has no output named \"%s\"", name);
}
