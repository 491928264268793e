/* The C interface of roicheck, for C, C++ and CUDA C.
 *
 *     #include "roicheck.h"
 *     ROICHECK_PLUGIN;
 *     ROICHECK_KERNEL(roi_align) { ...; return ROICHECK_OK; }
 *
 * roicheck owns every buffer. A kernel writes all of its outputs. It leaves its inputs alone,
 * except those that its operator updates in place and those that it names in ROICHECK_SCRATCH.
 * Later releases only add to the end of the enums and of roicheck_attrs.
 */
#ifndef ROICHECK_H
#define ROICHECK_H

#include <stdint.h>

#define ROICHECK_ABI_VERSION 2
#define ROICHECK_MAX_RANK 6

/* Statuses. UNSUPPORTED skips the case. Any other, such as a cudaError_t, is reported as a crash. */
enum { ROICHECK_OK = 0, ROICHECK_UNSUPPORTED = -1 };

enum {
    ROICHECK_FLOAT32,
    ROICHECK_FLOAT64,
    ROICHECK_FLOAT16,
    ROICHECK_BFLOAT16,
    ROICHECK_INT32,
    ROICHECK_INT64,
    ROICHECK_BOOL, /* one byte, 0 or 1 */
    ROICHECK_INT8,
    ROICHECK_UINT8,
    ROICHECK_INT16,
    ROICHECK_UINT16,
    ROICHECK_UINT32,
    ROICHECK_UINT64,
    ROICHECK_FLOAT8_E4M3FN,
    ROICHECK_FLOAT8_E5M2,
    ROICHECK_FLOAT8_E4M3FNUZ,
    ROICHECK_FLOAT8_E5M2FNUZ,
    ROICHECK_FLOAT8_E8M0FNU,
    ROICHECK_COMPLEX64, /* the real part, and then the imaginary one */
    ROICHECK_COMPLEX128
};

enum {
    ROICHECK_NCHW,   /* and every array that is not a feature tensor: row-major in `shape` */
    ROICHECK_NHWC,
    ROICHECK_NCxHWx, /* (N, ceil(C / block), H, W, block) */
    ROICHECK_CxNHWx  /* (ceil(C / block), N, H, W, block) */
};

enum { ROICHECK_AVG, ROICHECK_MAX };

typedef struct {
    void *data; /* dense; device memory with --device cuda; NULL if an optional tensor is absent */
    int64_t rank;
    int64_t shape[ROICHECK_MAX_RANK]; /* N, C, H, W, whatever the layout */
    int64_t dtype;
    int64_t layout;
    int64_t block; /* channels per block of a packed layout, else 0 */
} roicheck_tensor;

/* An attribute. Read it with the roicheck_attr_ functions below. */
typedef struct {
    const char *name;
    int64_t count; /* of numbers: 1, the length of a tuple, or 0 for text and for None */
    const double *numbers;
    const char *text;
} roicheck_attribute;

/* What a kernel tells roicheck beside its status. The functions below fill it in. */
typedef struct {
    const char *reason;
    const char *unknown_attribute;
} roicheck_reply;

/* The commonest attributes have fields, which are zero for an operator that lacks them. */
typedef struct {
    int64_t pooled_height;
    int64_t pooled_width;
    double spatial_scale;
    int64_t output_channels;
    int64_t sampling_ratio; /* adaptive unless it is above 0 */
    int64_t aligned;
    int64_t mode; /* ROICHECK_AVG or ROICHECK_MAX */
    int64_t seg_num;
    double shift_ratio;
    int64_t data_format; /* temporal_shift: ROICHECK_NCHW or ROICHECK_NHWC, the order of `shape` */
    int64_t min_level;
    int64_t max_level;
    int64_t refer_level;
    double refer_scale;
    int64_t pixel_offset;
    int64_t num_images;
    int64_t count; /* every attribute of the operator, by name */
    const roicheck_attribute *named;
    roicheck_reply *reply;
} roicheck_attrs;

static inline int roicheck_same_text(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

/* A name that the operator lacks gives an empty attribute, and roicheck reports the mistake. */
static inline roicheck_attribute roicheck_attr(const roicheck_attrs *attrs, const char *name) {
    roicheck_attribute none = {name, 0, 0, ""};
    for (int64_t i = 0; i < attrs->count; i++)
        if (roicheck_same_text(attrs->named[i].name, name)) return attrs->named[i];
    if (attrs->reply) attrs->reply->unknown_attribute = name;
    return none;
}

/* roicheck_attr_float(attrs, "eps"). None is NaN. */
static inline double roicheck_attr_float(const roicheck_attrs *attrs, const char *name) {
    roicheck_attribute found = roicheck_attr(attrs, name);
    return found.count ? found.numbers[0] : __builtin_nan("");
}

/* roicheck_attr_at(attrs, "strides", 1) is the second number of a tuple. */
static inline int64_t roicheck_attr_at(const roicheck_attrs *attrs, const char *name, int64_t i) {
    roicheck_attribute found = roicheck_attr(attrs, name);
    return i < found.count ? (int64_t)found.numbers[i] : 0;
}

/* roicheck_attr_int(attrs, "groups"), also for a bool. */
static inline int64_t roicheck_attr_int(const roicheck_attrs *attrs, const char *name) {
    return roicheck_attr_at(attrs, name, 0);
}

/* roicheck_attr_is(attrs, "mode", "nearest") */
static inline int roicheck_attr_is(const roicheck_attrs *attrs, const char *name, const char *text) {
    return roicheck_same_text(roicheck_attr(attrs, name).text, text);
}

/* return roicheck_refuse(attrs, "at most 1,024 channels"); skips the case. The text must last. */
static inline int roicheck_refuse(const roicheck_attrs *attrs, const char *reason) {
    if (attrs->reply) attrs->reply->reason = reason;
    return ROICHECK_UNSUPPORTED;
}

/* `in` has the operator's inputs in their order, and `out` its outputs. For <operator>_grad, `in`
 * also has grad_out at its end, and `out` has the gradient of each input that has one.
 * `roicheck init OP --lang c` writes them out, as in
 *
 *     roi_align        in: x, rois, batch_index             out: out
 *     roi_align_grad   in: x, rois, batch_index, grad_out   out: grad_x
 *
 * An absent optional tensor keeps its place. An in-place input is updated through `in`, and has
 * no place in `out`. The bias of deform_conv2d comes last in `in`, even after grad_out.
 *
 * Coordinates are float64 with float64 tensors, else float32. Indices and counts are int32,
 * except that the int64 check hands over int64 inputs.
 * `stream` is the cudaStream_t to launch on; roicheck waits for it afterwards.
 */
typedef int roicheck_kernel(const roicheck_tensor *in, const roicheck_tensor *out,
                            const roicheck_attrs *attrs, void *stream);

#ifdef __cplusplus
#define ROICHECK_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define ROICHECK_EXPORT __attribute__((visibility("default")))
#endif

#define ROICHECK_KERNEL(name)                                                                  \
    ROICHECK_EXPORT int roicheck_##name(const roicheck_tensor *in, const roicheck_tensor *out, \
                                        __attribute__((unused)) const roicheck_attrs *attrs,   \
                                        __attribute__((unused)) void *stream)

/* Once in each library. */
#define ROICHECK_PLUGIN ROICHECK_EXPORT const int64_t roicheck_abi_version = ROICHECK_ABI_VERSION

/* Optional: ROICHECK_LAYOUT("NC4HW4"); ROICHECK_CONVENTION("torchvision");
 * ROICHECK_PRECISION("tf32"); ROICHECK_ZEROED_GRAD; */
#define ROICHECK_LAYOUT(name) ROICHECK_EXPORT const char *const roicheck_layout = name
#define ROICHECK_CONVENTION(name) ROICHECK_EXPORT const char *const roicheck_convention = name
#define ROICHECK_PRECISION(name) ROICHECK_EXPORT const char *const roicheck_precision = name
#define ROICHECK_ZEROED_GRAD ROICHECK_EXPORT const int64_t roicheck_zeroed_grad = 1

/* The kinds of input that the kernels take, and with "no-" those that they do not:
 * ROICHECK_ACCEPTS("unaligned, nonfinite, invalid, no-int64, no-float16"); */
#define ROICHECK_ACCEPTS(kinds) ROICHECK_EXPORT const char *const roicheck_accepts = kinds

/* ROICHECK_TAKES("bias"); asks for the cases of deform_conv2d with a bias, which are else skipped. */
#define ROICHECK_TAKES(names) ROICHECK_EXPORT const char *const roicheck_takes = names

/* The inputs that the kernels may overwrite: ROICHECK_SCRATCH("x, grad_out"); */
#define ROICHECK_SCRATCH(names) ROICHECK_EXPORT const char *const roicheck_scratch = names

#endif
