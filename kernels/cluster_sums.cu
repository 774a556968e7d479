// Adds rows that joined a cluster to its sums and subtracts those that left, in float64 and in a
// fixed order: moves are sorted by cluster, and no atomics are used.
#include "common.cuh"

constexpr int BATCH = 4;  // Moves whose loads are in flight together.

// Move i < m is row i joining its cluster, and move m + i is row i leaving its previous one.
// Moves that did not happen get the key k. One thread per row.
extern "C" __global__ void move_keys(const i64* previous, const i64* labels, int m, int k,
                                     int* keys) {
    int row = int(thread_number());
    if (row >= m) return;
    bool moved = !previous || previous[row] != labels[row];
    keys[row] = moved ? int(labels[row]) : k;
    if (previous) keys[m + row] = moved ? int(previous[row]) : k;
}

// One block per cluster (grid x), 32 columns (grid y) and copy of `sums` (grid z); the warps of all
// copies take the moves in turn. A line of `sums` holds d sums of w (x - anchor), the sum of w, and
// for each block along y the sum of w |x - anchor| over its columns.
extern "C" __global__ void __launch_bounds__(1024, 1)
    add_moves(const real* rows, const double* weights, int m, int d, const int* order,
              const int* starts, const real* anchors, double* sums) {
    i64 cluster = blockIdx.x;
    int begin = starts[cluster], end = starts[cluster + 1];
    if (begin == end) return;
    __shared__ double parts[3][WARP][WARP];
    int warp = threadIdx.x / WARP, warps = blockDim.x / WARP, lane = lane_number();
    int column = blockIdx.y * WARP + lane;

    double anchor = column < d ? anchors[cluster * d + column] : 0;
    double offset = 0, weight = 0, size = 0;
    int step = gridDim.z * warps * BATCH;
    for (int first = begin + (blockIdx.z * warps + warp) * BATCH; first < end; first += step) {
        int moves[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; b++) moves[b] = order[min(first + b, end - 1)];
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            i64 row = moves[b] < m ? moves[b] : moves[b] - m;
            double sign = first + b >= end ? 0 : moves[b] < m ? 1 : -1;
            double w = sign * (weights ? weights[row] : 1.0);
            double difference = column < d ? rows[row * d + column] - anchor : 0;
            offset += w * difference;
            weight += w;
            size += w * fabs(difference);
        }
    }
    parts[0][warp][lane] = offset;
    parts[1][warp][lane] = weight;
    parts[2][warp][lane] = size;
    __syncthreads();
    if (warp != 0) return;
    for (int other = 1; other < warps; other++) {
        offset += parts[0][other][lane];
        weight += parts[1][other][lane];
        size += parts[2][other][lane];
    }
    size = group_sum(size);
    double* line = sums + (blockIdx.z * gridDim.x + cluster) * (d + 1 + gridDim.y);
    if (column < d) line[column] += offset;
    if (column == 0) line[d] += weight;
    if (lane == 0) line[d + 1 + blockIdx.y] += size;
}

// One thread per value of `sums`.
extern "C" __global__ void add_copies(const double* copies, int count, i64 size, double* sums) {
    i64 i = thread_number();
    if (i >= size) return;
    double sum = 0;
    for (int copy = 0; copy < count; copy++) sum += copies[copy * size + i];
    sums[i] += sum;
}
