// The factor that gives each row of X length 1, for the tiles. One group of `lanes` lanes per row.
#include "stored_rows.cuh"

extern "C" __global__ void unit_scales(const void* X, i64 row_stride, i64 column_stride, int d,
                                       int lanes, int aligned, int unit, const i64* indices,
                                       i64 count, real* out) {
    i64 mine = thread_number() >> (__ffs(lanes) - 1);
    i64 i = min(mine, count - 1);  // Spare groups stay for the shuffles.
    const element* start = static_cast<const element*>(X) + (indices ? indices[i] : i) * row_stride;
    real scale = aligned ? StoredRow<true>{start, 1, d, lanes}.unit_scale()
                         : StoredRow<false>{start, column_stride, d, lanes}.unit_scale();
    if (mine < count && (threadIdx.x & (lanes - 1)) == 0) out[i] = unit ? scale : 1;
}
