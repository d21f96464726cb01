/* Any bytes as a message, read as the daemon and as the client would; and as a saved state. */
#include "client/batch.h"
#include "dataset/pins.h"
#include "fuzz.h"
#include "server/access.h"

static void read_as_daemon(const struct message *message)
{
    static struct options options;
    struct open_request request = {0};
    struct source source = {0};
    tfrd_error error;
    options_init(&options);
    message_options(message, &options, &error);
    if (access_request(&request, message, &(struct peer){0}, false, &(struct config){0}, &error) == TFRD_OK)
        pins_apply((struct bytes){request.pins.data, request.pins.size}, &source, &error);
    source_deinit(&source);
    open_request_deinit(&request);
}

static void read_as_client(const struct message *message)
{
    static _Alignas(OUTPUT_ALIGNMENT) uint8_t memory[2 * 256];
    struct slots slots = {1, 1, memory, 2, 256};
    struct catalog *catalog = catalog_new(message_field(message, "outputs", MSGPACK_OBJECT_ARRAY));
    const msgpack_object *items = message_field(message, "items", MSGPACK_OBJECT_ARRAY);
    tfrd_error error;
    message_error(message, &error);
    for (uint32_t i = 0; catalog && items && i < items->via.array.size; i++) {
        tfrd_batch *batch = batch_receive(catalog, &slots, &items->via.array.ptr[i]);
        tfrd_tensor tensor;
        for (size_t output = 0; batch && tfrd_batch_tensor_at(batch, output, &tensor, &error) == TFRD_OK; output++)
            assert((uint8_t *)tensor.data >= memory && (uint8_t *)tensor.data + tensor.size <= memory + sizeof memory);
        tfrd_batch_release(batch);
        free(atomic_exchange(&slots.returned, NULL));
    }
    catalog_unref(catalog);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct message message;
    if (message_parse(&message, data, size)) {
        read_as_daemon(&message);
        read_as_client(&message);
        message_deinit(&message);
    }
    char *text = strndup((const char *)data, size);
    struct state state;
    tfrd_error error;
    if (state_parse(&state, text, &error) == TFRD_OK)
        free(state.mix);
    free(text);
    return 0;
}
