// Adds a change to the cluster sums and takes the means. Groups of `lanes` lanes take the clusters
// in turn, and a group's lanes take the columns in turn.
#include "block.cuh"

constexpr int THREADS = MAX_THREADS;
constexpr double EPSILON = sizeof(real) == 4 ? 0x1p-23 : 0x1p-52;
constexpr double NEGLIGIBLE = 1e-6, MAX_REFERENCE_RATIO = 1e4;

// `records` is (3, k): each cluster's squared move, whether it is unfilled, and whether imprecise.
extern "C" __global__ void __launch_bounds__(THREADS)
    update_centers(const real* references, double* totals, double* peaks, const double* change,
                   const real* centers, int k, int d, int lanes, int normalize,
                   const bool* running, int problem_size, real* new_centers, bool* filled,
                   double* records) {
    int lane = threadIdx.x & (lanes - 1), groups = THREADS / lanes;
    for (i64 first = blockIdx.x * groups; first < k; first += gridDim.x * groups) {
        i64 j = first + threadIdx.x / lanes, line = j * (d + 2);
        int columns = j < k ? d : 0;  // Spare groups stay for the shuffles.
        double weight = 0, size = 0, peak_weight = 0, peak_size = 0;
        if (j < k) {
            weight = totals[line + d] + change[line + d];
            size = totals[line + d + 1] + change[line + d + 1];
            peak_weight = max(peaks[2 * j], weight);
            peak_size = max(peaks[2 * j + 1], size);
        }
        __syncwarp();  // The first lane overwrites those below.

        bool is_running = j < k && (!running || running[j / problem_size]);
        bool is_filled = is_running && weight > NEGLIGIBLE * peak_weight;
        double scale = 1, shift = 0;
        if (normalize) {
            double squares = 0;
            for (int column = lane; column < columns; column += lanes) {
                double total = totals[line + column] + change[line + column];
                double mean = references[j * d + column] + total / weight;
                squares += mean * mean;
            }
            double length = sqrt(group_sum(squares, lanes));
            is_filled &= length > NEGLIGIBLE;
            if (fabs(length - 1) > 4 * EPSILON) scale = 1 / length;
        }

        real largest_reference = 0, largest_mean = 0;
        for (int column = lane; column < columns; column += lanes) {
            double total = totals[line + column] += change[line + column];
            real reference = references[j * d + column], old = centers[j * d + column];
            real center = is_filled ? real((reference + total / weight) * scale) : old;
            new_centers[j * d + column] = center;
            shift += (double(center) - old) * (double(center) - old);
            largest_reference = max(largest_reference, fabs(reference));
            largest_mean = max(largest_mean, fabs(center));
        }
        shift = group_sum(shift, lanes);
        largest_reference = group_max(largest_reference, lanes);
        largest_mean = group_max(largest_mean, lanes);
        if (j >= k || lane != 0) continue;

        totals[line + d] = weight;
        totals[line + d + 1] = size;
        peaks[2 * j] = peak_weight;
        peaks[2 * j + 1] = peak_size;
        filled[j] = is_filled;
        bool far = largest_reference > MAX_REFERENCE_RATIO * largest_mean;
        bool cancelled = weight < NEGLIGIBLE * peak_weight || size < NEGLIGIBLE * peak_size;
        records[j] = shift;
        records[k + j] = is_running && !is_filled;
        records[2 * k + j] = is_running && (cancelled || (far && is_filled && !normalize));
    }
}

// One block for each field of each problem's record.
extern "C" __global__ void __launch_bounds__(THREADS)
    add_records(const double* records, int count, double* record) {
    double sum = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) sum += records[blockIdx.x * count + i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) record[blockIdx.x] = sum;
}
