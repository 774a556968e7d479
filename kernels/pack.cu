// Prepares float32 vectors for the tensor tile. One warp per vector.
//
// A vector, less a common origin, is scaled by a power of two and rounded to half precision. With
// x and c those rounded vectors, and e the length of what rounding lost,
//     distance >= (|x - c| - ex - ec)^2 >= (1 - SHARE) |x - c|^2 - 2 (ex^2 + ec^2) / SHARE.
// That splits into terms of one vector each, so the tile gets a lower bound as
//     bias(x) + bias(c) - scale(x) scale(c) (halves of x . halves of c).
// docs/algorithms.md accounts for the other roundings.
#include "common.cuh"
#include "ptx.cuh"

constexpr float SHARE = 1.0f / 2048;
constexpr float FAR = 3e38f;  // Finite, so that its low bits can carry a number.

// `anchors` holds the centers: the median of three of them is an origin that no one outlier moves.
// Every warp of the grid writes, and those past `count` fill up a tile with vectors that are FAR.
extern "C" __global__ void pack(const float* vectors, int count, int d, const float* anchors,
                                int anchor_count, int padded_d, unsigned short* halves,
                                float* terms) {
    i64 v = warp_number();
    if (v >= count) {
        for (int column = lane_number(); column < padded_d; column += WARP)
            halves[v * padded_d + column] = 0;
        if (lane_number() < 2) terms[2 * v + lane_number()] = lane_number() ? 0 : FAR;
        return;
    }
    const float* middle = anchors + i64(anchor_count / 2) * d;
    const float* last = anchors + i64(anchor_count - 1) * d;
    auto centered = [&](int column) {
        float a = anchors[column], b = middle[column], c = last[column];
        return vectors[v * d + column] - max(min(a, b), min(max(a, b), c));
    };

    float largest = 0;
    for (int column = lane_number(); column < d; column += WARP) {
        float size = fabs(centered(column));
        largest = max(largest, size < 1e15f ? size : 1e15f);  // NaN counts as too large.
    }
    largest = group_max(largest);
    bool usable = largest < 1e15f;

    // The largest value lands in [2^13, 2^14), unless it is so small that its square is lost.
    int exponent = max(int(__float_as_uint(largest) >> 23) - 13, 64);
    float down = __uint_as_float(exponent << 23), up = __uint_as_float((254 - exponent) << 23);
    float kept = 0, lost = 0;
    for (int column = lane_number(); column < padded_d; column += WARP) {
        float value = usable && column < d ? centered(column) : 0;
        unsigned short half = float_to_half(value * up);
        float rounded = half_to_float(half) * down;
        halves[v * padded_d + column] = half;
        kept = fma(rounded, rounded, kept);
        lost = fma(value - rounded, value - rounded, lost);
    }
    kept = group_sum(kept);
    lost = group_sum(lost);
    if (lane_number() != 0) return;

    float shrink = 1 - SHARE - (d + 8) * 0x1p-23f;  // Room for the direct sum's own rounding.
    float slack = (d + 64) * 0x1p-22f;              // Room for the tensor cores' and ours.
    float flushed = (d + 64) * 1e-34f;              // Room for squares that underflow.
    float bias = (shrink - slack) * kept - (2.01f / SHARE) * lost - flushed;
    // A vector that cannot be packed gets bounds that rule nothing out.
    terms[2 * v] = usable ? bias : -1e37f;
    terms[2 * v + 1] = down * sqrt(2 * shrink);
}
