/* Any bytes as what a server or a file of credentials says, and as a URL. Only parsers run: nothing is sent. */
#include "fuzz.h"
#include "storage/bundle.h"
#include "storage/path.h"
#include "storage/remote/aws_credentials.h"
#include "storage/remote/aws_profile.h"
#include "storage/remote/google_credentials.h"
#include "storage/remote/url.h"
#include "storage/remote/xml.h"
#include "storage/settings.h"

static void as_headers(struct bytes input)
{
    static struct reply reply;
    reply_init(&reply);
    for (size_t at = 0; at < input.size;) {
        const uint8_t *end = memchr(input.data + at, '\n', input.size - at);
        size_t size = end ? (size_t)(end + 1 - input.data) - at : input.size - at;
        reply_add_line(&reply, (struct bytes){input.data + at, size});
        at += size;
    }
    assert(reply_agrees_with(&reply, reply_version(&reply)));
    assert(!strpbrk(reply.etag, "\r\n") && !strpbrk(reply.location, "\r\n"));
}

static void as_listing(struct bytes input)
{
    struct buffer entries = {0};
    char *token, code[16];
    bool is_read = xml_read_listing(input, "a/", &entries, &token);
    struct listing listing = {(struct listing_entry *)entries.data, entries.size / sizeof *listing.entries};
    for (size_t i = 0; is_read && i < listing.count; i++)
        assert(listing.entries[i].name[0] && listing.entries[i].is_folder == !listing.entries[i].version);
    listing_deinit(&listing);
    free(token);
    xml_find(input, "Code", code, sizeof code);
}

static void as_credentials(struct bytes input, char *text)
{
    static struct credentials credentials;
    aws_parse_credentials(input, &credentials);
    google_parse_token(input, &credentials);
    assert(!strpbrk(credentials.key, "\r\n") && !strpbrk(credentials.token, "\r\n"));
    struct buffer settings = {0};
    bool is_found = false;
    aws_profile_parse(text, "a", &settings, &is_found);
    settings_add_variables(&settings, input);
    free(settings_path(settings_of(&settings), "AWS_CONFIG_FILE", "a"));
    settings_deinit(&settings);
}

static void as_url(char *text)
{
    struct buffer encoded = {0};
    bool is_same = url_append_encoded(&encoded, bytes_of(text), "/") && url_decode((char *)encoded.data) &&
                   strcmp((char *)encoded.data, text) == 0;
    assert(is_same);
    buffer_deinit(&encoded);
    struct url_parts parts;
    url_split(text, &parts);
    url_may_climb(text);
    char *path = path_join("/a", text, true);
    path_hide_secrets(path);
    while (path_cut_last_part(path))
        continue;
    free(path);
    url_decode(text);
}

static void as_bundle(struct bytes input)
{
    struct buffer directory = {0};
    struct bundle bundle;
    buffer_append(&directory, input.data, input.size);
    if (!bundle_parse(&bundle, &directory))
        return;
    for (size_t i = 0; i < bundle.count; i++)
        assert(strcmp(bundle_find(&bundle, bundle.entries[i].path)->path, bundle.entries[i].path) == 0);
    bundle_deinit(&bundle);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {data, size};
    char *url = strndup((const char *)data, size), *profile = strdup(url);
    as_headers(input);
    as_listing(input);
    as_credentials(input, profile);
    as_url(url);
    as_bundle(input);
    free(url);
    free(profile);
    return 0;
}
