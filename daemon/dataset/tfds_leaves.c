#include "dataset/tfds_leaves.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/macro.h"
#include "dataset/tfds_json.h"

#define MAX_DEPTH 32
#define MAX_LEAVES 65536
#define MAX_KEY_SIZE 1024

struct flattening {
    struct buffer leaves; /* of struct tfds_leaf */
    const char *path;
    tfrd_error *error;
};

/* Where in the tree a feature lies. */
struct place {
    const char *key;
    const char *class_name;
    unsigned depth;
    unsigned sequences; /* around it */
    int64_t length;     /* of the outermost */
};

typedef int kind_reader(struct flattening *flattening, struct place place, const json_t *content);

static int read_feature(struct flattening *flattening, struct place place, const json_t *feature);

static int refuse(const struct flattening *flattening, const char *reason)
{
    return error_data(flattening->error, flattening->path, -1, -1,
                      "%s\n  write the features by hand; `tfrd inspect` describes every key", reason);
}

/* `name` may be NULL, for the key itself. */
static char *key_under(const char *key, const char *name)
{
    return io_format("%s%s%s", key, *key && name ? "/" : "", name ? name : "");
}

static int append_leaf(struct flattening *flattening, struct place place, const char *name, struct tfds_leaf leaf)
{
    if (flattening->leaves.size / sizeof leaf >= MAX_LEAVES)
        return refuse(flattening, "it describes more than 65,536 keys");
    snprintf(leaf.class_name, sizeof leaf.class_name, "%s", place.class_name);
    leaf.is_sequence = place.sequences > 0;
    leaf.length = place.sequences == 1 ? place.length : TFDS_ANY_SIZE;
    leaf.key = key_under(place.key, name);
    if (leaf.key && buffer_append(&flattening->leaves, &leaf, sizeof leaf))
        return TFRD_OK;
    free(leaf.key);
    return error_memory(flattening->error);
}

/* Sequences of sequences are stored as the items end to end, and the lengths of the lists at each inner level. */
static int add_leaf(struct flattening *flattening, struct place place, struct tfds_leaf leaf)
{
    if (place.sequences < 2 || leaf.kind == TFDS_UNKNOWN)
        return append_leaf(flattening, place, NULL, leaf);
    int code = append_leaf(flattening, place, "ragged_flat_values", leaf);
    for (unsigned level = 0; !code && level + 1 < place.sequences; level++) {
        char name[32];
        snprintf(name, sizeof name, "ragged_row_lengths_%u", level);
        code = append_leaf(flattening, place, name, (struct tfds_leaf){.kind = TFDS_TENSOR, .dtype = "int64"});
    }
    return code;
}

static int add_leaf_under(struct flattening *flattening, struct place place, const char *name, struct tfds_leaf leaf)
{
    char *key = key_under(place.key, name);
    place.key = key;
    int code = key ? add_leaf(flattening, place, leaf) : error_memory(flattening->error);
    free(key);
    return code;
}

/* Both null and -1 stand for any size. */
static int64_t read_size(const json_t *value)
{
    int64_t size;
    return tfds_json_integer(value, &size) && size >= 0 ? size : TFDS_ANY_SIZE;
}

/* Overwrites what the leaf has by default with what the content gives. */
static void read_array(struct tfds_leaf *leaf, const json_t *content)
{
    const char *dtype = tfds_json_string(content, "dtype", NULL);
    if (dtype && (strcmp(dtype, "str") == 0 || strcmp(dtype, "object") == 0))
        dtype = "string";
    if (dtype)
        snprintf(leaf->dtype, sizeof leaf->dtype, "%s", dtype);

    const json_t *shape = tfds_json_field(content, "shape");
    const json_t *sizes = json_is_array(shape) ? shape : tfds_json_field(shape, "dimensions");
    if (json_array_size(sizes) > TFRD_MAX_AXES)
        leaf->kind = TFDS_UNKNOWN;
    else if (json_is_array(shape) || json_is_object(shape))
        leaf->axes = (unsigned)json_array_size(sizes);
    for (size_t a = 0; a < MIN(json_array_size(sizes), TFRD_MAX_AXES); a++)
        leaf->shape[a] = read_size(json_array_get(sizes, a));
}

/* A tensor with several sizes that vary is stored as its bytes and its shape. */
static int add_tensor(struct flattening *flattening, struct place place, const json_t *content, struct tfds_leaf leaf)
{
    read_array(&leaf, content);
    const char *encoding = tfds_json_string(content, "encoding", "none");
    if (strcasecmp(encoding, "bytes") == 0)
        leaf.encoding = TFDS_BYTES;
    else if (strcasecmp(encoding, "zlib") == 0)
        leaf.encoding = TFDS_ZLIB;
    else if (strcasecmp(encoding, "none") != 0)
        leaf.kind = TFDS_UNKNOWN;
    unsigned varying = 0;
    for (unsigned a = 0; a < leaf.axes; a++)
        varying += leaf.shape[a] == TFDS_ANY_SIZE;
    if (varying < 2 || leaf.kind == TFDS_UNKNOWN)
        return add_leaf(flattening, place, leaf);

    struct tfds_leaf shape = {.kind = TFDS_TENSOR, .dtype = "int32", .axes = 1, .shape = {leaf.axes}};
    leaf.axes = 1;
    leaf.shape[0] = TFDS_ANY_SIZE;
    int code = add_leaf_under(flattening, place, "shape", shape);
    return code ? code : add_leaf_under(flattening, place, "value", leaf);
}

static int read_tensor(struct flattening *flattening, struct place place, const json_t *content)
{
    return add_tensor(flattening, place, content, (struct tfds_leaf){.kind = TFDS_TENSOR});
}

static int read_audio(struct flattening *flattening, struct place place, const json_t *content)
{
    struct tfds_leaf leaf = {.kind = TFDS_TENSOR, .dtype = "int64", .axes = 1, .shape = {TFDS_ANY_SIZE}};
    return add_tensor(flattening, place, content, leaf);
}

static int read_box(struct flattening *flattening, struct place place, const json_t *content)
{
    (void)content;
    return add_leaf(flattening, place,
                    (struct tfds_leaf){.kind = TFDS_TENSOR, .dtype = "float32", .axes = 1, .shape = {4}});
}

static int read_label(struct flattening *flattening, struct place place, const json_t *content)
{
    (void)content;
    return add_leaf(flattening, place, (struct tfds_leaf){.kind = TFDS_TENSOR, .dtype = "int64"});
}

static int read_text(struct flattening *flattening, struct place place, const json_t *content)
{
    (void)content;
    return add_leaf(flattening, place, (struct tfds_leaf){.kind = TFDS_TENSOR, .dtype = "string"});
}

static struct place inside_sequence(struct place place, int64_t length)
{
    if (place.sequences++ == 0)
        place.length = length;
    return place;
}

static int read_varying_translation(struct flattening *flattening, struct place place, const json_t *content)
{
    (void)content;
    struct tfds_leaf text = {.kind = TFDS_TENSOR, .dtype = "string"};
    place = inside_sequence(place, TFDS_ANY_SIZE);
    int code = add_leaf_under(flattening, place, "language", text);
    return code ? code : add_leaf_under(flattening, place, "translation", text);
}

static int read_translation(struct flattening *flattening, struct place place, const json_t *content)
{
    if (json_is_true(tfds_json_field(content, "variable_languages_per_example")))
        return read_varying_translation(flattening, place, content);
    const json_t *languages = tfds_json_field(content, "languages");
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < json_array_size(languages); i++)
        code = add_leaf_under(flattening, place, json_string_value(json_array_get(languages, i)),
                              (struct tfds_leaf){.kind = TFDS_TENSOR, .dtype = "string"});
    return code;
}

static int read_image(struct flattening *flattening, struct place place, const json_t *content)
{
    struct tfds_leaf leaf = {
        .kind = TFDS_IMAGE, .dtype = "uint8", .axes = 3, .shape = {TFDS_ANY_SIZE, TFDS_ANY_SIZE, 3}};
    read_array(&leaf, content);
    if (leaf.axes != 3)
        leaf.kind = TFDS_UNKNOWN;
    return add_leaf(flattening, place, leaf);
}

/* Its frames are stored as a sequence of images. */
static int read_video(struct flattening *flattening, struct place place, const json_t *content)
{
    struct tfds_leaf leaf = {.kind = TFDS_IMAGE, .dtype = "uint8"};
    read_array(&leaf, content);
    if (leaf.axes != 4)
        return add_leaf(flattening, place, (struct tfds_leaf){.kind = TFDS_UNKNOWN});
    place = inside_sequence(place, leaf.shape[0]);
    leaf.axes = 3;
    memmove(leaf.shape, leaf.shape + 1, leaf.axes * sizeof *leaf.shape);
    return add_leaf(flattening, place, leaf);
}

static int read_sequence(struct flattening *flattening, struct place place, const json_t *content)
{
    place = inside_sequence(place, read_size(tfds_json_field(content, "length")));
    return read_feature(flattening, place, tfds_json_field(content, "feature"));
}

static const char *class_path_of(const json_t *feature)
{
    return tfds_json_string(feature, "python_class_name", tfds_json_string(feature, "type", NULL));
}

/* The message keeps its members under "features". The older form has them directly, and one may be called that. */
static int read_dictionary(struct flattening *flattening, struct place place, const json_t *content)
{
    json_t *members = json_object_get(content, "features");
    if (!json_is_object(members) || class_path_of(members))
        members = (json_t *)content;
    for (void *at = json_object_iter(members); at; at = json_object_iter_next(members, at)) {
        struct place inner = place;
        char *key = key_under(place.key, json_object_iter_key(at));
        inner.key = key;
        int code = key ? read_feature(flattening, inner, json_object_iter_value(at)) : error_memory(flattening->error);
        free(key);
        if (code)
            return code;
    }
    return TFRD_OK;
}

static const struct kind {
    const char *class_name, *message, *field; /* in Python; the protobuf type; and its field in a Feature */
    kind_reader *read;
} kinds[] = {
    {"Audio", "AudioFeature", "audio", read_audio},
    {"BBoxFeature", "BoundingBoxFeature", "bounding_box", read_box},
    {"ClassLabel", "ClassLabel", "class_label", read_label},
    {"FeaturesDict", "FeaturesDict", "features_dict", read_dictionary},
    {"Image", "ImageFeature", "image", read_image},
    {"Sequence", "Sequence", "sequence", read_sequence},
    {"Tensor", "TensorFeature", "tensor", read_tensor},
    {"Text", "TextFeature", "text", read_text},
    {"Translation", "TranslationFeature", "translation", read_translation},
    {"Video", "VideoFeature", "video", read_video},
    {"Dataset", .read = read_sequence},
    {"LabeledImage", .read = read_image},
    {"Scalar", .read = read_tensor},
    {"TranslationVariableLanguages", .read = read_varying_translation},
};

static const char *after_last_dot(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* A message says how a feature is stored even if its class is somebody's own. `content` may be JSON in a string. */
static const struct kind *find_kind(const json_t *feature, const char *class_name, const json_t **content)
{
    const char *message = after_last_dot(tfds_json_string(feature, "proto_cls", ""));
    for (const struct kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds) && kind->field; kind++) {
        *content = strcmp(message, kind->message) == 0 ? json_object_get(feature, "content")
                                                       : tfds_json_field(feature, kind->field);
        if (*content)
            return kind;
    }
    *content = json_object_get(feature, "content");
    if (!*content)
        *content = json_object_get(tfds_json_field(feature, "json_feature"), "json");
    for (const struct kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
        if (strcmp(class_name, kind->class_name) == 0)
            return kind;
    }
    return NULL;
}

static int read_feature(struct flattening *flattening, struct place place, const json_t *feature)
{
    if (place.depth++ > MAX_DEPTH || strlen(place.key) > MAX_KEY_SIZE)
        return refuse(flattening, "its features are nested more than 32 deep, or a key is longer than 1,024 bytes");
    const char *class_path = class_path_of(feature);
    if (!class_path && place.depth == 1)
        return refuse(flattening, "it names no class of feature, so this is not a file that TFDS wrote");
    place.class_name = class_path ? after_last_dot(class_path) : "feature with no class";
    const json_t *content;
    const struct kind *kind = find_kind(feature, place.class_name, &content);
    if (!kind)
        return add_leaf(flattening, place, (struct tfds_leaf){.kind = TFDS_UNKNOWN});
    if (!json_is_string(content))
        return kind->read(flattening, place, content);

    json_t *parsed;
    int code = tfds_json_parse(&parsed, bytes_of(json_string_value(content)), flattening->path, flattening->error);
    if (!code)
        code = kind->read(flattening, place, parsed);
    json_decref(parsed);
    return code;
}

static int compare_leaves(const void *left, const void *right)
{
    return strcmp(((const struct tfds_leaf *)left)->key, ((const struct tfds_leaf *)right)->key);
}

int tfds_leaves_init(struct tfds_leaves *leaves, struct bytes json, const char *path, tfrd_error *error)
{
    struct flattening flattening = {.path = path, .error = error};
    json_t *root;
    int code = tfds_json_parse(&root, json, path, error);
    if (!code)
        code = read_feature(&flattening, (struct place){.key = ""}, root);
    json_decref(root);
    *leaves = (struct tfds_leaves){(struct tfds_leaf *)flattening.leaves.data,
                                   flattening.leaves.size / sizeof *leaves->items};
    if (leaves->count)
        qsort(leaves->items, leaves->count, sizeof *leaves->items, compare_leaves);
    return code;
}

void tfds_leaves_deinit(struct tfds_leaves *leaves)
{
    for (size_t i = 0; i < leaves->count; i++)
        free(leaves->items[i].key);
    free(leaves->items);
    *leaves = (struct tfds_leaves){0};
}

const struct tfds_leaf *tfds_leaves_find(const struct tfds_leaves *leaves, const char *key)
{
    struct tfds_leaf wanted = {.key = (char *)key};
    return leaves->count ? bsearch(&wanted, leaves->items, leaves->count, sizeof wanted, compare_leaves) : NULL;
}
