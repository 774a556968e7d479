// Prepares stored rows for the tensor tile, as packed.cuh describes. One warp per row.
#include "operands.cuh"
#include "packed.cuh"

// Vector v is row listed[v], or row first + v.
extern "C" __global__ void pack(OPERAND_PARAMETERS, int k, const int* listed, int first, int count,
                                int padded_d, unsigned short* halves, float* terms) {
    i64 v = warp_number();
    if (v >= count) return;
    halves += v * padded_d;
    float4* my_terms = reinterpret_cast<float4*>(terms) + v;
    int row = listed ? listed[v] : first + int(v);
    const element* stored = OPERANDS.X + row * row_stride;
    real scale = OPERANDS.scale(row);
    auto centered = [&](int column) {
        real origin = OPERANDS.origin(k, column);
        return rounded_product(real(stored[column * column_stride]), scale) - origin;
    };

    float largest = 0;
#pragma unroll 4
    for (int column = lane_number(); column < d; column += WARP) {
        float size = fabs(float(centered(column)));
        largest = max(largest, size < 1e15f ? size : 1e15f);  // NaN counts as too large.
    }
    largest = group_max(largest);
    bool usable = largest < 1e15f;

    // Subnormal halves are off by up to 2^-25. If a scale is needed, the largest value lands in
    // [2^13, 2^14), unless it is so small that its square is lost.
    bool is_large_enough = largest == 0 || d * 0x1p-50f <= SUBNORMAL_LOSS * largest * largest;
    bool fits = is_large_enough && largest < 0x1p15f;
    int exponent = fits ? 127 : max(int(__float_as_uint(largest) >> 23) - 13, 64);
    float down = __uint_as_float(exponent << 23), up = __uint_as_float((254 - exponent) << 23);
    float kept = 0, lost = 0;
    for (int column = lane_number(); column < padded_d; column += WARP) {
        real value = usable && column < d ? centered(column) : 0;
        unsigned short half = float_to_half(float(value) * up);
        float rounded = half_to_float(half) * down, error = float(value - rounded);
        halves[column] = half;
        kept = fma(rounded, rounded, kept);
        lost = fma(error, error, lost);
    }
    kept = group_sum(kept);
    lost = group_sum(lost);
    if (lane_number() != 0) return;

    // A vector that cannot be packed gets values that rule nothing out and are never trusted.
    float bound = usable ? kept - margin(kept, lost, d) : -1e37f;
    float estimate = usable ? kept - flushed(d) : -1e37f;
    *my_terms = make_float4(bound, down, estimate, down);
}
