/* Drives the C interface as an event loop would. The source holds "id" = 0..n-1, and "list" with id % 4 copies of it.
 */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tfrd.h>

static tfrd_error error;

#define require(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static _Noreturn void fail(const char *condition, int line)
{
    fprintf(stderr, "line %d: %s (%s)\n", line, condition, error.message);
    exit(EXIT_FAILURE);
}

static tfrd_loader *open_with(const char *source, const char *batch_size)
{
    tfrd_loader *loader;
    tfrd_options *options = tfrd_options_new();
    require(tfrd_options_set(options, "batch_size", "0", &error) == TFRD_ERROR_USAGE);
    require(!tfrd_options_set(options, "source", source, &error) &&
            !tfrd_options_set(options, "batch_size", batch_size, &error));
    require(!tfrd_open(&loader, options, &error));
    tfrd_options_free(options);
    return loader;
}

/* Never waits but in poll. */
static tfrd_batch *next_by_polling(tfrd_loader *loader)
{
    tfrd_batch *batch;
    int code;
    do
        require(poll(&(struct pollfd){tfrd_fd(loader), POLLIN}, 1, -1) == 1);
    while ((code = tfrd_next(loader, &batch, 0, &error)) == TFRD_AGAIN);
    require(code == TFRD_OK || code == TFRD_END);
    return batch;
}

static void *print_and_release(void *batch)
{
    tfrd_tensor id, list;
    tfrd_error own;
    require(!tfrd_batch_tensor(batch, "id", &id, &own) && !tfrd_batch_tensor(batch, "list", &list, &own));
    require(tfrd_batch_tensor(batch, "other", &id, &own) == TFRD_ERROR_USAGE);
    require(id.dtype == TFRD_INT64 && id.axes == 1 && list.levels == 1 && list.items[0] == id.shape[0]);
    for (int64_t row = 0, *ids = id.data, *offsets = list.offsets[0]; row < id.shape[0]; row++) {
        require(offsets[row + 1] - offsets[row] == ids[row] % 4);
        require(ids[row] % 4 == 0 || ((int64_t *)list.data)[offsets[row]] == ids[row]);
        printf("%lld\n", (long long)ids[row]);
    }
    tfrd_batch_release(batch);
    return NULL;
}

int main(int argc, char **argv)
{
    require(argc == 2);
    char state[TFRD_STATE_SIZE];
    tfrd_batch *held[100];
    tfrd_loader *loader = open_with(argv[1], "3");
    for (int i = 0; i < 100; i++)
        held[i] = next_by_polling(loader);
    require(!tfrd_save_state(loader, state, sizeof state, &error));
    tfrd_close(loader);

    loader = open_with(argv[1], "7");
    require(tfrd_load_state(loader, "{}", &error) == TFRD_ERROR_USAGE && !tfrd_load_state(loader, state, &error));
    for (tfrd_batch *batch = next_by_polling(loader); batch;) {
        pthread_t thread;
        require(pthread_create(&thread, NULL, print_and_release, batch) == 0);
        batch = next_by_polling(loader);
        pthread_join(thread, NULL);
    }
    tfrd_close(loader);
    for (int i = 0; i < 100; i++)
        print_and_release(held[i]);
    return 0;
}
