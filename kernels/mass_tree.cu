// Cumulative distributions as trees of float64 sums, 32 children to a node, added in a fixed order.
//
// The leaves, weight * bound, are not stored. Level 1 comes first in memory and the root last,
// followed by the largest bound among rows of positive weight. A descent can only enter a child of
// positive mass, which a search in rounded parallel prefix sums could not promise.
#include "common.cuh"

__device__ inline double leaf_mass(const double* weights, const real* bounds, i64 row) {
    return (weights ? weights[row] : 1.0) * (bounds ? double(bounds[row]) : 1.0);
}

// One warp per node of level 1. `largest` starts at 0.
extern "C" __global__ void sum_leaves(const double* weights, const real* bounds, i64 n,
                                      double* sums, double* largest) {
    i64 row = thread_number();
    bool counts = row < n && bounds && (!weights || weights[row] > 0);
    real bound = group_max(counts ? bounds[row] : real(0));
    double sum = group_sum(row < n ? leaf_mass(weights, bounds, row) : 0.0);
    if (row >= n || lane_number() != 0) return;
    sums[row / WARP] = sum;
    // A stale read only costs an atomic that changes nothing.
    if (bound > *static_cast<volatile double*>(largest)) atomic_maximum(largest, double(bound));
}

// One warp per node of the next level.
extern "C" __global__ void sum_level(const double* children, i64 count, double* sums) {
    i64 child = thread_number();
    double sum = group_sum(child < count ? children[child] : 0.0);
    if (child < count && lane_number() == 0) sums[child / WARP] = sum;
}

__device__ inline i64 level_size(i64 n, int level) { return ((n - 1) >> 5 * level) + 1; }

__device__ inline i64 descend(const double* tree, const double* weights, const real* bounds, i64 n,
                              double point) {
    int level = 1;
    i64 start = 0;
    for (; level_size(n, level) > 1; level++) start += level_size(n, level);
    i64 node = 0;
    while (level-- > 0) {
        i64 size = level_size(n, level), child = node * WARP + lane_number();
        if (level > 0) start -= size;
        double mass = 0;
        if (child < size) mass = level > 0 ? tree[start + child] : leaf_mass(weights, bounds, child);
        double end = inclusive_scan(mass);
        unsigned positive = __ballot_sync(ALL_LANES, mass > 0);
        unsigned beyond = __ballot_sync(ALL_LANES, mass > 0 && end > point);
        int chosen = beyond ? __ffs(beyond) - 1 : max(31 - __clz(positive), 0);
        double before = __shfl_sync(ALL_LANES, end, max(chosen - 1, 0));
        if (chosen > 0) point -= before;
        node = node * WARP + chosen;
    }
    return node;
}

// One warp per point: its row, and that row's bound. Points with the sign bit go by weight alone.
extern "C" __global__ void locate(const double* points, i64 count, const double* weights,
                                  const real* bounds, i64 n, const double* weight_tree,
                                  const double* potential_tree, i64* rows, real* row_bounds) {
    i64 i = warp_number();
    if (i >= count) return;
    double point = points[i];
    i64 row;
    if (__double_as_longlong(point) >= 0)
        row = descend(potential_tree, weights, bounds, n, point);
    else if (weights)
        row = descend(weight_tree, weights, nullptr, n, -point);
    else
        row = min(i64(-point), n - 1);
    if (lane_number() != 0) return;
    rows[i] = row;
    row_bounds[i] = bounds ? bounds[row] : infinity();
}
