#include "feature/image/codec/jpeg_scan.h"

#include <assert.h>

#define LEAST_BYTES 3000 /* below this, making the tables takes as long as they save */
#define STEP_COUNT (1 << HUFFMAN_STEP_BITS)
#define FIRST_RESTART 0xd0

struct jpeg_scan {
    const struct kernels *kernels;
    struct huffman_reader reader;
    struct huffman_block blocks[D_MAX_BLOCKS_IN_MCU];
    size_t block_count;
    uint32_t last_dc[MAX_COMPS_IN_SCAN];

    /* The data between two markers is a segment, which is copied without the zero that follows each 0xff. */
    struct bytes rest; /* of the file, after the segment's marker */
    uint8_t *segment;
    size_t segment_size;
    uint8_t marker;
    unsigned interval, left; /* MCUs in a segment, and in what remains of this one; 0 if there is only one */
    unsigned restarts;

    int16_t unwanted[HUFFMAN_BLOCK_SIZE];
};

/* One coefficient that starts at the top of a look-up. */
struct coefficient {
    uint8_t needs;    /* of the look-up's bits, to be known but for its value's low bits; 0 if there are not so many */
    uint8_t bits;     /* in all */
    uint8_t distance; /* from the last */
    int16_t value;    /* with zeros for the bits that lie beyond the look-up */
};

/* The library has checked that the codes fit their lengths. */
static void make_code(struct huffman_code *code, const JHUFF_TBL *table)
{
    memset(code->shorts, 0, sizeof code->shorts);
    memcpy(code->symbols, table->huffval, sizeof code->symbols);
    int32_t next = 0, place = 0;
    for (int length = 1; length <= HUFFMAN_LONGEST_CODE; length++, next *= 2) {
        code->offset[length] = place - next;
        for (int i = 0; i < table->bits[length]; i++, next++, place++) {
            int spare = HUFFMAN_SHORT_BITS - length;
            assert(next < 1 << length && place < 256);
            for (int low = 0; spare >= 0 && low < 1 << spare; low++)
                code->shorts[next << spare | low] = (struct huffman_short){(uint8_t)length, table->huffval[place]};
        }
        code->end[length] = next;
    }
}

/* Fills the look-ups that start with one code, which leaves them `spare` bits. */
static void list_coefficient(struct coefficient *found, unsigned spare, uint8_t symbol)
{
    unsigned length = HUFFMAN_STEP_BITS - spare, zeros = symbol >> 4, size = symbol & 15;
    struct coefficient coefficient = {.bits = (uint8_t)(length + size)};
    coefficient.distance = (uint8_t)(size == 0 && zeros < 15 ? HUFFMAN_BLOCK_SIZE : zeros + 1);
    if (size == 0 || spare > 0)
        coefficient.needs = (uint8_t)(length + (size > 0));
    for (uint32_t low = 0; low < 1u << spare; low++) {
        int32_t stored = (int32_t)(low << size >> spare);
        bool is_negative = 2 * stored < 1 << size;
        coefficient.value = (int16_t)(is_negative ? stored - ((1 << size) - 1) : stored);
        found[low] = coefficient;
    }
}

static void list_coefficients(struct coefficient found[STEP_COUNT], const JHUFF_TBL *table)
{
    size_t next = 0, place = 0;
    for (unsigned length = 1; length <= HUFFMAN_STEP_BITS; length++) {
        unsigned spare = HUFFMAN_STEP_BITS - length;
        for (int i = 0; i < table->bits[length]; i++, next += (size_t)1 << spare)
            list_coefficient(found + next, spare, table->huffval[place++]);
    }
    assert(next <= STEP_COUNT);
    memset(found + next, 0, (STEP_COUNT - next) * sizeof *found);
}

static struct huffman_step make_step(const struct coefficient found[STEP_COUNT], uint32_t look_up)
{
    struct coefficient first = found[look_up];
    if (!first.needs)
        return (struct huffman_step){.first_distance = HUFFMAN_BLOCK_SIZE};
    struct coefficient second = found[(uint64_t)look_up << first.bits & (STEP_COUNT - 1)];
    struct huffman_step step = {first.bits, 1, first.distance};
    int16_t last_value = first.value;
    if (first.distance < HUFFMAN_BLOCK_SIZE && second.needs && first.bits + second.needs <= HUFFMAN_STEP_BITS) {
        step = (struct huffman_step){first.bits + second.bits, first.distance, first.distance + second.distance,
                                     first.value};
        last_value = second.value;
    }
    uint64_t known_bits = (uint64_t)look_up << step.bits >> HUFFMAN_STEP_BITS;
    step.second_bias = (uint16_t)((uint64_t)last_value - known_bits);
    return step;
}

static void make_steps(struct huffman_step steps[STEP_COUNT], const JHUFF_TBL *table)
{
    struct coefficient found[STEP_COUNT];
    list_coefficients(found, table);
    for (uint32_t look_up = 0; look_up < STEP_COUNT; look_up++)
        steps[look_up] = make_step(found, look_up);
}

static const jpeg_component_info *component_of(const struct jpeg_decompress_struct *codec, size_t block)
{
    return codec->cur_comp_info[codec->MCU_membership[block]];
}

/* Blocks with the same pair of tables share what is made from them. */
static int prepare_block(struct jpeg_scan *scan, const struct jpeg_decompress_struct *codec, size_t i,
                         struct row_context *row)
{
    const jpeg_component_info *component = component_of(codec, i), *before = i ? component_of(codec, i - 1) : NULL;
    if (before && before->dc_tbl_no == component->dc_tbl_no && before->ac_tbl_no == component->ac_tbl_no) {
        scan->blocks[i] = scan->blocks[i - 1];
    } else {
        struct huffman_code *codes = row_take(row, 2, sizeof *codes);
        struct huffman_step *steps = row_take(row, STEP_COUNT, sizeof *steps);
        if (!codes || !steps)
            return TFRD_ERROR_LIMIT;
        make_code(&codes[0], codec->dc_huff_tbl_ptrs[component->dc_tbl_no]);
        make_code(&codes[1], codec->ac_huff_tbl_ptrs[component->ac_tbl_no]);
        make_steps(steps, codec->ac_huff_tbl_ptrs[component->ac_tbl_no]);
        scan->blocks[i] = (struct huffman_block){&codes[0], &codes[1], steps};
    }
    scan->blocks[i].last_dc = &scan->last_dc[codec->MCU_membership[i]];
    return TFRD_OK;
}

/* Fails unless a marker ends the segment. */
static bool start_segment(struct jpeg_scan *scan)
{
    const uint8_t *in = scan->rest.data, *end = in + scan->rest.size;
    uint8_t *out = scan->segment;
    do {
        const uint8_t *found = memchr(in, 0xff, (size_t)(end - in));
        if (!found || found + 1 == end)
            return false;
        out = mempcpy(out, in, (size_t)(found + 1 - in));
        scan->marker = found[1];
        in = found + 2;
    } while (scan->marker == 0);
    scan->rest = (struct bytes){in, (size_t)(end - in)};
    scan->segment_size = (size_t)(out - 1 - scan->segment);
    scan->reader = (struct huffman_reader){.next = scan->segment};
    scan->left = scan->interval;
    memset(scan->last_dc, 0, sizeof scan->last_dc);
    return scan->marker != 0xff;
}

static bool is_baseline(struct jpeg_decompress_struct *codec)
{
    bool is_sequential = codec->Ss == 0 && codec->Se == DCTSIZE2 - 1 && !codec->progressive_mode;
    return is_sequential && !codec->arith_code && !jpeg_has_multiple_scans(codec) && !codec->unread_marker;
}

int jpeg_scan_new(struct jpeg_scan **result, struct jpeg_decompress_struct *codec, struct row_context *row)
{
    *result = NULL;
    struct bytes rest = {codec->src->next_input_byte, codec->src->bytes_in_buffer};
    if (!is_baseline(codec) || rest.size < LEAST_BYTES)
        return TFRD_OK;
    struct jpeg_scan *scan = row_take(row, 1, sizeof *scan);
    uint8_t *segment = row_take(row, rest.size + D_MAX_BLOCKS_IN_MCU * HUFFMAN_BLOCK_SLACK, 1);
    if (!scan || !segment)
        return TFRD_ERROR_LIMIT;
    *scan = (struct jpeg_scan){.kernels = row->kernels, .rest = rest, .segment = segment};
    scan->block_count = (size_t)codec->blocks_in_MCU;
    scan->interval = codec->restart_interval;
    if (!start_segment(scan))
        return TFRD_OK;
    for (size_t i = 0; i < scan->block_count; i++) {
        if (prepare_block(scan, codec, i, row))
            return TFRD_ERROR_LIMIT;
    }
    *result = scan;
    return TFRD_OK;
}

static size_t bits_read(const struct jpeg_scan *scan)
{
    return 8 * (size_t)(scan->reader.next - scan->segment) - scan->reader.count;
}

static bool restart(struct jpeg_scan *scan)
{
    bool is_used_up = divide_up(bits_read(scan), 8) == scan->segment_size;
    return is_used_up && scan->marker == FIRST_RESTART + scan->restarts++ % 8 && start_segment(scan);
}

bool jpeg_scan_next(struct jpeg_scan *scan, JBLOCKROW *blocks)
{
    if (scan->interval) {
        if (scan->left == 0 && !restart(scan))
            return false;
        scan->left--;
    }
    int16_t *wanted[D_MAX_BLOCKS_IN_MCU];
    for (size_t i = 0; i < scan->block_count; i++)
        wanted[i] = blocks ? *blocks[i] : scan->unwanted;
    return scan->kernels->huffman_blocks(&scan->reader, scan->blocks, scan->block_count, wanted) &&
           bits_read(scan) <= 8 * scan->segment_size;
}
