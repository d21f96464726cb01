/* What is worked out for a URL before anything is sent. No test here makes a request. */
#include "storage/remote/aws_credentials.h"
#include "storage/remote/signature.h"
#include "storage/remote/site.h"
#include "storage/remote/url.h"
#include "storage/settings.h"
#include "unit.h"

static void assert_url(const char *given, const char *region, const char *wanted)
{
    static const struct storage_driver no_driver;
    struct buffer settings = {0};
    struct site *site;
    char *path;
    tfrd_error error;
    ck_assert(settings_add(&settings, "AWS_REGION", region));
    assert_ok(site_get(&site, &no_driver, given, settings_of(&settings), &path, &error), &error);
    char *url = site_url(site, site->region, site_key_of(site, path), NULL);
    ck_assert_str_eq(url, wanted);
    free(url);
    free(path);
    site_unref(site);
    settings_deinit(&settings);
}

START_TEST(each_cloud_has_its_address)
{
    assert_url("s3://data/a b+c/ü?#", "eu-west-3", "https://data.s3.eu-west-3.amazonaws.com/a%20b%2Bc/%C3%BC%3F%23");
    assert_url("S3://my.data/a", "us-east-1", "https://s3.us-east-1.amazonaws.com/my.data/a");
    assert_url("s3://data/a", "cn-north-1", "https://data.s3.cn-north-1.amazonaws.com.cn/a");
    assert_url("gs://data/a\r\nb", "any", "https://storage.googleapis.com/data/a%0D%0Ab");
    assert_url("https://me:word@example.test/a%20b c?x=1&y=%2F#part", "any",
               "https://example.test/a%20b%20c?x=1&y=%2F");
}

/* The example of listing a bucket in AWS's guide to signing. */
START_TEST(a_signature_is_the_published_one)
{
    static struct credentials credentials = {.key = "EXAMPLE", .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    struct signature_request request = {"GET", "https://examplebucket.s3.amazonaws.com/?max-keys=2&prefix=J",
                                        .region = "us-east-1", .now = credentials_parse_time("2013-05-24T00:00:00Z")};
    struct buffer headers = {0};
    ck_assert(signature_add(&headers, &request, &credentials));
    const char *wanted = "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7";
    ck_assert(memmem(headers.data, headers.size, wanted, strlen(wanted)));
    buffer_deinit(&headers);
}

START_TEST(times_are_read_in_every_zone)
{
    ck_assert_int_eq(credentials_parse_time("1970-01-02T00:00:01Z"), 86401);
    ck_assert_int_eq(credentials_parse_time("1970-01-02T02:30:01.123456+02:30"), 86401);
    ck_assert_int_eq(credentials_parse_time("tomorrow"), 0);
}

START_TEST(no_spelling_of_a_parent_folder_passes)
{
    static const char *const climbing[] = {"h/..",       "h/../a",  "h/%2e%2E/a", "h/.%2e%2fa",
                                           "h/a\\..\\b", "h/..;/a", "h/%252e"};
    for (size_t i = 0; i < ARRAY_SIZE(climbing); i++)
        ck_assert_msg(url_may_climb(climbing[i]), "%s", climbing[i]);
    ck_assert(!url_may_climb("https://h.test/a..b/.hidden/.../100%"));
}

START_TEST(a_relative_home_counts_from_the_callers_folder)
{
    struct buffer settings = {0};
    ck_assert(settings_add(&settings, "HOME", "me") && settings_add(&settings, SETTING_FOLDER, "/job") &&
              settings_add(&settings, "AWS_CONFIG_FILE", "~/own"));
    char *named = settings_path(settings_of(&settings), "AWS_CONFIG_FILE", ".aws/config");
    char *usual = settings_path(settings_of(&settings), "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
    ck_assert_str_eq(named, "/job/me/own");
    ck_assert_str_eq(usual, "/job/me/.aws/credentials");
    free(named);
    free(usual);
    settings_deinit(&settings);
}

UNIT_MAIN("remote", a_relative_home_counts_from_the_callers_folder, each_cloud_has_its_address,
          a_signature_is_the_published_one, times_are_read_in_every_zone, no_spelling_of_a_parent_folder_passes)
