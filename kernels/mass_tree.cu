// Cumulative distributions as trees of float64 sums, 32 children to a node, added in a fixed order.
//
// The leaves, weight * bound, are not stored. Level 1 comes first in memory and the root, at level
// 2 or higher, last. After it come the largest bound among rows of positive weight, and whether all
// bounds are finite. A descent can only enter a child of positive mass, which a search in rounded
// parallel prefix sums could not promise.
#include "common.cuh"

constexpr int THREADS = 256, LEAVES_PER_THREAD = WARP * WARP / THREADS;

__device__ inline i64 level_size(i64 n, int level) { return ((n - 1) >> 5 * level) + 1; }

__device__ inline double leaf_mass(const double* weights, const real* bounds, i64 row) {
    double weight = weights ? weights[row] : 1.0;
    return bounds && weight > 0 ? weight * bounds[row] : weight;
}

// Writes the block's largest bound, and 1 if all its bounds are finite. The whole block must call.
template <class T>
__device__ inline void write_note(real largest, bool finite, T* note) {
    __shared__ real warp_largest[WARP];
    __shared__ bool warp_finite[WARP];
    largest = group_max(largest);
    finite = __all_sync(ALL_LANES, finite);
    if (lane_number() == 0) {
        warp_largest[threadIdx.x / WARP] = largest;
        warp_finite[threadIdx.x / WARP] = finite;
    }
    __syncthreads();
    if (threadIdx.x != 0) return;
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) {
        largest = max(largest, warp_largest[warp]);
        finite &= warp_finite[warp];
    }
    note[0] = largest;
    note[1] = finite;
}

// One block per node of level 2, in which a group of 8 lanes takes each node of level 1.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum_leaves(const double* weights, const real* bounds, i64 n, double* sums, real* notes) {
    constexpr int LANES = WARP / LEAVES_PER_THREAD;
    __shared__ double children[WARP];
    i64 first = thread_number() * LEAVES_PER_THREAD;
    double sum = 0;
    real largest = 0;
    bool finite = true;
#pragma unroll
    for (int i = 0; i < LEAVES_PER_THREAD; i++) {
        i64 row = first + i;
        if (row >= n) continue;
        real bound = bounds ? bounds[row] : 0;
        sum += leaf_mass(weights, bounds, row);
        finite &= bound < infinity();
        if (!weights || weights[row] > 0) largest = max(largest, bound);
    }
    sum = group_sum(sum, LANES);
    if (threadIdx.x % LANES == 0) {
        children[threadIdx.x / LANES] = sum;
        if (first < n) sums[first / WARP] = sum;
    }
    __syncthreads();
    if (threadIdx.x < WARP) sum = group_sum(children[threadIdx.x]);
    if (threadIdx.x == 0) sums[level_size(n, 1) + blockIdx.x] = sum;
    write_note(largest, finite, notes + 2 * i64(blockIdx.x));
}

// One block runs. Its warps take the nodes of each level in turn.
extern "C" __global__ void __launch_bounds__(WARP * WARP, 1)
    sum_upper_levels(i64 n, const real* notes, double* sums) {
    double* children = sums + level_size(n, 1);
    for (int level = 2; level_size(n, level) > 1; level++) {
        i64 count = level_size(n, level);
        for (i64 child = threadIdx.x; child - lane_number() < count; child += blockDim.x) {
            double sum = group_sum(child < count ? children[child] : 0.0);
            if (lane_number() == 0) children[count + child / WARP] = sum;
        }
        children += count;
        __syncthreads();
    }
    real largest = 0;
    bool finite = true;
    for (i64 node = threadIdx.x; node < level_size(n, 2); node += blockDim.x) {
        largest = max(largest, notes[2 * node]);
        finite &= notes[2 * node + 1] != 0;
    }
    write_note(largest, finite, children + 1);
}

__device__ inline i64 descend(const double* tree, const double* weights, const real* bounds, i64 n,
                              double point) {
    int level = 1;
    i64 start = 0;
    for (; level < 2 || level_size(n, level) > 1; level++) start += level_size(n, level);
    i64 node = 0;
    while (level-- > 0) {
        i64 size = level_size(n, level), child = node * WARP + lane_number();
        if (level > 0) start -= size;
        double mass = 0;
        if (child < size)
            mass = level > 0 ? tree[start + child] : leaf_mass(weights, bounds, child);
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
