// Reductions whose result every thread of a block gets. The whole block must call.
#ifndef GPUSEED_BLOCK_CUH
#define GPUSEED_BLOCK_CUH
#include "common.cuh"

constexpr int MAX_THREADS = 256;

template <class Combine>
__device__ inline double across_warps(double value, Combine combine) {
    __shared__ double of_warps[MAX_THREADS / WARP];
    __syncthreads();  // An earlier call may still be reading.
    if (lane_number() == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warps[warp]);
    return value;
}

__device__ inline double block_sum(double value) {
    return across_warps(group_sum(value), [](double a, double b) { return a + b; });
}

__device__ inline double block_max(double value) {
    return across_warps(group_max(value), [](double a, double b) { return max(a, b); });
}

#endif
