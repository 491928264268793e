/* The declared rms_norm and its two gradients, in C.
 *
 *     roicheck run --operators examples/declared/operators.py --impl examples/declared/rms_norm.c
 *
 * Add --cflags -DFAULT to plant a fault: each row overwrites grad_weight in place of adding to it.
 */
#include <math.h>

#include "roicheck.h"

ROICHECK_PLUGIN;

static float inverse_rms(const float *row, int64_t width, float eps) {
    float squares = 0;
    for (int64_t i = 0; i < width; i++) squares += row[i] * row[i];
    return 1 / sqrtf(squares / width + eps);
}

ROICHECK_KERNEL(rms_norm) {
    if (in[0].dtype != ROICHECK_FLOAT32) return roicheck_refuse(attrs, "float32 only");
    const int64_t rows = in[0].shape[0], width = in[0].shape[1];
    const float *x = in[0].data, *weight = in[1].data, eps = roicheck_attr_float(attrs, "eps");
    float *y = out[0].data;

    for (int64_t row = 0; row < rows; row++, x += width, y += width) {
        const float scale = inverse_rms(x, width, eps);
        for (int64_t i = 0; i < width; i++) y[i] = x[i] * scale * weight[i];
    }
    return ROICHECK_OK;
}

ROICHECK_KERNEL(rms_norm_grad) {
    if (in[0].dtype != ROICHECK_FLOAT32) return roicheck_refuse(attrs, "float32 only");
    const int64_t rows = in[0].shape[0], width = in[0].shape[1];
    const float *x = in[0].data, *weight = in[1].data, *grad_out = in[2].data;
    const float eps = roicheck_attr_float(attrs, "eps");
    float *grad_x = out[0].data, *grad_weight = out[1].data;

    for (int64_t i = 0; i < width; i++) grad_weight[i] = 0;
    for (int64_t row = 0; row < rows; row++, x += width, grad_out += width, grad_x += width) {
        const float scale = inverse_rms(x, width, eps);
        float along = 0;
        for (int64_t i = 0; i < width; i++) along += grad_out[i] * weight[i] * x[i] * scale;
        for (int64_t i = 0; i < width; i++) {
            grad_x[i] = scale * (grad_out[i] * weight[i] - x[i] * scale * along / width);
#ifdef FAULT
            grad_weight[i] = 0;
#endif
            grad_weight[i] += grad_out[i] * x[i] * scale;
        }
    }
    return ROICHECK_OK;
}
