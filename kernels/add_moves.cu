// Adds the rows that joined a cluster to its sums and subtracts those that left, in float64.
//
// The moves are sorted by cluster (sort.cu) and cut into runs (runs.cuh). A group of `lanes` lanes
// takes a run: part of a warp, or for wide rows a whole block. Each lane goes through the run in
// order for COLUMNS columns at a time.
#include "block.cuh"
#include "runs.cuh"
#include "stored_rows.cuh"

constexpr int COLUMNS = 4;
// Moves whose loads are in flight together. More would not fit in registers.
constexpr int BATCH = sizeof(element) == 8 || sizeof(real) == 8 ? 2 : 4;

// The factor that gives each moved row length 1. Lanes share a row as they do in gather.cu, so
// that the scaled rows have the same bits.
extern "C" __global__ void moved_row_scales(const void* X, i64 row_stride, i64 column_stride, int d,
                                            int lanes, int aligned, int unit, const i64* indices,
                                            i64 count, const int* labels, const int* previous,
                                            real* scales) {
    i64 i = thread_number() >> (__ffs(lanes) - 1);
    bool moved = i < count && (!previous || previous[i] != (labels ? labels[i] : 0));
    if (!__any_sync(ALL_LANES, moved)) return;
    const element* start = static_cast<const element*>(X) + i * row_stride;
    if (!moved) d = 0;  // The group reads nothing, but stays for the shuffles.
    real scale = aligned ? StoredRow<true>{start, 1, d, lanes}.unit_scale()
                         : StoredRow<false>{start, column_stride, d, lanes}.unit_scale();
    if (moved && (threadIdx.x & (lanes - 1)) == 0) scales[i] = scale;
}

// A line of `sums` has d sums of w (x - reference), the sum of w, and that of w |x - reference|.
// With `both_ways`, odd moves leave their cluster. No `order` means 0, 1, 2 and so on.
extern "C" __global__ void __launch_bounds__(MAX_THREADS, 2)
    add_moves(const unsigned* starts, int k, int pieces, int* continued, double* partial_sums,
              const unsigned* order, int both_ways, const void* X, i64 row_stride,
              i64 column_stride, int d, int lanes, const real* scales, const double* weights,
              const real* references, double* sums) {
    int lane = threadIdx.x & (lanes - 1);
    Run run(thread_number() >> (__ffs(lanes) - 1), starts, k, pieces, lane == 0, continued);
    if (__all_sync(ALL_LANES, run.empty())) return;
    double* line = run.line(sums, partial_sums, d + 2);
    auto add_to_line = [&](int column, double sum) {
        line[column] = run.piece < 0 ? line[column] + sum : sum;
    };

    double weight = 0, size = 0;
    for (int first = lane; first < d && !run.empty(); first += COLUMNS * lanes) {
        double reference[COLUMNS] = {}, offset[COLUMNS] = {};
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            if (first + c * lanes < d)
                reference[c] = references[i64(run.cluster) * d + first + c * lanes];
        weight = 0;

        for (unsigned position = run.begin; position < run.end; position += BATCH) {
            element values[BATCH][COLUMNS] = {};
            double w[BATCH];
            real scale[BATCH];
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                unsigned move = min(position + b, run.end - 1);
                if (order) move = order[move];
                i64 row = move >> both_ways;
                scale[b] = scales ? scales[row] : 1;
                w[b] = weights ? weights[row] : 1.0;
                if (move & both_ways) w[b] = -w[b];
                const element* x = static_cast<const element*>(X) + row * row_stride;
#pragma unroll
                for (int c = 0; c < COLUMNS; c++)
                    if (first + c * lanes < d)
                        values[b][c] = x[(first + c * lanes) * column_stride];
            }
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                if (position + b >= run.end || w[b] == 0 || scale[b] == 0) continue;
                weight += w[b];
#pragma unroll
                for (int c = 0; c < COLUMNS; c++) {
                    if (first + c * lanes >= d) break;
                    real value = real(values[b][c]);
                    if (scales) value = rounded_product(value, scale[b]);
                    double difference = value - reference[c];
                    offset[c] += w[b] * difference;
                    size += w[b] * fabs(difference);
                }
            }
        }
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            if (first + c * lanes < d) add_to_line(first + c * lanes, offset[c]);
    }
    size = lanes > WARP ? block_sum(size) : group_sum(size, lanes);
    if (lane != 0 || run.empty()) return;
    add_to_line(d, weight);
    add_to_line(d + 1, size);
}
