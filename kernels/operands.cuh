// The two sides of a distance: rows as the user stores them, and dense centers.
#ifndef GPUSEED_OPERANDS_CUH
#define GPUSEED_OPERANDS_CUH
#include "stored_rows.cuh"

#define OPERAND_PARAMETERS                                                       \
    const void* X, i64 row_stride, i64 column_stride, const real* unit_scales, \
    const real* centers, int d
#define OPERANDS \
    Operands{static_cast<const element*>(X), row_stride, column_stride, unit_scales, centers, d}

struct Operands {
    const element* X;
    i64 row_stride, column_stride;
    const real* unit_scales;  // Null unless rows are read at length 1.
    const real* centers;
    int d;

    // 0 for a zero row that is read at length 1.
    __device__ real scale(int row) const { return unit_scales ? unit_scales[row] : 1; }

    // What products are taken about: the median of three of the k centers, which no outlier moves.
    __device__ real origin(int k, int column) const {
        real a = centers[column], b = centers[element_at(k / 2, column, d)];
        return max(min(a, b), min(max(a, b), centers[element_at(k - 1, column, d)]));
    }

    // The direct tile's sum, bit for bit, by one thread.
    __device__ real distance(int row, int center) const {
        const element* x = X + row * row_stride;
        const real* c = centers + i64(center) * d;
        real factor = scale(row), sum = 0;
        auto add = [&](element stored, real other) {
            real difference = rounded_product(real(stored), factor) - other;
            sum = fma(difference, difference, sum);
        };
        int column = 0;
        if (column_stride == 1 && (reinterpret_cast<u64>(x) | reinterpret_cast<u64>(c)) % 16 == 0) {
#pragma unroll 2
            for (; column + CHUNK <= d; column += CHUNK) {
                auto stored = load_chunk<true>(x, 1, column, d);
                auto others = load_chunk<true>(c, 1, column, d);
#pragma unroll
                for (int i = 0; i < CHUNK; i++) add(stored.at[i], others.at[i]);
            }
        }
        for (; column < d; column++) add(x[column * column_stride], c[column]);
        return sum;
    }
};

#endif
