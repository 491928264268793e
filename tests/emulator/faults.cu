// Kernels that break a rule of CUDA, and kernels that only seem to. Each takes two arrays of
// floats. A comment that names a kernel marks the line that its report must name.
#include <cassert>
#include <cuda_pipeline.h>

#define KERNEL(name) extern "C" __global__ void name(const float *x, float *out)
#define ALL 0xFFFFFFFFu
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)

// Stray accesses

KERNEL(reads_past_the_end) {
    float ignored = x[I + 1];  // reads_past_the_end
    out[I] = fminf(fabsf(ignored), 0);
}

__device__ __noinline__ void put(float *place, float value) {
    *place = value;  // writes_before_the_start
}

KERNEL(writes_before_the_start) { put(out + I - 1, 1); }

KERNEL(adds_past_the_end) {
    atomicAdd(out + 128, 1);  // adds_past_the_end
}

KERNEL(overflows_an_offset) {
    out[int(I * 0x2000000u)] = 1;  // overflows_an_offset
}

KERNEL(overruns_a_shared_array) {
    __shared__ float first[63], second[64];
    second[T] = x[I];
    first[T] = x[I];  // overruns_a_shared_array
    __syncthreads();
    out[I] = first[T / 2] + second[T / 2];
}

KERNEL(overruns_dynamic_shared_memory) {
    extern __shared__ float tile[];
    tile[T] = x[I];  // overruns_dynamic_shared_memory
    __syncthreads();
    out[I] = tile[0];
}

KERNEL(overruns_a_local_array) {
    float own[8];
    for (int i = 0; i < 8; i++) own[i] = x[i];
    out[I] = own[T % 9];  // overruns_a_local_array
}

KERNEL(is_misaligned) {
    float4 four = *(const float4 *)(x + 1);  // is_misaligned
    out[I] = four.x + four.y + four.z + four.w;
}

KERNEL(follows_null) {
    out[I] = *(float *)size_t(x[0]);  // follows_null
}

// Races

KERNEL(lacks_a_barrier) {
    __shared__ float tile[64];
    tile[T] = x[I];
    out[I] = tile[T & 31];  // lacks_a_barrier
}

KERNEL(lacks_the_second_barrier) {
    __shared__ float tile[64];
    float sum = 0;
    for (int turn = 0; turn < 2; turn++) {
        tile[T] = x[I] + turn;  // lacks_the_second_barrier
        __syncthreads();
        sum += tile[63 - T];
    }
    out[I] = sum;
}

KERNEL(relies_on_lockstep) {
    __shared__ float tile[64];
    tile[T] = x[I];
    out[I] = tile[T & ~1];  // relies_on_lockstep
}

KERNEL(syncs_the_wrong_lanes) {
    __shared__ float tile[64];
    tile[T] = x[I];
    __syncwarp(T & 16 ? 0xFFFF0000 : 0xFFFF);
    out[I] = tile[T ^ 16];  // syncs_the_wrong_lanes
}

KERNEL(adds_without_an_atomic) {
    out[T] += x[I] + 1;  // adds_without_an_atomic
}

KERNEL(writes_two_values) {
    out[T] = x[I];  // writes_two_values
}

KERNEL(clears_while_others_add) {
    __shared__ float total;
    if (T == 0) total = 0;
    atomicAdd(&total, x[I]);  // clears_while_others_add
    __syncthreads();
    out[I] = total;
}

KERNEL(reads_while_others_add) {
    __shared__ int count;
    if (T == 0) count = 0;
    __syncthreads();
    int place = *(int *)&count;  // reads_while_others_add
    atomicAdd(&count, 1);
    out[I] = place;
}

KERNEL(races_on_half_of_a_word) {
    if (I == 0) out[0] = 1;
    if (I == 127) ((short *)out)[1] = 7;  // races_on_half_of_a_word
}

KERNEL(overwrites_what_was_read) {
    float value = out[0];
    if (I == 127) out[0] = value + 1;  // overwrites_what_was_read
    else if (value == 7) out[1] = 1;
}

__device__ unsigned arrivals;

template <bool FENCED> __device__ void sum_in_the_last_block(const float *x, float *out) {
    __shared__ bool is_last;
    out[I] = x[I];
    if (FENCED) __threadfence();
    __syncthreads();
    if (T == 0) is_last = atomicInc(&arrivals, gridDim.x - 1) == gridDim.x - 1;
    __syncthreads();
    if (is_last) out[I] += out[I ^ 64];  // lacks_a_fence
}

KERNEL(lacks_a_fence) { sum_in_the_last_block<false>(x, out); }

KERNEL(adds_between_two_atomics) {
    __threadfence();
    atomicAdd(out + 1, 1);
    if (T == 0) out[0] += 1;  // adds_between_two_atomics
    __threadfence();
    atomicAdd(out + 2, 1);
}

KERNEL(waits_for_its_copy_after_the_barrier) {
    __shared__ float tile[64];
    __pipeline_memcpy_async(tile + T, x + I, 4);
    __pipeline_commit();
    __syncthreads();
    __pipeline_wait_prior(0);
    out[I] = tile[T & 31];  // waits_for_its_copy_after_the_barrier
}

// Barriers and masks

KERNEL(has_a_barrier_in_each_branch) {
    if (T < 32) {
        out[I] = 1;
        __syncthreads();  // has_a_barrier_in_each_branch
        out[I] += x[I];
    } else {
        __syncthreads();
        atomicAdd(out + I, 2);
    }
}

KERNEL(goes_round_a_barrier) {
    if (T < 40) __syncthreads();  // goes_round_a_barrier
    out[I] = x[I];
}

KERNEL(loops_unevenly_over_a_barrier) {
    float sum = 0;
#pragma unroll 1
    for (int i = T; i < 100; i += 64) {
        sum += x[i];
        __syncthreads();  // loops_unevenly_over_a_barrier
    }
    atomicAdd(out, sum);
    __syncthreads();
}

KERNEL(is_not_in_its_mask) {
    out[I] = __shfl_sync(0xFFFF, x[I], 0);  // is_not_in_its_mask
}

KERNEL(names_lanes_that_never_come) {
    float value = x[I];
    if (T < 16) value = __shfl_sync(ALL, value, 0);  // names_lanes_that_never_come
    __syncthreads();
    out[I] = value;
}

KERNEL(waits_for_nobody) {
    if (I == 127)
        while (*(volatile float *)out != 7) {}  // waits_for_nobody
}

KERNEL(waits_for_a_later_block) {
    if (I == 127) atomicExch(out, 7);
    while (atomicAdd(out, 0) != 7) {}  // waits_for_a_later_block
}

KERNEL(asserts) {
    assert(x[I] < 100);  // asserts
}

KERNEL(traps) {
    if (I == 5) __trap();  // traps
}

// Reads of what was never written

KERNEL(reads_unwritten_shared_memory) {
    __shared__ float tile[64];
    if (T < 60) tile[T] = x[I];
    __syncthreads();
    out[I] = fmaxf(tile[63 - T], 0);  // reads_unwritten_shared_memory
}

KERNEL(does_not_wait_for_its_copy) {
    __shared__ float tile[64];
    __pipeline_memcpy_async(tile + T, x + I, 4);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    out[I] = tile[T];  // does_not_wait_for_its_copy
}

KERNEL(shuffles_from_a_lane_that_has_ended) {
    if (T >= 40) return;
    out[I] = __shfl_down_sync(ALL, x[I], 4);  // shuffles_from_a_lane_that_has_ended
}

// Right kernels. Each gives every element of `out` the sum of its block's part of `x`.

KERNEL(sums_in_a_tree) {
    __shared__ float tile[64];
    tile[T] = x[I];
    for (int step = 32; step; step /= 2) {
        __syncthreads();
        if (T < step) tile[T] += tile[T + step];
    }
    __syncthreads();
    out[I] = tile[0];
}

KERNEL(sums_with_volatile_in_a_warp) {
    __shared__ volatile float tile[64];
    tile[T] = x[I];
    __syncthreads();
    if (T < 32)
        for (int step = 32; step; step /= 2) tile[T] += tile[T + step];
    __syncthreads();
    out[I] = tile[0];
}

KERNEL(sums_with_syncwarp) {
    __shared__ float tile[64];
    tile[T] = x[I];
    __syncthreads();
    for (int step = 32; step && T < step; step /= 2) {
        tile[T] += tile[T + step];
        __syncwarp(step == 32 ? ALL : (1u << step) - 1);
    }
    __syncthreads();
    out[I] = tile[0];
}

KERNEL(sums_with_every_lane_writing_the_same) {
    __shared__ float sums[2];
    float sum = x[I];
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(ALL, sum, step);
    sums[T / 32] = sum;
    __syncthreads();
    out[I] = sums[0] + sums[1];
}

KERNEL(sums_with_a_cas_loop) {
    __shared__ int total;
    if (T == 0) total = 0;
    __syncthreads();
    int old = total, assumed;
    do old = atomicCAS(&total, assumed = old, __float_as_int(__int_as_float(old) + x[I]));
    while (old != assumed);
    __syncthreads();
    out[I] = __int_as_float(total);
}

KERNEL(sums_under_a_lock) {
    __shared__ int lock;
    __shared__ float total;
    if (T == 0) lock = 0, total = 0;
    __syncthreads();
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence_block();
    float before = total;
    __nanosleep(1);
    total = before + x[I];
    __threadfence_block();
    atomicExch(&lock, 0);
    __syncthreads();
    out[I] = total;
}

KERNEL(sums_after_an_asynchronous_copy) {
    __shared__ float tile[64];
    __pipeline_memcpy_async(tile + T, x + I, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < 64; i++) sum += tile[i];
    out[I] = sum;
}

// Right kernels that compute other things.

KERNEL(has_a_fence) { sum_in_the_last_block<true>(x, out); }

KERNEL(moves_down_in_place) {
    volatile float *has_read = out + 127;
    float own = out[1 + blockIdx.x];
    __syncthreads();
    if (T) return;
    while (*has_read < blockIdx.x) {}
    *has_read = blockIdx.x + 1;
    out[blockIdx.x] = own + x[7];
}

KERNEL(loads_three_as_four) {
    __shared__ __align__(16) float three[3];
    if (T < 3) three[T] = x[T];
    __syncthreads();
    float a, b, c, spare;
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(a), "=f"(b), "=f"(c), "=f"(spare)
                 : "l"(__cvta_generic_to_shared(three)));
    out[I] = a + 2 * b + 4 * c;
}

KERNEL(returns_early) {
    __shared__ float tile[40];
    if (T >= 40) {
        out[I] = 0;
        return;
    }
    tile[T] = x[I];
    __syncthreads();
    out[I] = tile[39 - T];
}

KERNEL(writes_neighbouring_bytes) { ((char *)out)[I] = I + 1; }

KERNEL(sets_a_flag_from_every_thread) { out[0] = 1; }

KERNEL(tests_before_an_atomic) {
    if (int(x[127 - I]) > *(int *)out) atomicMax((int *)out, int(x[127 - I]));
}

KERNEL(aggregates_in_the_active_lanes) {
    if (T % 3 == 0) out[I] = __popc(__activemask());
}
