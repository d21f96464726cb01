/* Reads one epoch, and adds up an integer feature.
 *
 *     cc sum.c -o sum $(pkg-config --cflags --libs tfrd)
 *     ./sum 'data/train-*' label
 */
#include <inttypes.h>
#include <stdio.h>
#include <tfrd.h>

static int open_loader(tfrd_loader **loader, const char *source, const char *expression, tfrd_error *error)
{
    tfrd_options *options = tfrd_options_new();
    int failed = tfrd_options_set(options, "source", source, error) ||
                 tfrd_options_set(options, "batch_size", "256", error) ||
                 tfrd_options_add_feature(options, "x", expression, error) || tfrd_open(loader, options, error);
    tfrd_options_free(options);
    return failed;
}

int main(int argc, char **argv)
{
    tfrd_error error;
    tfrd_loader *loader;
    if (argc != 3) {
        fprintf(stderr, "usage: %s SOURCE EXPRESSION\n", argv[0]);
        return 2;
    }
    if (open_loader(&loader, argv[1], argv[2], &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    int64_t values = 0, sum = 0;
    int code;
    for (tfrd_batch *batch; (code = tfrd_next(loader, &batch, -1, &error)) == TFRD_OK; tfrd_batch_release(batch)) {
        tfrd_tensor x;
        tfrd_batch_tensor(batch, "x", &x, &error);
        for (size_t i = 0; x.dtype == TFRD_INT64 && i < x.size / sizeof(int64_t); i++, values++)
            sum += ((const int64_t *)x.data)[i];
    }
    tfrd_close(loader);
    if (code != TFRD_END) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("%" PRId64 " values add up to %" PRId64 "\n", values, sum);
    return 0;
}
