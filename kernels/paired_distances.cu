// The squared distance from each row of X, read in place, to one center: its label's, or the
// first. This is the pass that builds q(x|c1). One group of `lanes` lanes per row.
#include "stored_rows.cuh"

template <bool ALIGNED>
__device__ inline real distance_to(StoredRow<ALIGNED> row, bool unit, const real* center) {
    real scale = unit ? row.unit_scale() : 1;
    real sum = 0, largest = 0;
    row.for_each_chunk([&](int column, const Vector<real, CHUNK>& values) {
        Vector<real, CHUNK> other = load_chunk<ALIGNED>(center, 1, column, row.d);
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            real difference = rounded_product(values.at[i], scale) - other.at[i];
            sum = fma(difference, difference, sum);
            largest = max(largest, fabs(difference));
        }
    });
    // Only equal rows are at distance 0, so that underflow is never taken for a duplicate.
    if (sum < SMALLEST_NORMAL && largest > 0) sum = SMALLEST_NORMAL;
    sum = group_sum(sum, row.lanes);
    return scale == 0 ? 0 : sum;  // A zero row has no direction and must never be drawn.
}

extern "C" __global__ void paired_distances(const void* X, i64 row_stride, i64 column_stride, int d,
                                            int lanes, int aligned, int unit, const i64* indices,
                                            i64 count, const real* centers, const int* labels,
                                            real* out) {
    i64 mine = thread_number() >> (__ffs(lanes) - 1);
    i64 i = min(mine, count - 1);  // Spare groups stay for the shuffles.
    const element* start = static_cast<const element*>(X) + (indices ? indices[i] : i) * row_stride;
    const real* center = centers + (labels ? i64(labels[i]) * d : 0);
    real distance =
        aligned ? distance_to(StoredRow<true>{start, 1, d, lanes}, unit, center)
                : distance_to(StoredRow<false>{start, column_stride, d, lanes}, unit, center);
    if (mine < count && (threadIdx.x & (lanes - 1)) == 0) out[i] = distance;
}
