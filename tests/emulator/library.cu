// Everyday CUDA C that needs much of the emulator: CUB, wmma, 16-bit types, libm and printf.
#include <cstdio>

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void
#define T threadIdx.x

KERNEL block_primitives(int *keys, int *scanned, int *total) {
    using Sort = cub::BlockRadixSort<int, 128, 2>;
    using Scan = cub::BlockScan<int, 128>;
    using Reduce = cub::BlockReduce<int, 128>;
    __shared__ union {
        Sort::TempStorage sort;
        Scan::TempStorage scan;
        Reduce::TempStorage reduce;
    } room;
    int own[2] = {keys[2 * T], keys[2 * T + 1]}, sums[2];
    Sort(room.sort).Sort(own);
    __syncthreads();
    Scan(room.scan).ExclusiveSum(own, sums);
    __syncthreads();
    int sum = Reduce(room.reduce).Sum(own);
    for (int i = 0; i < 2; i++) keys[2 * T + i] = own[i], scanned[2 * T + i] = sums[i];
    if (T == 0) *total = sum;
}

KERNEL warp_primitives(const float *x, float *scanned, float *totals, float *tile_totals) {
    __shared__ cub::WarpScan<float>::TempStorage scan[2];
    __shared__ cub::WarpReduce<float, 7>::TempStorage reduce[2];
    cub::WarpScan<float>(scan[T / 32]).InclusiveSum(x[T], scanned[T]);
    if (T % 32 < 7) {
        float total = cub::WarpReduce<float, 7>(reduce[T / 32]).Sum(x[T]);
        if (T % 32 == 0) totals[T / 32] = total;
    }
    namespace cg = cooperative_groups;
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    tile_totals[T] = cg::reduce(tile, x[T], cg::plus<float>());
}

using namespace nvcuda::wmma;

// D = A·B + C, where every matrix has lines of 32 elements in memory.
template <int M, int N, int K, typename Element, typename In, typename Sum, typename OfA, typename OfB>
__device__ void product(const In *a, const In *b, Sum *c, layout_t of_c) {
    fragment<matrix_a, M, N, K, Element, OfA> left;
    fragment<matrix_b, M, N, K, Element, OfB> right;
    fragment<accumulator, M, N, K, Sum> sum;
    load_matrix_sync(left, a, 32), load_matrix_sync(right, b, 32), load_matrix_sync(sum, c, 32, of_c);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, 32, of_c);
}

#define PRODUCT(name, m, n, k, Element, In, Sum, a_is, b_is, c_is)                              \
    KERNEL name##_##m##_##n##_##k##_##a_is##_##b_is##_##c_is(const In *a, const In *b, Sum *c) { \
        product<m, n, k, Element, In, Sum, a_is##_major, b_is##_major>(a, b, c, mem_##c_is##_major); \
    }

PRODUCT(f16_f32, 16, 16, 16, half, half, float, row, col, row)
PRODUCT(f16_f32, 32, 8, 16, half, half, float, col, row, col)
PRODUCT(f16_f16, 8, 32, 16, half, half, half, row, row, col)
PRODUCT(bf16_f32, 16, 16, 16, nv_bfloat16, nv_bfloat16, float, col, col, row)
PRODUCT(bf16_f32, 8, 32, 16, nv_bfloat16, nv_bfloat16, float, row, col, row)
PRODUCT(tf32_f32, 16, 16, 8, precision::tf32, float, float, row, row, row)
PRODUCT(f64_f64, 8, 8, 4, double, double, double, row, col, col)
PRODUCT(s8_s32, 32, 8, 16, signed char, signed char, int, row, col, row)

KERNEL narrow_types(const half2 *a, const nv_bfloat162 *b, half2 *sums, nv_bfloat162 *products) {
    atomicAdd(sums, __hfma2(a[T], a[T], __hmax2(a[T], __float2half2_rn(0))));
    products[T] = __hmul2(b[T], __hadd2(b[T], b[T]));
}

KERNEL functions(const float *x, float *single, double *twice) {
    float f = x[T];
    double d = f;
    float singles[] = {expf(f), logf(f * f), sinf(f * 1e6f), tanhf(f), erff(f), powf(2.5f, f), fmodf(f, 0.75f)};
    double doubles[] = {exp(d), log(d * d), sin(d * 1e12), tanh(d), erf(d), pow(2.5, d), fmod(d, 0.75)};
    for (int i = 0; i < 7; i++) single[7 * T + i] = singles[i], twice[7 * T + i] = doubles[i];
}

__constant__ int PRIMES[] = {2, 3, 5, 7};
__device__ const char *NAMES[] = {"first", "second"};

KERNEL prints(float x) {
    printf("%s: %-3d|%5.2f|%lld|%#x|%c|100%%\n", NAMES[T], PRIMES[T], x, -(1ll << 40), 255, 'a' + T);
}

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL recurses(int *n) { *n = fibonacci(*n); }
