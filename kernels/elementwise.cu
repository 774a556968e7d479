// Operations of one thread per output value, together so that they compile once.
#include "common.cuh"

extern "C" __global__ void fill(real* out, i64 count, double value) {
    if (thread_number() < count) out[thread_number()] = real(value);
}

// out[i] = source[indices[i]], for rows of `words` 32-bit words.
extern "C" __global__ void take(const void* source, const i64* indices, i64 count, int words,
                                void* out) {
    i64 word = thread_number(), i = word / words;
    if (i >= count) return;
    static_cast<unsigned*>(out)[word] =
        static_cast<const unsigned*>(source)[indices[i] * words + (word - i * words)];
}

__device__ inline float next_above(double value, float) {
    return __uint_as_float(__float_as_uint(__double2float_rd(value)) + 1);
}

__device__ inline double next_above(double value, double) {
    return __longlong_as_double(__double_as_longlong(value) + 1);
}

// The smallest distance that is above test * bound.
extern "C" __global__ void radii(const real* bounds, const double* tests, i64 count, real* out) {
    i64 i = thread_number();
    if (i < count) out[i] = max(next_above(tests[i] * bounds[i], real()), SMALLEST_NORMAL);
}

extern "C" __global__ void at_least(const real* values, const real* limits, i64 count, bool* out) {
    i64 i = thread_number();
    if (i < count) out[i] = values[i] >= limits[i];
}

extern "C" __global__ void reciprocals(const real* values, i64 count, double* out) {
    i64 i = thread_number();
    if (i < count) out[i] = values[i] > 0 ? 1.0 / values[i] : 0.0;
}
