// The weighted sum of each run of distances, its largest, and whether all are finite. One block
// per run. Rows of weight 0 count only toward the last.
#include "block.cuh"

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
    run_totals(const real* distances, int width, const double* weights, const int* starts,
               double* out) {
    double potential = 0, largest = 0, not_finite = 0;
    i64 first = i64(starts[blockIdx.x]) * width, stop = i64(starts[blockIdx.x + 1]) * width;
    for (i64 i = first + threadIdx.x; i < stop; i += blockDim.x) {
        double weight = weights ? weights[i] : 1, distance = distances[i];
        if (!(distance < infinity())) not_finite = 1;
        if (weight > 0) {
            potential += weight * distance;
            largest = max(largest, distance);
        }
    }
    potential = block_sum(potential);
    largest = block_max(largest);
    not_finite = block_max(not_finite);
    if (threadIdx.x != 0) return;
    out[blockIdx.x] = potential;
    out[gridDim.x + blockIdx.x] = largest;
    out[2 * gridDim.x + blockIdx.x] = 1 - not_finite;
}
