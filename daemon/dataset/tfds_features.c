#include "dataset/tfds_features.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/io.h"
#include "dataset/tfds_info.h"

#define MAX_WARNINGS 4 /* then the rest are only counted */

struct translator {
    struct tfds_features *features;
    const struct tfds_leaves *leaves;
    const struct schema *schema;
    const struct plan_request *settings;
    size_t warning_count;
};

static int read_in_folder(struct tfds_leaves *leaves, const struct source_request *request, const char *folder,
                          size_t folder_size, tfrd_error *error)
{
    char *path = io_format("%.*s/" TFDS_FEATURES_FILE, (int)folder_size, folder);
    struct buffer json = {0};
    int code = path ? source_read_file(request, path, TFDS_MAX_JSON_BYTES, &json, error) : error_memory(error);
    if (!code)
        code = tfds_leaves_init(leaves, (struct bytes){json.data, json.size}, path, error);
    buffer_deinit(&json);
    free(path);
    return code;
}

int tfds_leaves_read(struct tfds_leaves *leaves, const struct source_request *request, const char *shard_path,
                     tfrd_error *error)
{
    *leaves = (struct tfds_leaves){0};
    size_t folder_size = (size_t)(io_base_name(shard_path) - shard_path);
    assert(folder_size > 0);
    int code = read_in_folder(leaves, request, shard_path, folder_size - 1, error);
    if (code != TFRD_ERROR_NOT_FOUND)
        return code;

    /* A template may give each split a folder of its own. */
    const char *above = memrchr(shard_path, '/', folder_size - 1);
    if (above && read_in_folder(leaves, request, shard_path, (size_t)(above - shard_path), error) == TFRD_OK)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_NOT_FOUND,
                     "features=\"tfds\" needs %.*s" TFDS_FEATURES_FILE ", which is not there\n"
                     "  copy it beside the shards, or write the features by hand; `tfrd inspect` describes every key",
                     (int)folder_size, shard_path);
}

PRINTF_LIKE(2, 3) static void warn(struct translator *translator, const char *format, ...)
{
    if (translator->warning_count++ >= MAX_WARNINGS)
        return;
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    buffer_printf(&translator->features->warnings, "%.*s\n", (int)strcspn(line, "\n"), line);
}

static bool varies(const struct tfds_leaf *leaf)
{
    bool any = leaf->is_sequence && leaf->length == TFDS_ANY_SIZE;
    for (unsigned a = 0; a < leaf->axes; a++)
        any |= leaf->shape[a] == TFDS_ANY_SIZE;
    return any;
}

/* Gives a run of numbers or strings the leaf's shape. */
static bool append_shape(struct buffer *text, const struct tfds_leaf *leaf)
{
    int64_t sizes[TFRD_MAX_AXES + 1] = {leaf->length};
    size_t count = leaf->is_sequence + leaf->axes;
    memcpy(sizes + leaf->is_sequence, leaf->shape, leaf->axes * sizeof *sizes);
    bool ok = true;
    if (count > 1 || (count == 1 && sizes[0] != TFDS_ANY_SIZE)) {
        for (size_t i = 0; i < count; i++)
            ok &= buffer_printf(text, "%s%" PRId64, i ? ", " : " | reshape(", sizes[i]);
        ok &= buffer_printf(text, ")");
    }
    return ok && (!varies(leaf) || buffer_printf(text, " | ragged"));
}

/* An Example holds only int64 and float32. TFDS keeps the bits of a uint64, and the value of any other type. */
static bool append_plain_tensor(struct buffer *text, const struct tfds_leaf *leaf, const struct schema_key *key)
{
    /* In a test split a sequence is often empty throughout, and then only the description knows its shape and type. */
    bool is_always_empty = key->kinds == 0 && varies(leaf);
    if (is_always_empty && !buffer_printf(text, " | truncate(0)"))
        return false;
    if (!append_shape(text, leaf))
        return false;
    const char *dtype = leaf->dtype;
    bool is_stored_so = strcmp(dtype, "int64") == 0 || strcmp(dtype, "float32") == 0;
    if (strcmp(dtype, "string") == 0 || (is_stored_so && !is_always_empty))
        return true;
    return buffer_printf(text, strcmp(dtype, "uint64") == 0 ? " | bitcast(%s)" : " | cast(%s)", dtype);
}

static bool append_encoded_tensor(struct buffer *text, const struct tfds_leaf *leaf)
{
    /* Each string of a sequence gives a list of its own. */
    bool is_list_of_lists = leaf->is_sequence && leaf->axes == 1 && leaf->shape[0] == TFDS_ANY_SIZE;
    if (!buffer_printf(text, "%s%s | raw(%s)", is_list_of_lists ? " | ragged" : "",
                       leaf->encoding == TFDS_ZLIB ? " | inflate" : "", leaf->dtype))
        return false;
    if (!leaf->is_sequence && leaf->axes == 0)
        return buffer_printf(text, " | reshape()");
    return is_list_of_lists || append_shape(text, leaf);
}

static bool append_image(struct buffer *text, const struct tfds_leaf *leaf, const struct schema_images *images)
{
    int64_t channels = leaf->shape[2];
    if (channels <= 0)
        channels = (images->channels.max >= 3 ? 3 : 1) + (images->with_alpha > 0);
    bool is_ragged = leaf->is_sequence && leaf->length == TFDS_ANY_SIZE;
    bool ok = !is_ragged || buffer_printf(text, " | ragged");
    if (leaf->is_sequence && leaf->length == 1)
        ok &= buffer_printf(text, " | reshape(1)");
    if (strcmp(leaf->dtype, "uint8") == 0 && images->bits.max <= 8)
        ok &= buffer_printf(text, " | image(%" PRId64 ")", channels);
    else
        ok &= buffer_printf(text, " | image(%" PRId64 ", %s)", channels, leaf->dtype);
    if (!is_ragged && !(range_is_fixed(images->height) && range_is_fixed(images->width)))
        ok &= buffer_printf(text, " | ragged");
    return ok;
}

static bool append_described(struct buffer *text, const struct tfds_leaf *leaf, const struct schema_key *key)
{
    if (!expression_append_key(text, bytes_of(key->name)))
        return false;
    if (leaf->kind == TFDS_IMAGE)
        return append_image(text, leaf, &key->content.images);
    return leaf->encoding == TFDS_PLAIN ? append_plain_tensor(text, leaf, key) : append_encoded_tensor(text, leaf);
}

/* The kind of Feature in which TFDS stores the leaf. */
static unsigned stored_kind(const struct tfds_leaf *leaf)
{
    if (leaf->kind == TFDS_IMAGE || leaf->encoding != TFDS_PLAIN || strcmp(leaf->dtype, "string") == 0)
        return SCHEMA_BYTES;
    return strstr(leaf->dtype, "float") ? SCHEMA_FLOAT : SCHEMA_INT64;
}

static bool size_fits(int64_t described, struct range found)
{
    return described == TFDS_ANY_SIZE || !range_is_known(found) || (found.min == described && found.max == described);
}

/* What compiling the expression would not notice. NULL if nothing is wrong. */
static const char *find_mismatch(const struct tfds_leaf *leaf, const struct schema_key *key)
{
    static const char plain_name[] = "abcdefghijklmnopqrstuvwxyz0123456789";
    if (!*leaf->dtype || leaf->dtype[strspn(leaf->dtype, plain_name)] != '\0')
        return "its dtype is unknown";
    if (key->kinds & ~stored_kind(leaf))
        return "it is stored as another type";
    bool is_one_value = leaf->kind == TFDS_IMAGE || leaf->encoding != TFDS_PLAIN || leaf->axes == 0;
    if (is_one_value && !size_fits(leaf->is_sequence ? leaf->length : 1, key->count))
        return "the records hold another number of values";
    if (leaf->kind != TFDS_IMAGE)
        return NULL;
    return key->content.strings && !key->content.images.count ? "its strings are not images" : NULL;
}

static int try_expression(const struct translator *translator, const char *name, const struct buffer *text,
                          tfrd_error *reason)
{
    struct plan_feature feature = {name, (const char *)text->data};
    struct plan_request request = *translator->settings;
    request.features = &feature;
    request.feature_count = 1;
    request.batch_size = 1;
    struct plan *plan = NULL;
    int code = plan_new(&plan, translator->schema, &request, reason);
    plan_free(plan);
    return code;
}

/* Such a leaf stands for its own key and for all under it. */
static const struct tfds_leaf *find_unknown_above(const struct tfds_leaves *leaves, const char *key)
{
    char start[1024];
    snprintf(start, sizeof start, "%s", key);
    for (char *slash = strrchr(start, '/'); slash; slash = strrchr(start, '/')) {
        *slash = '\0';
        const struct tfds_leaf *leaf = tfds_leaves_find(leaves, start);
        if (leaf && leaf->kind == TFDS_UNKNOWN)
            return leaf;
    }
    return NULL;
}

/* Leaves `text` empty, and warns, if the key is to come as stored. */
static int translate_described(struct translator *translator, const struct schema_key *key, struct buffer *text,
                               tfrd_error *error)
{
    const struct tfds_leaf *leaf = key->is_list ? NULL : tfds_leaves_find(translator->leaves, key->name);
    if (!leaf)
        leaf = find_unknown_above(translator->leaves, key->name);
    if (!leaf) {
        warn(translator, "\"%s\" comes as stored, because " TFDS_FEATURES_FILE " does not describe it", key->name);
        return TFRD_OK;
    }
    if (leaf->kind == TFDS_UNKNOWN) {
        warn(translator, "\"%s\" comes as stored, because tfrd does not know this kind of %s", key->name,
             leaf->class_name);
        return TFRD_OK;
    }
    const char *mismatch = find_mismatch(leaf, key);
    if (!mismatch && !append_described(text, leaf, key))
        return error_memory(error);
    int code = mismatch ? TFRD_ERROR_USAGE : try_expression(translator, key->name, text, error);
    if (code != TFRD_ERROR_USAGE)
        return code;
    warn(translator, "\"%s\" comes as stored, not as the %s that " TFDS_FEATURES_FILE " describes: %s", key->name,
         leaf->class_name, mismatch ? mismatch : error->message);
    text->size = 0;
    return TFRD_OK;
}

static int translate_key(struct translator *translator, const struct schema_key *key, tfrd_error *error)
{
    struct tfds_features *features = translator->features;
    struct buffer text = {0};
    int code = translate_described(translator, key, &text, error);
    if (!code && text.size == 0 && !plan_append_stored(&text, translator->schema, key))
        code = error_memory(error);
    char *name = code ? NULL : io_format("%s%s", key->name, key->is_list ? "[]" : "");
    if (!name) {
        buffer_deinit(&text);
        return code ? code : error_memory(error);
    }
    features->items[features->count++] = (struct plan_feature){name, (char *)text.data};
    return TFRD_OK;
}

int tfds_features_init(struct tfds_features *features, const struct tfds_leaves *leaves, const struct schema *schema,
                       const struct plan_request *settings, tfrd_error *error)
{
    *features = (struct tfds_features){.items = calloc(schema->key_count + 1, sizeof *features->items)};
    if (!features->items)
        return error_memory(error);
    struct translator translator = {features, leaves, schema, settings};
    for (size_t i = 0; i < schema->key_count; i++) {
        int code = translate_key(&translator, &schema->keys[i], error);
        if (code)
            return code;
    }
    for (const struct tfds_leaf *leaf = leaves->items; leaf < leaves->items + leaves->count; leaf++) {
        if (leaf->kind != TFDS_UNKNOWN && !schema_find(schema, bytes_of(leaf->key), false))
            warn(&translator, "\"%s\" is left out: " TFDS_FEATURES_FILE " describes it, but no record has it",
                 leaf->key);
    }
    if (translator.warning_count > MAX_WARNINGS)
        buffer_printf(&features->warnings,
                      "%zu more keys are not as " TFDS_FEATURES_FILE
                      " describes; `tfrd inspect` shows how each comes\n",
                      translator.warning_count - MAX_WARNINGS);
    return TFRD_OK;
}

static void feature_deinit(struct plan_feature *feature)
{
    free((char *)feature->name);
    free((char *)feature->expression);
}

void tfds_features_deinit(struct tfds_features *features)
{
    for (size_t i = 0; i < features->count; i++)
        feature_deinit(&features->items[i]);
    free(features->items);
    buffer_deinit(&features->warnings);
    *features = (struct tfds_features){0};
}

static bool is_placeholder(const struct plan_feature *feature)
{
    return strcmp(feature->expression, TFDS_EXPRESSION) == 0;
}

static bool has_placeholder(const struct plan_feature *features, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (is_placeholder(&features[i]))
            return true;
    }
    return false;
}

static bool has_name(const struct plan_feature *features, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(features[i].name, name) == 0)
            return true;
    }
    return false;
}

/* Leaves `found` without items. */
static int splice(struct tfds_features *found, struct plan_feature **features, size_t *count, tfrd_error *error)
{
    struct plan_feature *all = calloc(found->count + *count, sizeof *all);
    if (!all)
        return error_memory(error);
    size_t given = 0;
    for (size_t i = 0; i < *count; i++) {
        if (is_placeholder(&(*features)[i]))
            feature_deinit(&(*features)[i]);
        else
            all[given++] = (*features)[i];
    }
    free(*features);
    *features = all;
    *count = given;
    for (size_t i = 0; i < found->count; i++) {
        if (has_name(all, given, found->items[i].name))
            feature_deinit(&found->items[i]);
        else
            all[(*count)++] = found->items[i];
    }
    found->count = 0;
    return TFRD_OK;
}

int tfds_expand(struct plan_feature **features, size_t *count, const struct tfds_source *source,
                struct buffer *warnings, tfrd_error *error)
{
    if (!has_placeholder(*features, *count))
        return TFRD_OK;
    struct plan_request settings = {.skip = source->skip, .limits = source->request->limits};
    struct tfds_features found = {0};
    struct tfds_leaves leaves;
    int code = tfds_leaves_read(&leaves, source->request, source->shard_path, error);
    if (!code)
        code = tfds_features_init(&found, &leaves, source->schema, &settings, error);
    if (!code)
        code = splice(&found, features, count, error);
    if (found.warnings.size)
        buffer_printf(warnings, "%s", (const char *)found.warnings.data);
    tfds_features_deinit(&found);
    tfds_leaves_deinit(&leaves);
    return code;
}
