/* The device's part of an offline test: it makes the calls in an export and dumps their outputs.
 *
 *     roicheck export roi_align roi_align_grad --out trip
 *     cc -O2 -I trip trip/offline_driver.c my_kernels.c -lm -o trip/driver
 *     (cd trip && ./driver)         # on the device
 *     roicheck run --impl trip
 *
 * It needs only a C library, and a little-endian processor. `export --force` writes the copy in an
 * export anew, so keep any changes elsewhere.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "roicheck.h"

#define GUARD_BYTES 1024
#define GUARD 0xFF /* NaN in every floating-point type */
#define MAX_TENSORS 64
#define MAX_WORDS 256 /* of attributes and inputs; each number of a tuple is one */

/* The kernels of declared operators, as in X(rms_norm) X(rms_norm_grad). `export` fills them in. */
#ifndef DECLARED
#define DECLARED(X)
#endif

/* clang-format off */
#define KERNELS(X) \
    X(psroi_pool) X(psroi_pool_grad) X(roi_align) X(roi_align_grad) X(roi_pool) X(roi_pool_grad) \
    X(ps_roi_align) X(ps_roi_align_grad) X(unpool) X(unpool_grad) X(unpool3d) X(unpool3d_grad) \
    X(temporal_shift) X(temporal_shift_grad) X(distribute_fpn_proposals) \
    X(nms) X(box_iou_rotated) X(roi_align_rotated) X(roi_align_rotated_grad) \
    X(grid_sample) X(grid_sample_grad) X(deform_conv2d) X(deform_conv2d_grad) \
    X(ms_deform_attn) X(ms_deform_attn_grad) DECLARED(X)
#define ATTRIBUTES(X) \
    X(pooled_height) X(pooled_width) X(spatial_scale) X(output_channels) X(sampling_ratio) \
    X(aligned) X(mode) X(seg_num) X(shift_ratio) X(data_format) X(min_level) X(max_level) \
    X(refer_level) X(refer_scale) X(pixel_offset) X(num_images)
/* clang-format on */

/* Weak, so that only the kernels you have need to be linked in. */
#define DECLARE(name) extern roicheck_kernel roicheck_##name __attribute__((weak));
KERNELS(DECLARE)
extern const int64_t roicheck_zeroed_grad __attribute__((weak));
extern const char *const roicheck_scratch __attribute__((weak));
extern const char *const roicheck_takes __attribute__((weak));

typedef struct {
    int count;
    roicheck_tensor tensor[MAX_TENSORS];
    char file[MAX_TENSORS][256];
    size_t bytes[MAX_TENSORS];
    uint64_t poison[MAX_TENSORS];
} group;

/* What roicheck_attrs points to. */
typedef struct {
    char word[MAX_WORDS][256];
    double number[MAX_WORDS];
    roicheck_attribute named[MAX_WORDS];
    roicheck_reply reply;
    int is_writable[MAX_TENSORS]; /* for each input */
    int updated[MAX_TENSORS], updates; /* the in-place inputs, which are the last outputs */
    int has_unasked_input;
} attribute_table;

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "driver: cannot use %s\n", what);
        exit(2);
    }
}

static roicheck_kernel *kernel_named(const char *op) {
#define FIND(name) if (!strcmp(op, #name)) return roicheck_##name;
    KERNELS(FIND)
    return NULL;
}

/* Undoes the %20 of a space and the like, in place. */
static const char *unquoted(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++) {
        unsigned byte = (unsigned char)*from;
        if (sscanf(from, "%%%2x", &byte) == 1) from += 2;
        *to++ = byte;
    }
    *to = 0;
    return text;
}

static int is_listed(const char *const *names, const char *name) {
    const char *list = names ? *names : "";
    for (size_t length; *(list += strspn(list, ", ")); list += length) {
        length = strcspn(list, ", ");
        if (length == strlen(name) && !strncmp(list, name, length)) return 1;
    }
    return 0;
}

/* `aligned 1` sets a field. In the table, `@strides 1 @strides 2` is a tuple and `@mode=max 0` text.
 * `<x 0` names input 0, and `>x 0` says that it is updated in place. `?bias 4` is an input
 * that a kernel has to ask for. */
static roicheck_attrs read_attributes(FILE *calls, attribute_table *table) {
    roicheck_attrs attrs = {.named = table->named, .reply = &table->reply};
    int words;
    require(fscanf(calls, "%d", &words) == 1 && words <= MAX_WORDS, "calls.txt");
    for (int i = 0; i < words; i++) {
        char *word = table->word[i];
        require(fscanf(calls, "%255s %lf", word, &table->number[i]) == 2, "calls.txt");
#define SET(name) if (!strcmp(word, #name)) attrs.name = table->number[i];
        ATTRIBUTES(SET)
        if (*word == '<' || *word == '>') {
            int input = table->number[i];
            require(input >= 0 && input < MAX_TENSORS && table->updates < MAX_TENSORS, "calls.txt");
            table->is_writable[input] |= *word == '>' || is_listed(&roicheck_scratch, word + 1);
            if (*word == '>') table->updated[table->updates++] = input;
        }
        if (*word == '?') table->has_unasked_input |= !is_listed(&roicheck_takes, word + 1);
        if (*word != '@') continue;
        char *text = strchr(word, '=');
        if (text) *text++ = 0;
        if (!i || strcmp(word, table->word[i - 1]))
            table->named[attrs.count++] =
                (roicheck_attribute){word + 1, 0, &table->number[i], text ? unquoted(text) : ""};
        table->named[attrs.count - 1].count += !text;
    }
    return attrs;
}

/* Reads the descriptions of some tensors, and allocates each between guard bands. */
static void read_group(FILE *calls, group *g) {
    require(fscanf(calls, "%d", &g->count) == 1 && g->count <= MAX_TENSORS, "calls.txt");
    for (int i = 0; i < g->count; i++) {
        roicheck_tensor *t = &g->tensor[i];
        int read = fscanf(calls, "%255s %zu %" SCNu64 " %" SCNd64 " %" SCNd64 " %" SCNd64 " %" SCNd64,
                          g->file[i], &g->bytes[i], &g->poison[i], &t->dtype, &t->layout, &t->block,
                          &t->rank);
        require(read == 7 && t->rank <= ROICHECK_MAX_RANK, "calls.txt");
        for (int axis = 0; axis < t->rank; axis++)
            require(fscanf(calls, "%" SCNd64, &t->shape[axis]) == 1, "calls.txt");
        if (!strcmp(g->file[i], "-")) continue; /* an absent tensor keeps its null pointer */
        char *block = malloc(g->bytes[i] + 2 * GUARD_BYTES);
        require(block != NULL, "that much memory");
        memset(block, GUARD, g->bytes[i] + 2 * GUARD_BYTES);
        t->data = block + GUARD_BYTES;
    }
}

static void load(const group *g) {
    for (int i = 0; i < g->count; i++) {
        if (!g->tensor[i].data) continue;
        FILE *file = fopen(g->file[i], "rb");
        require(file && fread(g->tensor[i].data, 1, g->bytes[i], file) == g->bytes[i], g->file[i]);
        fclose(file);
    }
}

static void poison(const group *g, int zeroed) {
    /* By type; of a complex one, the bytes of each part. */
    static const size_t element_bytes[] = {4, 8, 2, 2, 4, 8, 1, 1, 1, 2, 2, 4, 8, 1, 1, 1, 1, 1, 4, 8};
    for (int i = 0; i < g->count; i++) {
        uint64_t value = zeroed ? 0 : g->poison[i];
        size_t step = element_bytes[g->tensor[i].dtype];
        for (size_t at = 0; at < g->bytes[i]; at += step)
            memcpy((char *)g->tensor[i].data + at, &value, step);
    }
}

static int guards_hold(const group *g) {
    for (int i = 0; i < g->count; i++) {
        const unsigned char *data = g->tensor[i].data;
        for (int at = 0; data && at < GUARD_BYTES; at++)
            if (data[-1 - at] != GUARD || data[g->bytes[i] + at] != GUARD) return 0;
    }
    return 1;
}

static int unchanged(const group *g, const int *is_writable) {
    int same = 1;
    for (int i = 0; i < g->count; i++) {
        if (is_writable[i] || !g->tensor[i].data) continue;
        FILE *file = fopen(g->file[i], "rb");
        require(file != NULL, g->file[i]);
        for (size_t at = 0; at < g->bytes[i]; at++)
            same &= fgetc(file) == ((unsigned char *)g->tensor[i].data)[at];
        fclose(file);
    }
    return same;
}

static void put(const char *name, const char *ending, const void *data, size_t bytes) {
    char path[272];
    snprintf(path, sizeof path, "%s%s", name, ending);
    if (!data) {
        remove(path);
        return;
    }
    FILE *file = fopen(path, "wb");
    require(file && fwrite(data, 1, bytes, file) == bytes && !fclose(file), path);
}

/* Leaves the outputs, or a word in their place, and nothing from an earlier attempt. */
static void answer(const group *out, const char *ending, const char *word) {
    for (int i = 0; i < out->count; i++) {
        if (!out->tensor[i].data) continue;
        put(out->file[i], ".error", NULL, 0);
        put(out->file[i], ".skip", NULL, 0);
        put(out->file[i], "", word ? NULL : out->tensor[i].data, out->bytes[i]);
        if (word) put(out->file[i], ending, word, strlen(word));
    }
}

static void release(const group *g) {
    for (int i = 0; i < g->count; i++)
        if (g->tensor[i].data) free((char *)g->tensor[i].data - GUARD_BYTES);
}

int main(void) {
    FILE *calls = fopen("calls.txt", "r");
    require(calls != NULL, "calls.txt");
    char op[256];
    while (fscanf(calls, "%255s", op) == 1) {
        attribute_table table = {0};
        roicheck_attrs attrs = read_attributes(calls, &table);
        group in = {0}, out = {0};
        read_group(calls, &in);
        read_group(calls, &out);
        load(&in);
        poison(&out, &roicheck_zeroed_grad && strstr(op, "_grad"));

        answer(&out, ".error", "the driver died in this call");
        roicheck_kernel *kernel = table.has_unasked_input ? NULL : kernel_named(op);
        int status = kernel ? kernel(in.tensor, out.tensor, &attrs, NULL) : ROICHECK_UNSUPPORTED;
        for (int i = 0; i < table.updates; i++) {
            int from = table.updated[i], to = out.count - table.updates + i;
            require(to >= 0 && out.bytes[to] == in.bytes[from], "calls.txt");
            memcpy(out.tensor[to].data, in.tensor[from].data, in.bytes[from]);
        }

        if (table.has_unasked_input)
            answer(&out, ".skip", "the call has an input that ROICHECK_TAKES does not name");
        else if (!kernel)
            answer(&out, ".skip", "the driver was built without this kernel");
        else if (table.reply.unknown_attribute)
            answer(&out, ".error", "the kernel asked for an attribute that its operator lacks");
        else if (status == ROICHECK_UNSUPPORTED)
            answer(&out, ".skip", table.reply.reason ? table.reply.reason : "not supported");
        else if (status != ROICHECK_OK)
            answer(&out, ".error", "the kernel returned an error status");
        else if (!guards_hold(&in) || !guards_hold(&out))
            answer(&out, ".error", "the kernel wrote into a guard band");
        else if (!unchanged(&in, table.is_writable))
            answer(&out, ".error", "the kernel changed an input");
        else
            answer(&out, "", NULL);
        release(&in);
        release(&out);
    }
    return 0;
}
