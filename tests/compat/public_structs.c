/* Prints what the library puts in each public struct, and fails if it writes past the end of one. */
#include <stdio.h>
#include <string.h>
#include <tfrd.h>

#define FENCE "nothing may write here"
#define FENCED(type)                                                                                                   \
    struct {                                                                                                           \
        type value;                                                                                                    \
        char fence[sizeof FENCE];                                                                                      \
    }

int main(int argc, char **argv)
{
    FENCED(tfrd_error) error = {.fence = FENCE};
    FENCED(tfrd_loader_info) loader_info = {.fence = FENCE};
    FENCED(tfrd_batch_info) batch_info = {.fence = FENCE};
    FENCED(tfrd_tensor) tensor = {.fence = FENCE};
    tfrd_loader *loader;
    tfrd_batch *batch;
    tfrd_options *options = tfrd_options_new();
    if (argc != 2 || tfrd_options_set(options, "source", argv[1], &error.value) ||
        tfrd_open(&loader, options, &error.value) ||
        tfrd_next_with_info(loader, &batch, &batch_info.value, -1, &error.value))
        return 1;
    tfrd_get_info(loader, &loader_info.value);
    tfrd_batch_get_info(batch, &batch_info.value);
    tfrd_batch_tensor(batch, "list", &tensor.value, &error.value);
    tfrd_options_set(options, "batch_size", "many", &error.value);

    const tfrd_loader_info *info = &loader_info.value;
    printf("%d %d %d %d %d\n", (int)info->records, (int)info->steps, (int)info->outputs, (int)info->batch_size,
           (int)info->nodes);
    printf("%d %d\n", (int)batch_info.value.rows, (int)batch_info.value.position);
    printf("%s %d %d %d\n", tensor.value.name, tensor.value.dtype, tensor.value.levels, (int)tensor.value.items[0]);
    printf("%d %d\n", error.value.code, (int)error.value.record);
    tfrd_batch_release(batch);
    tfrd_close(loader);
    tfrd_options_free(options);
    return strcmp(error.fence, FENCE) || strcmp(loader_info.fence, FENCE) || strcmp(batch_info.fence, FENCE) ||
           strcmp(tensor.fence, FENCE);
}
