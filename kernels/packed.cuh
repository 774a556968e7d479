// What pack.cu makes of a vector, and how far a distance between two such vectors can be trusted.
//
// A vector, less a common origin, is rounded to half precision. It is scaled by a power of two only
// if it would not fit, since a scale of 1 saves the tile a product for each pair. With x and c
// those rounded vectors, and e the length of what rounding lost,
//     distance >= (|x - c| - ex - ec)^2 >= (1 - SHARE) |x - c|^2 - 2 (ex^2 + ec^2) / SHARE.
// That splits into terms of one vector each, so the tensor tile computes
//     bias(x) + bias(c) - 2 scale(x) scale(c) (halves of x . halves of c).
// With one bias this is an estimate. With the other, and times shrink(d), it is a lower bound.
// docs/algorithms.md accounts for the other roundings.
//
// The bound is the same for float64, which differs in three places:
// - The shift is done in float64, so it errs by 2^-53 of the shifted vector at any origin.
// - The loss is taken in float64 against the final halves, so e covers both narrowings. Narrowing e
//   itself errs by 2^-24 of it, which the factor 2.01 in pack.cu covers, or by an underflow, which
//   flushed(d) covers. A vector beyond float32's range is not packed, and rules nothing out.
// - The direct sum that the bound must stay under errs by (d + 2) 2^-53, far within shrink(d).
#ifndef GPUSEED_PACKED_CUH
#define GPUSEED_PACKED_CUH
#include "common.cuh"

// A vector has four floats: a (bias, scale) for the bound, and another for the estimate.
[[maybe_unused]] constexpr int TERMS = 4, BOUND = 0, SCALE = 1, ESTIMATE = 2;
constexpr float SHARE = 1.0f / 2048;
[[maybe_unused]] constexpr float FAR = 3e38f;
// The most e^2 / |x|^2: 2^-22 from normal halves, and what pack.cu lets subnormal ones add.
constexpr float SUBNORMAL_LOSS = 0x1p-26f, MAX_LOSS = 0x1p-22f + SUBNORMAL_LOSS;

// Leaves room for the direct sum's own rounding.
__device__ inline float shrink(int d) { return 1 - SHARE - (d + 8) * 0x1p-23f; }
// The tensor cores' rounding and ours, as a share of |x|^2 + |c|^2.
__device__ inline float slack(int d) { return (d + 64) * 0x1p-22f; }
// Room for one vector's squares that underflow.
__device__ inline float flushed(int d) { return (d + 64) * 1e-34f; }

// What the bound's bias is below |x|^2, given that and e^2.
__device__ inline float margin(float kept, float lost, int d) {
    return (slack(d) * kept + (2.01f / SHARE) * lost + flushed(d)) / shrink(d);
}

// An estimate above this is within a sixth of the distance, whichever center it is to. The share
// must stay well under a half: it is 0.2 at the largest d, 65,536.
__device__ inline float trusted_above(float row_bias, int d) {
    float share = 13 * slack(d) + 3e-4f;
    return 3 * share / (1 - 2 * share) * max(row_bias, 0.0f) + 256 * flushed(d);
}

// Given one of the tile's values for a row, how high another may be and still matter.
struct Window {
    float growth, offset, floor;

    __device__ float above(float value) const { return max(fma(value, growth, offset), floor); }
};

// A distance D is above its bound by about the margins of both vectors, and a few SHAREs of itself.
// The center's margin follows from |c|^2 <= 1.5 |x|^2 + 3 D.
__device__ inline Window bound_window(const float* row_terms, int d) {
    float bias = row_terms[BOUND], length = row_terms[ESTIMATE];
    float per_length = margin(1, MAX_LOSS, d), share = 3 * (per_length + SHARE);
    float margins = length - bias + 1.5f * per_length * length + 4 * flushed(d);
    return {1 + share, share * bias + margins, -FAR};
}

// Estimates that are not trusted all matter, and may rise by a sixth when they are measured.
__device__ inline Window estimate_window(const float* row_terms, int d) {
    return {1, 0, 1.25f * trusted_above(row_terms[ESTIMATE], d) - row_terms[ESTIMATE]};
}

#endif
