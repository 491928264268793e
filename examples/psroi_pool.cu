// psroi_pool and its gradient in CUDA C, for float32 and float64 tensors in NCHW.
//
//     roicheck run --impl examples/psroi_pool.cu --device cuda
//
// Without a GPU, --device cudasim runs it on the emulator.
#include <algorithm>

#include <cuda_runtime.h>

#include "roicheck.h"

ROICHECK_PLUGIN;
// The caller gives valid int32 indices.
ROICHECK_ACCEPTS("no-int64, no-invalid");

namespace {

enum { X, ROIS, BATCH_INDEX, GRAD_OUT };  // the order of `in`

constexpr int64_t THREADS = 256, MOST_BLOCKS = 65536;

// Pixels from `first` up to `end`, along one axis.
struct Window {
    int64_t first, end;
    __device__ int64_t size() const { return end - first; }
};

// What one output element averages. `plane` is the offset in x of its image and channel.
struct Bin {
    int64_t plane;
    Window rows, columns;
    __device__ int64_t area() const { return rows.size() * columns.size(); }
};

// Every size and offset has 64 bits: a tensor can hold more than 2^31 elements.
template <typename T> struct Geometry {
    const T *rois;
    const int32_t *batch_index;
    int64_t boxes, channels, height, width, pooled_height, pooled_width;
    T scale;

    Geometry(const roicheck_tensor *in, const roicheck_attrs *attrs)
        : rois(static_cast<const T *>(in[ROIS].data)),
          batch_index(static_cast<const int32_t *>(in[BATCH_INDEX].data)),
          boxes(in[ROIS].shape[0]), channels(in[X].shape[1]),
          height(in[X].shape[2]), width(in[X].shape[3]),
          pooled_height(attrs->pooled_height), pooled_width(attrs->pooled_width),
          scale(static_cast<T>(attrs->spatial_scale)) {}

    // Each channel of x gives one output element per box, in the same order.
    __host__ __device__ int64_t outputs() const { return boxes * channels; }

    __device__ Window window(T a, T b, int64_t p, int64_t bins, int64_t size) const {
        T start = round(a) * scale, end = (round(b) + 1) * scale;
        T step = fmax(end - start, T(0.1)) / T(bins);
        auto clip = [size](T edge) { return int64_t(fmin(fmax(edge, T(0)), T(size))); };
        return {clip(floor(T(p) * step + start)), clip(ceil(T(p + 1) * step + start))};
    }

    __device__ Bin bin(int64_t i) const {
        int64_t k = i / channels, channel = i % channels;
        int64_t row = channel / pooled_width % pooled_height, column = channel % pooled_width;
        const T *box = rois + 4 * k;  // x1, y1, x2, y2
        return {(batch_index[k] * channels + channel) * height * width,
                window(box[1], box[3], row, pooled_height, height),
                window(box[0], box[2], column, pooled_width, width)};
    }
};

__device__ int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ int64_t thread_count() { return int64_t(gridDim.x) * blockDim.x; }

template <typename T> __global__ void average(Geometry<T> g, const T *x, T *out) {
    for (int64_t i = thread_index(); i < g.outputs(); i += thread_count()) {
        Bin bin = g.bin(i);
        T sum = 0;
        for (int64_t row = bin.rows.first; row < bin.rows.end; row++)
            for (int64_t column = bin.columns.first; column < bin.columns.end; column++)
                sum += x[bin.plane + row * g.width + column];
        out[i] = bin.area() ? sum / T(bin.area()) : T(0);
    }
}

template <typename T> __global__ void spread(Geometry<T> g, const T *grad_out, T *grad_x) {
    for (int64_t i = thread_index(); i < g.outputs(); i += thread_count()) {
        Bin bin = g.bin(i);
        if (!bin.area()) continue;
        T share = grad_out[i] / T(bin.area());
        // Boxes overlap, so other threads add to the same pixels.
        for (int64_t row = bin.rows.first; row < bin.rows.end; row++)
            for (int64_t column = bin.columns.first; column < bin.columns.end; column++)
                atomicAdd(&grad_x[bin.plane + row * g.width + column], share);
    }
}

template <typename T>
int launch(void (*kernel)(Geometry<T>, const T *, T *), Geometry<T> g, const roicheck_tensor &from,
           const roicheck_tensor &to, void *stream) {
    if (!g.outputs()) return ROICHECK_OK;  // a launch without blocks is an error
    unsigned blocks = std::min((g.outputs() + THREADS - 1) / THREADS, MOST_BLOCKS);
    kernel<<<blocks, THREADS, 0, cudaStream_t(stream)>>>(g, static_cast<const T *>(from.data),
                                                         static_cast<T *>(to.data));
    return cudaGetLastError();  // cudaSuccess is ROICHECK_OK
}

template <typename T>
int forward(const roicheck_tensor *in, const roicheck_tensor *out, const roicheck_attrs *attrs,
            void *stream) {
    return launch<T>(average<T>, {in, attrs}, in[X], *out, stream);
}

template <typename T>
int gradient(const roicheck_tensor *in, const roicheck_tensor *out, const roicheck_attrs *attrs,
             void *stream) {
    // Even without boxes: the buffer arrives full of poison.
    size_t bytes = sizeof(T) * out->shape[0] * out->shape[1] * out->shape[2] * out->shape[3];
    cudaError_t error = cudaMemsetAsync(out->data, 0, bytes, cudaStream_t(stream));
    if (error) return error;
    return launch<T>(spread<T>, {in, attrs}, in[GRAD_OUT], *out, stream);
}

bool holds(const roicheck_tensor &tensor, int64_t dtype) {
    return tensor.layout == ROICHECK_NCHW && tensor.dtype == dtype;
}

}  // namespace

ROICHECK_KERNEL(psroi_pool) {
    if (holds(in[X], ROICHECK_FLOAT32)) return forward<float>(in, out, attrs, stream);
    if (holds(in[X], ROICHECK_FLOAT64)) return forward<double>(in, out, attrs, stream);
    return ROICHECK_UNSUPPORTED;
}

ROICHECK_KERNEL(psroi_pool_grad) {
    if (holds(in[X], ROICHECK_FLOAT32)) return gradient<float>(in, out, attrs, stream);
    if (holds(in[X], ROICHECK_FLOAT64)) return gradient<double>(in, out, attrs, stream);
    return ROICHECK_UNSUPPORTED;
}
