#include "storage/name.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "base/macro.h"

#define DIGITS "0123456789"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool ends_with(const char *name, const char *ending)
{
    size_t size = strlen(name), ending_size = strlen(ending);
    return size >= ending_size && strcmp(name + size - ending_size, ending) == 0;
}

bool name_parse_set(const char *name, struct set_name *set)
{
    bool found = false;
    for (const char *of = strstr(name, "-of-"); of; of = strstr(of + 1, "-of-")) {
        const char *digits = of;
        while (digits > name && is_digit(digits[-1]))
            digits--;
        if (digits == of || !is_digit(of[4]))
            continue;
        bool has_separator = digits > name && strchr("-_.", digits[-1]);
        set->prefix = (size_t)(digits - name) - has_separator;
        set->number = strtoull(digits, NULL, 10);
        set->total = strtoull(of + 4, NULL, 10);
        found = true;
    }
    return found;
}

bool name_is_in_set(const char *name, const char *prefix, uint64_t total, const char *suffix)
{
    struct set_name set;
    return name_parse_set(name, &set) && set.total == total && set.prefix == strlen(prefix) &&
           memcmp(name, prefix, set.prefix) == 0 && ends_with(name, suffix) && !name_is_sidecar(name);
}

bool name_is_sidecar(const char *name)
{
    static const char *const endings[] = {
        ".crc",    ".md5",    ".sha1",     ".sha256",        ".sha512", "5SUMS",    "1SUMS",
        "256SUMS", "512SUMS",                                                                /* checksums */
        ".idx",    ".index",  ".tfindex",  ".tfrd-index",    ".gzi",    ".offsets",          /* indexes */
        ".json",   ".txt",    ".md",       ".yaml",          ".yml",    ".pbtxt",   ".spec", /* descriptions */
        ".meta",   ".lock",   "_$folder$", ".tfrecord_spec",
    };
    static const char *const starts[] = {".",          "_SUCCESS",  "_committed_",      "_started_",
                                         "_temporary", "_metadata", "_common_metadata", "_delta_log"};
    static const char *const names[] = {"LICENSE",  "README",  "NOTICE", "COPYING", "MANIFEST",
                                        "CHECKSUM", "SUCCESS", "DONE",   "_DONE"};
    size_t length = strlen(name);
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        if (length >= strlen(endings[i]) && strcasecmp(name + length - strlen(endings[i]), endings[i]) == 0)
            return true;
    }
    for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
        if (strncmp(name, starts[i], strlen(starts[i])) == 0)
            return true;
    }
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

int name_compare(const char *left, const char *right)
{
    const char *a = left, *b = right;
    while (*a && *b) {
        if (is_digit(*a) && is_digit(*b)) {
            a += strspn(a, "0");
            b += strspn(b, "0");
            size_t a_size = strspn(a, DIGITS), b_size = strspn(b, DIGITS);
            if (a_size != b_size)
                return a_size < b_size ? -1 : 1;
            int order = memcmp(a, b, a_size);
            if (order)
                return order;
            a += a_size;
            b += b_size;
        } else if (*a == *b) {
            a++;
            b++;
        } else {
            break;
        }
    }
    return *a != *b ? (unsigned char)*a - (unsigned char)*b : strcmp(left, right);
}

static int compare_pointed(const void *left, const void *right)
{
    return name_compare(*(char *const *)left, *(char *const *)right);
}

int name_list_folder(const char *folder, size_t limit, char ***names, size_t *count)
{
    *names = NULL;
    *count = 0;
    DIR *listing = opendir(folder);
    if (!listing)
        return errno;
    struct buffer found = {0};
    int number = 0;
    while (!number) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            number = errno;
            break;
        }
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        char *name = strdup(entry->d_name);
        if (!name || !buffer_append(&found, &name, sizeof name)) {
            free(name);
            number = ENOMEM;
        } else if (++*count > limit) {
            number = E2BIG;
        }
    }
    closedir(listing);
    *names = (char **)found.data;
    if (number) {
        name_list_free(*names, *count);
        *names = NULL;
        *count = 0;
    } else if (*count) {
        qsort(*names, *count, sizeof **names, compare_pointed);
    }
    return number;
}

void name_list_free(char **names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(names[i]);
    free(names);
}
