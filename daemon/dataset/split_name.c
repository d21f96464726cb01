#include "dataset/split_name.h"

#include <ctype.h>
#include <strings.h>

#include "base/macro.h"

bool path_has_folder(const char *path, struct bytes name)
{
    for (const char *end = strchr(path, '/'); end; end = strchr(path, '/')) {
        size_t size = (size_t)(end - path);
        bool ends_with_name = size >= name.size && memcmp(end - name.size, name.data, name.size) == 0;
        if (ends_with_name && (size == name.size || path[size - name.size - 1] == '='))
            return true;
        path = end + 1;
    }
    return false;
}

static bool is_letter(char c)
{
    return isalpha((unsigned char)c) || (unsigned char)c >= 0x80;
}

static bool is_usual(struct bytes word)
{
    static const char *const usual[] = {"train", "training", "val",  "valid",  "validation",
                                        "dev",   "eval",     "test", "testing"};
    for (size_t i = 0; i < ARRAY_SIZE(usual); i++) {
        if (strlen(usual[i]) == word.size && strncasecmp((const char *)word.data, usual[i], word.size) == 0)
            return true;
    }
    return false;
}

struct bytes name_usual_split(const char *file_name)
{
    struct bytes found = {0};
    for (const char *at = file_name; *at;) {
        size_t size = 0;
        while (is_letter(at[size]))
            size++;
        struct bytes word = {(const uint8_t *)at, size};
        if (is_usual(word))
            found = word;
        at += MAX(size, 1);
    }
    return found;
}

/* Whether the character next to a word's edge goes on with it. A number may touch letters, as in "train0". */
static bool continues(char edge, char neighbour)
{
    return is_letter(edge) ? is_letter(neighbour) : isdigit((unsigned char)neighbour);
}

enum word_match name_match_word(const char *file_name, struct bytes word)
{
    const char *usual = (const char *)name_usual_split(file_name).data;
    size_t size = strlen(file_name);
    enum word_match best = WORD_ABSENT;
    for (size_t at = 0; at + word.size <= size; at++) {
        const char *start = file_name + at, *end = start + word.size;
        if (memcmp(start, word.data, word.size) != 0 || (at > 0 && continues(*start, start[-1])) ||
            continues(end[-1], *end))
            continue;
        if (usual && usual >= end && is_usual(word))
            continue;
        enum word_match match = at > 1 && start[-1] == '_' && is_letter(start[-2]) ? WORD_ENDS : WORD_ALONE;
        if (*end == '_' && is_letter(end[1]))
            match = WORD_STARTS;
        best = MAX(best, match);
    }
    return best;
}
