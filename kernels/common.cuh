// Types and warp helpers. REAL, the working precision, is float or double.
#ifndef GPUSEED_COMMON_CUH
#define GPUSEED_COMMON_CUH

typedef REAL real;
typedef long long i64;
typedef unsigned long long u64;

constexpr int WARP = 32;
[[maybe_unused]] constexpr unsigned ALL_LANES = 0xffffffffu;
[[maybe_unused]] constexpr real SMALLEST_NORMAL =
    real(sizeof(real) == 4 ? 1.1754943508222875e-38 : 2.2250738585072014e-308);

__device__ inline real infinity() { return __uint_as_float(0x7f800000u); }
__device__ inline i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 warp_number() { return thread_number() / WARP; }
__device__ inline int lane_number() { return threadIdx.x % WARP; }

// Unsigned, this is one instruction.
__device__ inline u64 element_at(unsigned row, unsigned column, unsigned width) {
    return u64(row) * width + column;
}

// N values that load and store as one access, or as several of 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T at[N];
};

// Every lane of an aligned group of `lanes` gets the same sum. The whole warp must call.
template <class T>
__device__ inline T group_sum(T value, int lanes = WARP) {
    for (int offset = lanes / 2; offset > 0; offset /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, offset);
    return value;
}

template <class T>
__device__ inline T group_min(T value, int lanes = WARP) {
    for (int offset = lanes / 2; offset > 0; offset /= 2)
        value = min(value, __shfl_xor_sync(ALL_LANES, value, offset));
    return value;
}

template <class T>
__device__ inline T group_max(T value, int lanes = WARP) {
    for (int offset = lanes / 2; offset > 0; offset /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, offset));
    return value;
}

template <class T>
__device__ inline T inclusive_scan(T value, int lanes = WARP) {
    for (int offset = 1; offset < lanes; offset *= 2) {
        T below = __shfl_up_sync(ALL_LANES, value, offset);
        if (lane_number() % lanes >= offset) value += below;
    }
    return value;
}

// Floats that are not negative order as their bits do, and a maximum is the same in any order.
__device__ inline void atomic_maximum(float* target, float value) {
    atomicMax(reinterpret_cast<unsigned*>(target), __float_as_uint(value));
}

__device__ inline void atomic_maximum(double* target, double value) {
    atomicMax(reinterpret_cast<u64*>(target), u64(__double_as_longlong(value)));
}

#endif
