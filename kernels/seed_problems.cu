// The seeders one draw at a time, with one block per problem. All threads make the same draws and
// take the same branches. They share out only the distances: a group of `lanes` lanes takes a
// pair, and its lanes take the columns in turn. See backends/cpu/sequential.py.
#include "block.cuh"
#include "philox.cuh"
#include "stored_rows.cuh"

enum Purpose { FIRST, CHAINS, REJECTION, SAMPLE, TRIALS };
constexpr int STEP_BITS = 32, PHASE_BITS = 40, UNDERFLOW_FACTOR = 64;
constexpr double SMALLEST_DOUBLE = 0x1p-1022;
// A block has too few warps to hide the latency of memory, so each thread keeps many loads going.
constexpr int CENTERS_AT_ONCE = 8, LOADS_AT_ONCE = 16;

struct Problem {
    const element* X;
    i64 row_stride, column_stride;
    int n, d, k, lanes;
    u64 key;
    const real* scales;
    const double* weights;
    const int* max_rejections;
    real *centers, *bounds, *current;
    i64* indices;
    double *weight_ends, *potential_ends;
    int done, covered = 0, generation = 0;
    double potential = 1, largest = 1, finite = 1;

    __device__ double weight(int row) const { return weights ? weights[row] : 1; }
    __device__ bool is_zero(int row) const { return scales && scales[row] == 0; }
    __device__ int group() const { return threadIdx.x / lanes; }
    __device__ int groups() const { return blockDim.x / lanes; }
    __device__ bool leads_group() const { return (threadIdx.x & (lanes - 1)) == 0; }

    __device__ real value(int row, int column) const {
        real stored = real(X[row * row_stride + column * column_stride]);
        return scales ? rounded_product(stored, scales[row]) : stored;
    }

    // To the nearest of COUNT centers, cut off at `stop`. The whole warp must call.
    template <int COUNT>
    __device__ real distance(int row, int first, int stop) const {
        real sums[COUNT] = {}, lowest = infinity();
#pragma unroll(LOADS_AT_ONCE / COUNT)
        for (int column = threadIdx.x & (lanes - 1); column < d; column += lanes) {
            real x = value(row, column);
#pragma unroll
            for (int j = 0; j < COUNT; j++) {
                real difference = x - centers[element_at(min(first + j, stop - 1), column, d)];
                sums[j] = fma(difference, difference, sums[j]);
            }
        }
#pragma unroll
        for (int j = 0; j < COUNT; j++) lowest = min(lowest, group_sum(sums[j], lanes));
        return lowest;
    }

    // Calls visit(row, its distance to the nearest of some centers), in one thread for each row.
    template <class Visit>
    __device__ void measure_rows(int first_center, int stop, Visit visit) const {
        for (int first = 0; first < n; first += groups()) {
            int row = first + group(), j = first_center;
            real lowest = infinity();
            for (; j + CENTERS_AT_ONCE <= stop; j += CENTERS_AT_ONCE)
                lowest = min(lowest, distance<CENTERS_AT_ONCE>(min(row, n - 1), j, stop));
            for (; j < stop; j++) lowest = min(lowest, distance<1>(min(row, n - 1), j, stop));
            if (row < n && leads_group()) visit(row, is_zero(row) ? 0 : lowest);
        }
        __syncthreads();
    }

    // Each thread adds up a stretch of rows, so that a row without mass ends where the last did.
    template <class Mass>
    __device__ double accumulate(double* ends, Mass mass) const {
        __shared__ double stretches[MAX_THREADS];
        int length = (n + blockDim.x - 1) / blockDim.x;
        int first = threadIdx.x * length, stop = min(n, first + length);
        double sum = 0, before = 0;
        for (int row = first; row < stop; row++) ends[row] = sum += mass(row);
        stretches[threadIdx.x] = sum;
        __syncthreads();
        for (int thread = 0; thread < threadIdx.x; thread++) before += stretches[thread];
        for (int row = first; row < stop; row++) ends[row] += before;
        __syncthreads();
        return ends[n - 1];
    }

    // The first row that ends above the point, or else the last that has mass.
    __device__ int invert(const double* ends, double pick) const {
        int row = 0;
        double total = ends[n - 1];
        for (int size = n; size > 1; size -= size / 2) {
            double end = ends[row + size / 2 - 1];
            if (end <= pick * total && end < total) row += size / 2;
        }
        return row;
    }

    __device__ int by_weight(double pick) const {
        return weights ? invert(weight_ends, pick) : min(int(pick * n), n - 1);
    }

    // Writes the row where the next center goes.
    __device__ void place(int row) const {
        __syncthreads();
        for (int column = threadIdx.x; column < d; column += blockDim.x)
            centers[element_at(done, column, d)] = value(row, column);
        if (threadIdx.x == 0) indices[done] = row;
        __syncthreads();
    }

    __device__ void add(int row) {
        place(row);
        done++;
    }

    // Brings the bounds down to D².
    __device__ void rebuild(int stop) {
        __syncthreads();
        double most = 0, not_finite = 0;
        measure_rows(covered, stop, [&](int row, real lowest) {
            bounds[row] = lowest = covered ? min(lowest, bounds[row]) : lowest;
            if (!(lowest < infinity())) not_finite = 1;
            if (weight(row) > 0) most = max(most, double(lowest));
        });
        largest = block_max(most);
        finite = 1 - block_max(not_finite);
        potential = accumulate(potential_ends, [&](int row) {
            return weight(row) > 0 ? weight(row) * bounds[row] : 0;
        });
    }

    __device__ double d2(int row) const {
        real lowest = bounds[row];
        int first = covered, step = groups() * CENTERS_AT_ONCE;
        for (; first + groups() < done; first += step) {
            int own = first + group() * CENTERS_AT_ONCE;
            lowest = min(lowest, distance<CENTERS_AT_ONCE>(row, own, done));
        }
        if (first < done) lowest = min(lowest, distance<1>(row, first + group(), done));
        return -block_max(-lowest);
    }

    // Each of these three adds centers until it needs a new pass.

    __device__ void by_rejection() {
        int rejected = 0;
        for (i64 first = 0;; first += WARP) {  // The lanes make the next draws side by side.
            Uniforms u = philox(key, REJECTION, generation, first + lane_number());
            int drawn = invert(potential_ends, u.pick);
            double radius = u.test * bounds[drawn];
            for (int lane = 0; lane < WARP; lane++) {
                if (done == k || rejected >= max_rejections[done]) return;
                int row = __shfl_sync(ALL_LANES, drawn, lane);
                rejected = d2(row) > __shfl_sync(ALL_LANES, radius, lane) ? 0 : rejected + 1;
                if (!rejected) add(row);
            }
        }
    }

    // Reads each chain from its end to a step that every state accepts, and runs it from there.
    __device__ void by_chains(int length) {
        double slope = 0.5 / potential, base = 0.5 / (weights ? weight_ends[n - 1] : n);
        while (done < k) {
            int steps = done == covered && generation > 1 ? 0 : length;  // A failed one is endless.
            int winner = -1;
            double state = largest / (slope * largest + base);
            for (int step = 0; step >= 0; step += winner < 0 ? 1 : -1) {
                if (winner < 0 && !steps && step == max_rejections[done]) return;
                Uniforms u = philox(key, CHAINS, generation, i64(done) << STEP_BITS | step);
                int row =
                    u.pick < 0.5 ? invert(potential_ends, 2 * u.pick) : by_weight(2 * u.pick - 1);
                double ratio = d2(row) / (slope * bounds[row] + base);
                if (ratio > u.test * state || (winner < 0 && step == steps - 1)) {
                    winner = row;
                    state = ratio;
                }
            }
            if (state == 0) return;
            add(winner);
        }
    }

    __device__ void greedily(int trials) {
        for (int row = threadIdx.x; row < n; row += blockDim.x) current[row] = bounds[row];
        __syncthreads();
        i64 position = i64(generation) << PHASE_BITS;
        for (double left = potential; done < k && left > potential / 2; done++) {
            int best = 0;
            double best_gain = -1;
            for (int missing = trials; missing; position++) {
                Uniforms u = philox(key, TRIALS, 0, position);
                int trial = invert(potential_ends, u.pick);
                if (!(current[trial] > u.test * bounds[trial])) continue;
                place(trial);
                double gain = 0;
                measure_rows(done, done + 1, [&](int row, real distance) {
                    if (weight(row) > 0 && distance < current[row])
                        gain += weight(row) * (double(current[row]) - distance);
                });
                gain = block_sum(gain);
                if (gain > best_gain) best = trial;
                best_gain = max(best_gain, gain);
                missing--;
            }
            place(best);
            measure_rows(done, done + 1, [&](int row, real distance) {
                current[row] = min(current[row], distance);
            });
            left -= best_gain;
        }
    }

    // Adds rows that are not among the centers: from some draws by weight, and then in order.
    __device__ void add_unused_rows(int given, int draws) {
        real* is_taken = bounds;
        __syncthreads();
        for (int row = threadIdx.x; row < n; row += blockDim.x) is_taken[row] = 0;
        __syncthreads();
        for (int j = given + threadIdx.x; j < done; j += blockDim.x) is_taken[indices[j]] = 1;
        __syncthreads();
        for (int turn = -draws; turn < n && done < k; turn++) {
            int row = turn < 0 ? by_weight(philox(key, FIRST, 0, turn + draws + 1).pick) : turn;
            if (is_taken[row] != 0 || !(weight(row) > 0) || is_zero(row)) continue;
            add(row);
            if (threadIdx.x == 0) is_taken[row] = 1;
            __syncthreads();
        }
    }

    __device__ void add_first_center() {
        int row = by_weight(philox(key, FIRST, 0, 0).pick);
        if (is_zero(row)) {  // From the origin, other zero rows are at distance 0 and the rest at 1.
            place(row);
            rebuild(1);
            if (potential == 0) return;
            row = invert(potential_ends, philox(key, FIRST, 1, 0).pick);
        }
        add(row);
    }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
    seed_problems(const void* X, i64 row_stride, i64 column_stride, int d, int lanes,
                  const real* scales, const double* weights, const i64* starts, const u64* keys,
                  const i64* given, const int* max_rejections, int k, int purpose, int option,
                  int repeat, real* bounds, real* current, double* weight_ends,
                  double* potential_ends, real* centers, i64* indices, double* records) {
    i64 b = blockIdx.x, first = starts[b];
    auto own = [&](auto* values) { return values ? values + first : values; };
    Problem p = {static_cast<const element*>(X) + first * row_stride, row_stride, column_stride,
                 int(starts[b + 1] - first), d, k, lanes, keys[b], own(scales), own(weights),
                 max_rejections + b * k, centers + b * k * d, own(bounds), own(current),
                 indices + b * k, own(weight_ends), own(potential_ends), int(given[b])};
    bool is_wanted = p.done < k || gridDim.x == 1;  // A single problem's rows are still checked.
    if (is_wanted && weights) p.accumulate(p.weight_ends, [&](int row) { return p.weights[row]; });
    if (!p.done) p.add_first_center();
    while (is_wanted && p.done && purpose != FIRST && (p.done < k || !p.generation)) {
        p.rebuild(p.done);
        p.covered = p.done;
        p.generation++;
        bool has_mass = p.potential > SMALLEST_DOUBLE * max(p.largest, 1.0);
        if (!has_mass || p.potential == infinity()) break;
        if (p.largest <= UNDERFLOW_FACTOR * SMALLEST_NORMAL) break;
        if (purpose == REJECTION) p.by_rejection();
        if (purpose == CHAINS) p.by_chains(option);
        if (purpose == TRIALS) p.greedily(option);
    }
    int distinct = p.done;
    if (0 < p.done && p.done < k && (purpose == FIRST || !repeat))
        p.add_unused_rows(int(given[b]), purpose == FIRST ? option : 0);
    if (purpose == FIRST) distinct = p.done;
    for (; repeat && 0 < p.done && p.done < k; p.done++)
        for (int column = threadIdx.x; column < d; column += blockDim.x)
            p.centers[element_at(p.done, column, d)] =
                p.centers[element_at(p.done % distinct, column, d)];
    if (threadIdx.x != 0) return;
    double record[] = {p.potential, p.largest, p.finite, double(distinct), double(p.done)};
#pragma unroll
    for (int field = 0; field < 5; field++) records[5 * b + field] = record[field];
}
