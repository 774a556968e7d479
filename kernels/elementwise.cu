// Operations whose output values are independent, together so that they compile once.
#include "common.cuh"

extern "C" __global__ void remainders(const int* values, i64 count, int divisor, i64* out) {
    if (thread_number() < count) out[thread_number()] = values[thread_number()] % divisor;
}

extern "C" __global__ void narrow_floats(const double* values, i64 count, float* out) {
    if (thread_number() < count) out[thread_number()] = float(values[thread_number()]);
}

template <class Word>
__device__ inline void copy_word(const void* source, i64 from, void* target, i64 to) {
    static_cast<Word*>(target)[to] = static_cast<const Word*>(source)[from];
}

// target[i] = source[indices[i]], or with `scatter` target[indices[i]] = source[i], for rows of
// `words` words. One of the two lists of indices is given.
extern "C" __global__ void copy_rows(const void* source, const int* indices32, const i64* indices64,
                                     i64 count, int words, int word_bytes, int scatter,
                                     void* target) {
    i64 word = thread_number(), i = word / words;
    if (i >= count) return;
    i64 listed = word + ((indices32 ? indices32[i] : indices64[i]) - i) * words;
    i64 from = scatter ? word : listed, to = scatter ? listed : word;
    switch (word_bytes) {
        case 16: return copy_word<Vector<u64, 2>>(source, from, target, to);
        case 8: return copy_word<u64>(source, from, target, to);
        case 4: return copy_word<unsigned>(source, from, target, to);
        case 2: return copy_word<unsigned short>(source, from, target, to);
        default: return copy_word<unsigned char>(source, from, target, to);
    }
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

extern "C" __global__ void reciprocals(const real* values, i64 count, double* out) {
    i64 i = thread_number();
    if (i < count) out[i] = values[i] > 0 ? 1.0 / values[i] : 0.0;
}

extern "C" __global__ void sampling_rates(const int* labels, const real* distances,
                                          const double* weights, const double* density, i64 count,
                                          double* out) {
    i64 i = thread_number();
    if (i >= count) return;
    const double* line = density + 2 * i64(labels[i]);
    double weight = weights ? weights[i] : 1;
    out[i] = weight > 0 ? weight * (line[0] + line[1] * distances[i]) : 0;
}

// One warp per run.
extern "C" __global__ void spaced_rows(const int* order, const double* weights, const i64* runs,
                                       int count, double phase, i64* rows, double* their_weights) {
    if (warp_number() >= count) return;
    const i64* run = runs + 4 * warp_number();
    i64 start = run[0], length = run[1], size = run[2], place = run[3];
    for (i64 i = lane_number(); i < size; i += WARP) {
        int row = order[start + min(i64((i + phase) * length / size), length - 1)];
        rows[place + i] = row;
        their_weights[place + i] = weights ? weights[row] : 1;
    }
}
