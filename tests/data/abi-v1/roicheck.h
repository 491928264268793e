/* The C interface of roicheck, for C, C++ and CUDA C.
 *
 *     #include "roicheck.h"
 *     ROICHECK_PLUGIN;
 *     ROICHECK_KERNEL(roi_align) { ...; return ROICHECK_OK; }
 *
 * roicheck owns every buffer. A kernel leaves its inputs alone and writes all of its outputs.
 * Later releases only add to the end of the enums and of roicheck_attrs.
 */
#ifndef ROICHECK_H
#define ROICHECK_H

#include <stdint.h>

#define ROICHECK_ABI_VERSION 1
#define ROICHECK_MAX_RANK 6

/* Statuses. UNSUPPORTED skips the case. Any other, such as a cudaError_t, is reported as a crash. */
enum { ROICHECK_OK = 0, ROICHECK_UNSUPPORTED = -1 };

enum { ROICHECK_FLOAT32, ROICHECK_FLOAT64, ROICHECK_FLOAT16, ROICHECK_BFLOAT16, ROICHECK_INT32 };

enum {
    ROICHECK_NCHW,   /* and every array that is not a feature tensor: row-major in `shape` */
    ROICHECK_NHWC,
    ROICHECK_NCxHWx, /* (N, ceil(C / block), H, W, block) */
    ROICHECK_CxNHWx  /* (ceil(C / block), N, H, W, block) */
};

enum { ROICHECK_AVG, ROICHECK_MAX };

typedef struct {
    void *data; /* dense; device memory with --device cuda */
    int64_t rank;
    int64_t shape[ROICHECK_MAX_RANK]; /* N, C, H, W, whatever the layout */
    int64_t dtype;
    int64_t layout;
    int64_t block; /* channels per block of a packed layout, else 0 */
} roicheck_tensor;

/* The fields of other operators are zero. unpool's output_size is the shape of its output. */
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
} roicheck_attrs;

/* operator                   in                      out
 * the four that pool boxes   x, rois, batch_index    out
 * unpool, unpool3d           x, indices              out
 * temporal_shift             x                       out
 * distribute_fpn_proposals   rois, batch_index       sorted_rois, restore_index, rois_num_per_level
 * any <operator>_grad        the same, then grad_out grad_x
 *
 * rois are float64 with float64 tensors, else float32. Indices and counts are int32.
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

/* Optional: ROICHECK_LAYOUT("NC4HW4"); ROICHECK_CONVENTION("torchvision"); ROICHECK_ZEROED_GRAD; */
#define ROICHECK_LAYOUT(name) ROICHECK_EXPORT const char *const roicheck_layout = name
#define ROICHECK_CONVENTION(name) ROICHECK_EXPORT const char *const roicheck_convention = name
#define ROICHECK_ZEROED_GRAD ROICHECK_EXPORT const int64_t roicheck_zeroed_grad = 1

#endif
