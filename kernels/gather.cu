// Copies rows of X into a dense array in the working precision, at unit length if asked.
// One group of `lanes` lanes per row.
#include "stored_rows.cuh"

template <bool ALIGNED>
__device__ inline void copy_row(StoredRow<ALIGNED> row, bool unit, bool wanted, real* out) {
    real scale = unit ? row.unit_scale() : 1;
    if (!wanted) return;
    row.for_each_chunk([&](int column, Vector<real, CHUNK> values) {
        if (unit) {  // Even a product with 1 would flush subnormal values.
#pragma unroll
            for (int i = 0; i < CHUNK; i++) values.at[i] = rounded_product(values.at[i], scale);
        }
        if constexpr (ALIGNED) {
            *reinterpret_cast<Vector<real, CHUNK>*>(out + column) = values;
        } else {
#pragma unroll
            for (int i = 0; i < CHUNK; i++)
                if (column + i < row.d) out[column + i] = values.at[i];
        }
    });
}

extern "C" __global__ void gather(const void* X, i64 row_stride, i64 column_stride, int d,
                                  int lanes, int aligned, int unit, const i64* indices, i64 count,
                                  real* out) {
    i64 mine = thread_number() >> (__ffs(lanes) - 1);
    i64 i = min(mine, count - 1);  // Spare groups stay for the shuffles.
    const element* start = static_cast<const element*>(X) + (indices ? indices[i] : i) * row_stride;
    if (aligned)
        copy_row(StoredRow<true>{start, 1, d, lanes}, unit, mine < count, out + i * d);
    else
        copy_row(StoredRow<false>{start, column_stride, d, lanes}, unit, mine < count, out + i * d);
}
