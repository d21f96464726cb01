/* The [server] section: one table row a setting. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/cgroup.h"
#include "base/likeness.h"
#include "config/config.h"
#include "proto/address.h"
#include "proto/message.h"
#include "proto/quantity.h"
#include "storage/path.h"

enum kind { PATH, ADDRESS, COUNT, SIZE, MEMORY };

#define AT(field) offsetof(struct config, field)

static const struct setting {
    const char *name;
    enum kind kind;
    size_t offset;
    uint64_t low, high;
} settings[] = {
    {"socket", PATH, AT(socket)},
    {"listen", ADDRESS, AT(listen)},
    {"key_file", PATH, AT(key_file)},
    {"cache_folder", PATH, AT(cache_folder)},
    {"credentials_file", PATH, AT(credentials_file)},
    {"disk_cache", SIZE, AT(disk_cache), 0, GiB << 20},
    {"disk_cache_folder", PATH, AT(disk_cache_folder)},
    {"threads", COUNT, AT(threads), 1, 1024},
    {"memory", MEMORY, AT(memory), MiB, GiB << 20},
    {"spill", SIZE, AT(spill), 0, GiB << 14},
    {"client_memory", MEMORY, AT(client_memory), MiB, GiB << 20},
    {"user_memory", MEMORY, AT(user_memory), MiB, GiB << 20},
    {"max_clients", COUNT, AT(max_clients), 1, 16384},
    {"user_clients", COUNT, AT(user_clients), 1, 16384},
    {"max_message_size", SIZE, AT(max_message_size), 64 * KiB, MESSAGE_LIMIT},
    {"max_record_size", SIZE, AT(limits.record_bytes), 1, 2 * GiB - 1},
    {"max_pixels", COUNT, AT(limits.pixels), 1, 2 * GiB},
    {"max_keys", COUNT, AT(limits.keys), 1, 1 << 20},
    {"max_shards", COUNT, AT(limits.shards), 1, 1 << 24},
};

static bool parse_share(const char *value, uint64_t *bytes)
{
    char *end;
    double percent = strtod(value, &end);
    if (end == value || strcmp(end + strspn(end, " "), "%") != 0 || !(percent > 0 && percent <= 100))
        return false;
    *bytes = (uint64_t)((double)cgroup_memory() * percent / 100);
    return true;
}

static bool parse_number(enum kind kind, const char *value, uint64_t *number)
{
    if (kind == COUNT)
        return quantity_parse_count(value, number);
    return quantity_parse_size(value, number) || (kind == MEMORY && parse_share(value, number));
}

static int set_number(const struct setting *setting, const char *value, uint64_t *field, tfrd_error *error)
{
    uint64_t number = 0;
    uint64_t slack = setting->kind == SIZE ? 1 : 0; /* so that "2GiB" is taken where the bound is a byte less */
    if (parse_number(setting->kind, value, &number) && number >= setting->low && number <= setting->high + slack) {
        *field = MIN(number, setting->high);
        return TFRD_OK;
    }
    if (setting->kind == COUNT)
        return error_set(error, TFRD_ERROR_USAGE,
                         "%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", setting->name,
                         setting->low, setting->high, value);
    return error_set(error, TFRD_ERROR_USAGE,
                     "%s must be a size from %s to %s, not \"%s\"\n  write it with a unit, as in 512MiB%s",
                     setting->name, quantity_size(setting->low).text, quantity_size(setting->high).text, value,
                     setting->kind == MEMORY ? ", or as a share of the machine's, as in 25%" : "");
}

static int set_text(const struct setting *setting, const char *value, const char *folder, char **field,
                    tfrd_error *error)
{
    char host[256], port[8];
    if (!*value)
        return error_set(error, TFRD_ERROR_USAGE, "%s has no value\n  give one, or remove the line", setting->name);
    if (setting->kind == ADDRESS && !address_split(value, host, port))
        return error_set(error, TFRD_ERROR_USAGE,
                         "listen must be HOST:PORT, as in 127.0.0.1:7433 or [::]:7433, not \"%s\"", value);
    free(*field);
    *field = setting->kind == ADDRESS ? strdup(value) : path_join(folder, value, false);
    return *field ? TFRD_OK : error_memory(error);
}

static int refuse_name(const char *name, tfrd_error *error)
{
    const char *nearest = NULL;
    unsigned best = 0;
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        unsigned score = likeness(bytes_of(name), bytes_of(settings[i].name));
        if (score > best) {
            best = score;
            nearest = settings[i].name;
        }
    }
    if (nearest)
        return error_set(error, TFRD_ERROR_USAGE, "[server] has no setting \"%s\"\n  did you mean %s?", name, nearest);
    error_write(error, TFRD_ERROR_USAGE, "[server] has no setting \"%s\"\n  it has", name);
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
        error_append(error, " %s", settings[i].name);
    return TFRD_ERROR_USAGE;
}

int config_set(struct config *config, const char *name, const char *value, const char *folder, tfrd_error *error)
{
    for (const struct setting *setting = settings; setting < settings + ARRAY_SIZE(settings); setting++) {
        if (strcmp(setting->name, name) != 0)
            continue;
        void *field = (char *)config + setting->offset;
        if (setting->kind == PATH || setting->kind == ADDRESS)
            return set_text(setting, value, folder, field, error);
        return set_number(setting, value, field, error);
    }
    return refuse_name(name, error);
}
