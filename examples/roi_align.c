/* roi_align and its gradient in C (or C++): both modes, every type and every layout.
 *
 *     roicheck run --impl examples/roi_align.c
 *     roicheck run --impl examples/roi_align.c --dtype float16 --layout NC4HW4
 *
 * It is written to be read, not to be fast: all arithmetic is in double.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "roicheck.h"

ROICHECK_PLUGIN;
/* The caller validates the boxes, and gives finite features. */
ROICHECK_ACCEPTS("no-invalid, no-nonfinite");

enum { X, ROIS, BATCH_INDEX, GRAD_OUT }; /* the order of `in` */
enum { OUT_OF_MEMORY = 1 };

/* Storage */

typedef struct {
    int64_t n, c, h, w;
} Index;

static int64_t count(const roicheck_tensor *t) {
    return t->shape[0] * t->shape[1] * t->shape[2] * t->shape[3];
}

/* The i-th element in N, C, H, W order. */
static Index unravel(const roicheck_tensor *t, int64_t i) {
    int64_t C = t->shape[1], H = t->shape[2], W = t->shape[3];
    Index at = {i / W / H / C, i / W / H % C, i / W % H, i % W};
    return at;
}

/* Where the tensor's layout keeps an element. */
static int64_t offset(const roicheck_tensor *t, Index at) {
    int64_t N = t->shape[0], C = t->shape[1], B = t->block;
    int64_t blocks = B ? (C + B - 1) / B : 0;
    int64_t plane = t->shape[2] * t->shape[3], pixel = at.h * t->shape[3] + at.w;
    switch (t->layout) {
    case ROICHECK_NHWC: return (at.n * plane + pixel) * C + at.c;
    case ROICHECK_NCxHWx: return ((at.n * blocks + at.c / B) * plane + pixel) * B + at.c % B;
    case ROICHECK_CxNHWx: return ((at.c / B * N + at.n) * plane + pixel) * B + at.c % B;
    default: return (at.n * C + at.c) * plane + pixel;
    }
}

/* A bfloat16 is the upper half of a float. */
static float from_bfloat16(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint16_t to_bfloat16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16; /* to the nearest, ties to even */
}

static double load(const roicheck_tensor *t, int64_t i) {
    switch (t->dtype) {
    case ROICHECK_FLOAT64: return ((double *)t->data)[i];
    case ROICHECK_FLOAT16: return ((_Float16 *)t->data)[i]; /* needs GCC 12 or Clang 15 */
    case ROICHECK_BFLOAT16: return from_bfloat16(((uint16_t *)t->data)[i]);
    case ROICHECK_INT32: return ((int32_t *)t->data)[i];
    case ROICHECK_INT64: return (double)((int64_t *)t->data)[i];
    default: return ((float *)t->data)[i];
    }
}

static void store(const roicheck_tensor *t, int64_t i, double value) {
    switch (t->dtype) {
    case ROICHECK_FLOAT64: ((double *)t->data)[i] = value; break;
    case ROICHECK_FLOAT16: ((_Float16 *)t->data)[i] = (_Float16)value; break;
    case ROICHECK_BFLOAT16: ((uint16_t *)t->data)[i] = to_bfloat16((float)value); break;
    default: ((float *)t->data)[i] = (float)value;
    }
}

/* Geometry */

/* One bin along one axis of a map with `size` pixels. */
typedef struct {
    double start, length;
    int64_t samples, size;
} Span;

/* The two pixels round a sample, along one axis. Outside the map both weights are zero. */
typedef struct {
    int64_t pixel[2];
    double weight[2];
} Taps;

/* What one output element reads. */
typedef struct {
    int64_t image, channel, samples;
    Span rows, columns;
} Bin;

static Span span_of(double a, double b, int64_t p, int64_t bins, int64_t size,
                    const roicheck_attrs *attrs) {
    double start = a * attrs->spatial_scale - (attrs->aligned ? 0.5 : 0);
    double length = (b - a) * attrs->spatial_scale;
    double step = (attrs->aligned ? length : fmax(length, 1)) / bins;
    int64_t samples = attrs->sampling_ratio > 0 ? attrs->sampling_ratio : (int64_t)ceil(step);
    Span span = {start + p * step, step, samples, size};
    return span;
}

static Taps taps_of(Span span, int64_t sample) {
    double at = span.start + (sample + 0.5) * span.length / span.samples;
    int inside = at >= -1 && at <= span.size;
    at = fmin(fmax(at, 0), span.size - 1);
    int64_t low = (int64_t)at, high = low + 1 < span.size ? low + 1 : low;
    Taps taps = {{low, high}, {inside * (1 - (at - low)), inside * (at - low)}};
    return taps;
}

static Bin bin_of(const roicheck_tensor *in, const roicheck_attrs *attrs, Index at) {
    double box[4]; /* x1, y1, x2, y2 */
    for (int i = 0; i < 4; i++) box[i] = load(&in[ROIS], 4 * at.n + i);
    Span rows = span_of(box[1], box[3], at.h, attrs->pooled_height, in[X].shape[2], attrs);
    Span columns = span_of(box[0], box[2], at.w, attrs->pooled_width, in[X].shape[3], attrs);
    int64_t image = (int64_t)load(&in[BATCH_INDEX], at.n);
    Bin bin = {image, at.c, rows.samples * columns.samples, rows, columns};
    return bin;
}

/* Sampling */

/* A bilinear sample: the offsets of its four corners in x, and their weights. */
typedef struct {
    int64_t offset[4];
    double weight[4];
} Sample;

static Sample sample_of(const roicheck_tensor *x, const Bin *bin, int64_t s) {
    Taps rows = taps_of(bin->rows, s / bin->columns.samples);
    Taps columns = taps_of(bin->columns, s % bin->columns.samples);
    Sample sample;
    for (int corner = 0; corner < 4; corner++) {
        Index at = {bin->image, bin->channel, rows.pixel[corner / 2], columns.pixel[corner % 2]};
        sample.offset[corner] = offset(x, at);
        sample.weight[corner] = rows.weight[corner / 2] * columns.weight[corner % 2];
    }
    return sample;
}

static double value_of(const roicheck_tensor *x, Sample sample) {
    double value = 0;
    for (int corner = 0; corner < 4; corner++)
        value += sample.weight[corner] * load(x, sample.offset[corner]);
    return value;
}

/* A bin is the mean of the samples from `first` up to `end`: all of them, or the largest alone. */
typedef struct {
    int64_t first, end;
} Range;

static Range pooled_samples(const roicheck_tensor *x, const Bin *bin, int64_t mode) {
    Range range = {0, bin->samples};
    double largest = -INFINITY;
    for (int64_t s = 0; mode == ROICHECK_MAX && s < bin->samples; s++) {
        double value = value_of(x, sample_of(x, bin, s));
        if (value > largest) {
            largest = value;
            range.first = s;
            range.end = s + 1;
        }
    }
    return range;
}

/* Kernels */

ROICHECK_KERNEL(roi_align) {
    for (int64_t i = 0; i < count(out); i++) {
        Index at = unravel(out, i);
        Bin bin = bin_of(in, attrs, at);
        Range range = pooled_samples(&in[X], &bin, attrs->mode);
        double mean = 0;
        for (int64_t s = range.first; s < range.end; s++)
            mean += value_of(&in[X], sample_of(&in[X], &bin, s)) / (range.end - range.first);
        store(out, offset(out, at), mean);
    }
    return ROICHECK_OK;
}

ROICHECK_KERNEL(roi_align_grad) {
    /* Sums kept in a 16-bit type would lose too much, so they are rounded once, at the end. */
    roicheck_tensor dense = in[X]; /* the shape and the layout of `sums` */
    dense.layout = ROICHECK_NCHW;
    double *sums = (double *)calloc(count(&dense), sizeof *sums);
    if (!sums && count(&dense)) return OUT_OF_MEMORY;

    for (int64_t i = 0; i < count(&in[GRAD_OUT]); i++) {
        Index at = unravel(&in[GRAD_OUT], i);
        Bin bin = bin_of(in, attrs, at);
        Range range = pooled_samples(&in[X], &bin, attrs->mode);
        double grad = load(&in[GRAD_OUT], offset(&in[GRAD_OUT], at));
        for (int64_t s = range.first; s < range.end; s++) {
            double share = grad / (range.end - range.first);
            Sample sample = sample_of(&dense, &bin, s);
            for (int corner = 0; corner < 4; corner++)
                sums[sample.offset[corner]] += sample.weight[corner] * share;
        }
    }
    for (int64_t i = 0; i < count(out); i++) store(out, offset(out, unravel(out, i)), sums[i]);
    free(sums);
    return ROICHECK_OK;
}
