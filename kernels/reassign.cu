// Gives each row one of its two nearest centers, and adds up what its previous cluster costs.
// One warp per run of rows (see runs.cuh), whose lanes take the rows in turn.
#include "runs.cuh"

// What a row adds to the inertia in a cluster of `size` times its own weight, by Hartigan's rule.
__device__ inline double cost_in(double distance, double size, double min_size, bool is_member) {
    size = max(size, min_size);
    return distance * size / (size + (is_member ? -1 : 1));
}

extern "C" __global__ void __launch_bounds__(256)
    reassign(const unsigned* starts, int k, int pieces, int* continued, double* partial_sums,
             const int* order, const int* nearest, const real* distances, const double* weights,
             const double* cluster_weights, double min_size, int* labels, double* costs) {
    Run run(warp_number(), starts, k, pieces, lane_number() == 0, continued);
    if (run.piece >= 0 && run.empty()) return;
    double inertia = 0, removal = 0, total_weight = 0;
    int count = 0;
    for (unsigned position = run.begin + lane_number(); position < run.end; position += WARP) {
        i64 row = order[position];
        int a = nearest[2 * row], b = nearest[2 * row + 1], label = a;
        double to_a = distances[2 * row], to_b = distances[2 * row + 1];
        double weight = weights ? weights[row] : 1.0;
        if (weight > 0) {
            inertia += weight * to_a;
            if (a == run.cluster) removal += weight * (to_b - to_a);
            total_weight += weight;
            count++;
            // The factors differ by at most this ratio, so most rows need no division.
            if (cluster_weights && to_b * (min_size - 1) <= to_a * (min_size + 1) &&
                cost_in(to_b, cluster_weights[b] / weight, min_size, b == run.cluster) <
                    cost_in(to_a, cluster_weights[a] / weight, min_size, a == run.cluster))
                label = b;
        }
        labels[row] = label;
    }
    inertia = group_sum(inertia);
    removal = group_sum(removal);
    total_weight = group_sum(total_weight);
    count = group_sum(count);
    if (lane_number() != 0) return;
    double* line = run.line(costs, partial_sums, 4);
    line[0] = inertia;
    line[1] = removal;
    line[2] = total_weight;
    line[3] = count;
}
