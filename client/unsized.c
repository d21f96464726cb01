/* The entry points that take no size, for programs built against a header whose structs have since grown. Each fills
 * the fields of the first release, and nothing after them. */
#include "tfrd.h"

#define SIZE_UP_TO(type, last_field) (offsetof(type, last_field) + sizeof(((type *)0)->last_field))
#define FIRST_TENSOR_SIZE SIZE_UP_TO(tfrd_tensor, items)
#define FIRST_BATCH_INFO_SIZE SIZE_UP_TO(tfrd_batch_info, size)
#define FIRST_LOADER_INFO_SIZE SIZE_UP_TO(tfrd_loader_info, to_scan)

#undef tfrd_get_info
#undef tfrd_get_output
#undef tfrd_next_with_info
#undef tfrd_batch_get_info
#undef tfrd_batch_tensor
#undef tfrd_batch_tensor_at

void tfrd_get_info(const tfrd_loader *loader, tfrd_loader_info *info)
{
    tfrd_get_info_sized(loader, info, FIRST_LOADER_INFO_SIZE);
}

int tfrd_get_output(const tfrd_loader *loader, size_t index, tfrd_tensor *tensor, tfrd_error *error)
{
    return tfrd_get_output_sized(loader, index, tensor, error, FIRST_TENSOR_SIZE);
}

int tfrd_next_with_info(tfrd_loader *loader, tfrd_batch **batch, tfrd_batch_info *info, int timeout_ms,
                        tfrd_error *error)
{
    return tfrd_next_with_info_sized(loader, batch, info, timeout_ms, error, FIRST_BATCH_INFO_SIZE);
}

void tfrd_batch_get_info(const tfrd_batch *batch, tfrd_batch_info *info)
{
    tfrd_batch_get_info_sized(batch, info, FIRST_BATCH_INFO_SIZE);
}

int tfrd_batch_tensor(const tfrd_batch *batch, const char *name, tfrd_tensor *tensor, tfrd_error *error)
{
    return tfrd_batch_tensor_sized(batch, name, tensor, error, FIRST_TENSOR_SIZE);
}

int tfrd_batch_tensor_at(const tfrd_batch *batch, size_t index, tfrd_tensor *tensor, tfrd_error *error)
{
    return tfrd_batch_tensor_at_sized(batch, index, tensor, error, FIRST_TENSOR_SIZE);
}
