// Cuts each short run of rows in two by weighted 2-means. One block per run.
//
// For distances, groups of `lanes` lanes take the rows in turn. For means, threads take the columns
// in turn. Every warp adds up the rows' masses for itself, so the whole block has the same bits.
#include "common.cuh"

// The whole warp must call.
__device__ inline real squared_distance(const real* x, const real* y, int d, int lanes) {
    real sum = 0;
    for (int column = threadIdx.x & (lanes - 1); column < d; column += lanes)
        sum = fma(x[column] - y[column], x[column] - y[column], sum);
    return group_sum(sum, lanes);
}

__device__ inline double warp_total(const double* values, int count) {
    double sum = 0;
    for (int i = lane_number(); i < count; i += WARP) sum += values[i];
    return group_sum(sum);
}

// The sum of share * (x - origin) down one column.
__device__ inline real offset_from(real origin, const real* column, const real* shares, int count,
                                   int d) {
    real sum = 0;
    for (int i = 0; i < count; i++) sum = fma(shares[i], column[i64(i) * d] - origin, sum);
    return sum;
}

// `masses` and `shares`, by row, and `means`, by run, are scratch.
extern "C" __global__ void __launch_bounds__(128)
    split_clusters(const real* rows, const double* weights, const int* starts,
                   const double* uniforms, int d, int lanes, int steps, double* masses,
                   real* shares, real* means, real* halves, double* gains) {
    i64 run = blockIdx.x, begin = starts[run];
    int count = starts[run + 1] - starts[run];
    rows += begin * d, weights += begin, masses += begin, shares += begin;
    real *mean = means + run * d, *a = halves + 2 * run * d, *b = a + d;
    auto for_each_row = [&](auto visit) {
        for (int first = 0; first < count; first += blockDim.x / lanes) {
            int i = first + threadIdx.x / lanes;  // Spare groups stay for the shuffles.
            bool writes = i < count && (threadIdx.x & (lanes - 1)) == 0;
            visit(i, rows + i64(min(i, count - 1)) * d, writes);
        }
        __syncthreads();
    };

    double total = warp_total(weights, count);
    if (!(total > 0)) {
        for (int column = threadIdx.x; column < d; column += blockDim.x) a[column] = b[column] = 0;
        if (threadIdx.x < 2) gains[2 * run + threadIdx.x] = 0;
        return;
    }
    for (int i = threadIdx.x; i < count; i += blockDim.x) shares[i] = real(weights[i] / total);
    __syncthreads();
    for (int column = threadIdx.x; column < d; column += blockDim.x)
        mean[column] = rows[column] + offset_from(rows[column], rows + column, shares, count, d);
    __syncthreads();

    for_each_row([&](int i, const real* x, bool writes) {
        real distance = squared_distance(x, mean, d, lanes);
        if (writes) masses[i] = weights[i] * distance;
    });
    double spread = warp_total(masses, count), left = uniforms[run] * spread;
    i64 drawn = 0;
    while (drawn < count - 1 && !((left -= masses[drawn]) < 0)) drawn++;
    for (int column = threadIdx.x; column < d; column += blockDim.x) {
        a[column] = mean[column];
        b[column] = mean[column] + (rows[drawn * d + column] - mean[column]) / 5;
    }
    __syncthreads();

    double share = 0;  // The second half's.
    bool is_cut = false;
    for (int step = 0; step < steps; step++) {
        for_each_row([&](int i, const real* x, bool writes) {
            real to_a = squared_distance(x, a, d, lanes), to_b = squared_distance(x, b, d, lanes);
            if (writes) shares[i] = real(masses[i] = to_b < to_a ? weights[i] / total : 0.0);
        });
        share = warp_total(masses, count);
        is_cut = share > 0 && share < 1 - 1e-9;
        if (!is_cut) break;
        for (int column = threadIdx.x; column < d; column += blockDim.x) {
            // The halves' offsets from the mean cancel.
            real offset = offset_from(mean[column], rows + column, shares, count, d);
            a[column] = real(mean[column] - offset / (1 - share));
            b[column] = real(mean[column] + offset / share);
        }
        __syncthreads();
    }
    if (threadIdx.x >= WARP) return;
    real apart = squared_distance(a, b, d, WARP);
    if (threadIdx.x != 0) return;
    gains[2 * run] = spread / total;
    gains[2 * run + 1] = is_cut ? share * (1 - share) * apart : 0.0;
}
