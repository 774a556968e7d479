// What pack.cu makes of a vector, and how far a distance between two such vectors can be trusted.
//
// A vector, less a common origin, is scaled by a power of two and rounded to half precision. With
// x and c those rounded vectors, and e the length of what rounding lost,
//     distance >= (|x - c| - ex - ec)^2 >= (1 - SHARE) |x - c|^2 - 2 (ex^2 + ec^2) / SHARE.
// That splits into terms of one vector each, so the tensor tile computes
//     bias(x) + bias(c) - 2 scale(x) scale(c) (halves of x . halves of c).
// With one bias this is an estimate. With the other, and times shrink(d), it is a lower bound.
// docs/algorithms.md accounts for the other roundings.
#ifndef GPUSEED_PACKED_CUH
#define GPUSEED_PACKED_CUH
#include "common.cuh"

// A vector has four floats: a (bias, scale) for the bound, and another for the estimate.
[[maybe_unused]] constexpr int TERMS = 4, BOUND = 0, ESTIMATE = 2;
constexpr float SHARE = 1.0f / 2048;
[[maybe_unused]] constexpr float FAR = 3e38f;  // Finite, so that its low bits can carry a number.
[[maybe_unused]] constexpr int CANDIDATES = 4;  // What a block hands on to refine.cu for each row.

// Leaves room for the direct sum's own rounding.
__device__ inline float shrink(int d) { return 1 - SHARE - (d + 8) * 0x1p-23f; }
// The tensor cores' rounding and ours, as a share of |x|^2 + |c|^2.
__device__ inline float slack(int d) { return (d + 64) * 0x1p-22f; }
// Room for one vector's squares that underflow.
__device__ inline float flushed(int d) { return (d + 64) * 1e-34f; }

// An estimate above this is within a sixth of the distance, whichever center it is to. The share
// must stay well under a half: it is 0.2 at the largest d, 65,536.
__device__ inline float trusted_above(float row_bias, int d) {
    float share = 13 * slack(d) + 3e-4f;
    return 3 * share / (1 - 2 * share) * max(row_bias, 0.0f) + 256 * flushed(d);
}

#endif
