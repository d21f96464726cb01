#include "record/content.h"

#include "record/wire.h"

#define TEXT_SAMPLE 256

bool content_is_text(struct bytes string)
{
    size_t size = MIN(string.size, TEXT_SAMPLE);
    for (int i = 0; i < 3 && size < string.size && (string.data[size] & 0xc0) == 0x80; i++)
        size--; /* do not cut a character */
    for (size_t i = 0; i < size; i++) {
        uint8_t c = string.data[i];
        if ((c < ' ' && c != '\t' && c != '\n' && c != '\r') || c == 0x7f)
            return false;
    }
    return wire_is_utf8((struct bytes){string.data, size});
}
