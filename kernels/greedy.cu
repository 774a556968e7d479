// Steps through a pool of scored candidates, picking one center from each `trials` live ones.
//
// One block runs. Each of its 32 warps adds up one candidate's gain over that candidate's pairs,
// every warp then finds the same best one, and all threads apply it to the sample's distances.
#include "common.cuh"

constexpr int THREADS = 1024;

// `out` gets the number of picks, the number of candidates that they used up, the potential that
// is left, and then each pick's row in the sample.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    pick_greedily(const i64* members, const real* radii, int pool, const int* starts,
                  const int* rows, const real* pair_distances, const double* weights,
                  real* distances, int trials, int own_term, int most, double potential,
                  double stop_at, double* out) {
    __shared__ double gains[WARP], scores[WARP];
    int warp = threadIdx.x / WARP, lane = lane_number();
    int picks = 0, used = 0;
    while (picks < most && potential > stop_at) {
        int next = used, missing = trials, best = 0;
        double best_score = -1, best_gain = 0;
        while (missing > 0 && next < pool) {
            int candidate = next + warp;
            double gain = 0, own = 0;
            bool live = candidate < pool && distances[members[candidate]] >= radii[candidate];
            if (live) {
                i64 member = members[candidate], end = starts[candidate + 1];
                for (i64 pair = i64(starts[candidate]) + lane; pair < end; pair += WARP) {
                    i64 row = rows[pair];
                    double saved = max(double(distances[row]) - pair_distances[pair], 0.0);
                    (row == member ? own : gain) += (weights ? weights[row] : 1.0) * saved;
                }
            }
            gain = group_sum(gain);
            own = group_sum(own);
            if (lane == 0) {
                gains[warp] = gain + own;
                scores[warp] = !live ? -1 : own_term ? gain + own : gain;
            }
            __syncthreads();

            unsigned alive = __ballot_sync(ALL_LANES, scores[lane] >= 0);
            bool tried = scores[lane] >= 0 && __popc(alive & ((1u << lane) - 1)) < missing;
            unsigned tried_lanes = __ballot_sync(ALL_LANES, tried);
            double top = group_max(tried ? scores[lane] : -1.0);
            int first_top = __ffs(__ballot_sync(ALL_LANES, tried && scores[lane] == top)) - 1;
            if (top > best_score) {
                best_score = top;
                best_gain = gains[first_top];
                best = next + first_top;
            }
            missing -= __popc(tried_lanes);
            next += missing > 0 ? WARP : WARP - __clz(tried_lanes);
            __syncthreads();
        }
        if (missing > 0) break;

        for (i64 pair = i64(starts[best]) + threadIdx.x; pair < starts[best + 1]; pair += THREADS)
            distances[rows[pair]] = min(distances[rows[pair]], pair_distances[pair]);
        if (threadIdx.x == 0) out[3 + picks] = double(members[best]);
        potential -= best_gain;
        used = next;
        picks++;
        __syncthreads();
    }
    if (threadIdx.x != 0) return;
    out[0] = picks;
    out[1] = used;
    out[2] = potential;
}
