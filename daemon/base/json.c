#include "base/json.h"

json_t *json_text(struct bytes text)
{
    json_t *string = json_stringn(text.size ? (const char *)text.data : "", text.size);
    char *plain = string ? NULL : malloc(text.size + 1);
    for (size_t i = 0; plain && i < text.size; i++)
        plain[i] = (char)(text.data[i] < 0x80 ? text.data[i] : '?');
    if (plain)
        string = json_stringn(plain, text.size);
    free(plain);
    return string;
}
