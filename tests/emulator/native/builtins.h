// CUDA's keywords, types and functions for g++. Functions are overloads rather than templates, so
// that a call with types that CUDA lacks does not compile here either.
#pragma once

#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __restrict__  // Other fibers write through the same pointers.

// Vector types

#define VECTOR_OF_2(name, T)                \
  struct alignas(2 * sizeof(T)) name {      \
    T x, y;                                 \
  };                                        \
  inline name make_##name(T x, T y) { return {x, y}; }
#define VECTOR_OF_4(name, T)                \
  struct alignas(4 * sizeof(T)) name {      \
    T x, y, z, w;                           \
  };                                        \
  inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_OF_2(float2, float)
VECTOR_OF_2(double2, double)
VECTOR_OF_2(int2, int)
VECTOR_OF_2(uint2, unsigned)
VECTOR_OF_4(float4, float)
VECTOR_OF_4(int4, int)
VECTOR_OF_4(uint4, unsigned)
#undef VECTOR_OF_2
#undef VECTOR_OF_4

template <class T>
inline T __ldg(const T* address) {
  return *address;
}

// Barriers and warp collectives

#define __syncthreads() emulator::block_barrier(__LINE__)
inline void __syncwarp(unsigned mask = emulator::ALL_LANES) { emulator::synchronize_warp(mask); }

inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote) == mask; }

namespace emulator {

template <class T>
inline T value_of_lane(unsigned mask, T value, int source_lane) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = shuffle(mask, bits, source_lane);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// `width` cuts the warp into segments. A lane whose source is out of reach keeps its own value.
inline int lane_at(int index, int width) { return (lane() & -width) | (index & (width - 1)); }
inline int lane_below(unsigned delta, int width) {
  return unsigned(lane() & (width - 1)) >= delta ? lane() - delta : lane();
}
inline int lane_above(unsigned delta, int width) {
  return (lane() & (width - 1)) + delta < unsigned(width) ? lane() + delta : lane();
}
inline int lane_across(int flips, int width) {
  return (lane() ^ flips) <= (lane() | (width - 1)) ? lane() ^ flips : lane();
}

}  // namespace emulator

#define SHUFFLE(name, T, Selector, source)                                           \
  inline T name(unsigned mask, T value, Selector selector, int width = 32) {         \
    return emulator::value_of_lane(mask, value, emulator::source(selector, width));  \
  }
#define SHUFFLES(T)                                \
  SHUFFLE(__shfl_sync, T, int, lane_at)            \
  SHUFFLE(__shfl_up_sync, T, unsigned, lane_below) \
  SHUFFLE(__shfl_down_sync, T, unsigned, lane_above) \
  SHUFFLE(__shfl_xor_sync, T, int, lane_across)
SHUFFLES(int)
SHUFFLES(unsigned)
SHUFFLES(long long)
SHUFFLES(unsigned long long)
SHUFFLES(float)
SHUFFLES(double)
#undef SHUFFLES
#undef SHUFFLE

// Arithmetic

#define INTEGER_FUNCTIONS(T)                       \
  inline T min(T a, T b) { return a < b ? a : b; } \
  inline T max(T a, T b) { return a > b ? a : b; }
INTEGER_FUNCTIONS(int)
INTEGER_FUNCTIONS(unsigned)
INTEGER_FUNCTIONS(unsigned long)
INTEGER_FUNCTIONS(long long)
INTEGER_FUNCTIONS(unsigned long long)
#undef INTEGER_FUNCTIONS

namespace emulator {

// min.ftz and max.ftz flush their result, where the processor's selection would not.
inline float flushed(float x) {
  unsigned bits = bit_cast<unsigned>(x);
  return bit_cast<float>(bits & 0x7f800000u ? bits : bits & 0x80000000u);
}
inline double flushed(double x) { return x; }

}  // namespace emulator

// As in CUDA, the minimum or maximum of a number and a NaN is the number.
#define REAL_FUNCTIONS(T, suffix)                                                 \
  inline T fmin(T a, T b) { return emulator::flushed(a < b || b != b ? a : b); }  \
  inline T fmax(T a, T b) { return emulator::flushed(a > b || b != b ? a : b); }  \
  inline T min(T a, T b) { return fmin(a, b); }                                   \
  inline T max(T a, T b) { return fmax(a, b); }                                   \
  inline T fabs(T x) { return __builtin_fabs##suffix(x); }                        \
  inline T sqrt(T x) { return __builtin_sqrt##suffix(x); }                        \
  inline T fma(T a, T b, T c) { return __builtin_fma##suffix(a, b, c); }          \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }
REAL_FUNCTIONS(float, f)
REAL_FUNCTIONS(double, )
#undef REAL_FUNCTIONS

inline float fminf(float a, float b) { return fmin(a, b); }
inline float fmaxf(float a, float b) { return fmax(a, b); }
inline float fabsf(float x) { return fabs(x); }
inline float sqrtf(float x) { return sqrt(x); }
inline float fmaf(float a, float b, float c) { return fma(a, b, c); }

// These never fuse into a multiply-add, which `volatile` prevents here too.
inline float __fmul_rn(float a, float b) {
  volatile float product = a * b;
  return product;
}
inline double __dmul_rn(double a, double b) {
  volatile double product = a * b;
  return product;
}

inline float __double2float_rd(double x) {
  float nearest = x;
  return nearest > x ? __builtin_nextafterf(nearest, -__builtin_inff()) : nearest;
}

// Bits

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

inline unsigned __float_as_uint(float x) { return emulator::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bit_cast<float>(x); }
inline int __float_as_int(float x) { return emulator::bit_cast<int>(x); }
inline float __int_as_float(int x) { return emulator::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::bit_cast<double>(x); }

// Atomics. Fibers switch only at barriers and collectives, so a plain update is atomic.
// The attribute hides them from interleaving.cpp, so that other blocks see them at once.
// Floating-point atomicAdd is left out because its result depends on the order of threads.

#define ATOMIC(name, T, update)                                              \
  __attribute__((no_sanitize_address)) inline T name(T* address, T value) {  \
    T old = *address;                                                        \
    *address = update;                                                       \
    return old;                                                              \
  }
#define ATOMICS(T)                      \
  ATOMIC(atomicAdd, T, old + value)     \
  ATOMIC(atomicOr, T, old | value)      \
  ATOMIC(atomicMin, T, min(old, value)) \
  ATOMIC(atomicMax, T, max(old, value))
ATOMICS(int)
ATOMICS(unsigned)
ATOMICS(unsigned long long)
#undef ATOMICS
#undef ATOMIC
