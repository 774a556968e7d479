// Puts listed pairs in order, and measures them. One thread per pair.
//
// `by_row` sorts the list by row. `sorted_centers` are its centers in that order, and `by_center`
// sorts those.
#include "operands.cuh"

extern "C" __global__ void measure_pairs(OPERAND_PARAMETERS, int count, const int* pair_rows,
                                         const int* by_row, const int* sorted_centers,
                                         const int* by_center, int* rows, real* distances) {
    i64 pair = thread_number();
    if (pair >= count) return;
    int source = by_center[pair], row = pair_rows[by_row[source]];
    rows[pair] = row;
    distances[pair] = OPERANDS.distance(row, sorted_centers[source]);
}
