#include "client/opened.h"

static int take_first(struct opened_source *source, const struct message *message, struct catalog *catalog,
                      tfrd_error *error)
{
    const msgpack_object *pins = message_field(message, "pins", MSGPACK_OBJECT_BIN);
    source->records = message_number(message, "records", 0);
    source->skipped = message_number(message, "skipped", 0);
    source->fingerprint = message_number(message, "fingerprint", 0);
    if (!pins || source->records == 0 || source->records > INT64_MAX / 2)
        return error_protocol(error, "its answer to open is incomplete");

    source->pins_size = pins->via.bin.size;
    source->pins = malloc(source->pins_size + 1);
    if (!source->pins)
        return error_memory(error);
    memcpy(source->pins, pins->via.bin.ptr, source->pins_size);

    const msgpack_object *mix = message_field(message, "mix", MSGPACK_OBJECT_STR);
    source->mix = object_strdup(mix);
    if (mix && !source->mix)
        return error_memory(error);
    source->catalog = catalog_ref(catalog);
    return TFRD_OK;
}

static int check_again(const struct opened_source *source, const struct message *message, const struct catalog *catalog,
                       tfrd_error *error)
{
    if (message_number(message, "fingerprint", 0) == source->fingerprint && catalog_equals(catalog, source->catalog))
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_DATA,
                     "the dataset or its features changed while the daemon was away\n  open a new loader");
}

int opened_source_take(struct opened_source *source, const struct message *message, tfrd_error *error)
{
    struct catalog *catalog = catalog_new(message_field(message, "outputs", MSGPACK_OBJECT_ARRAY));
    if (!catalog)
        return error_protocol(error, "its outputs are malformed");
    int code;
    if (source->catalog)
        code = check_again(source, message, catalog, error);
    else
        code = take_first(source, message, catalog, error);
    catalog_unref(catalog);
    return code;
}

void opened_source_deinit(struct opened_source *source)
{
    catalog_unref(source->catalog);
    free(source->pins);
    free(source->mix);
}
