// Adds the sums of each cluster's later runs (see runs.cuh) to its line, in a fixed order.
//
// One block per piece (grid x), which has work only if a cluster's second run starts there. Blocks
// along y take `lanes` columns each in turn, and a block's groups of `lanes` take the runs in turn.
#include "runs.cuh"

constexpr int MAX_THREADS = 256;

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
    add_partial_sums(const unsigned* starts, int k, int pieces, int* continued,
                     const double* partial_sums, int width, int lanes, double* sums) {
    __shared__ double parts[MAX_THREADS];
    int cluster = continued[blockIdx.x];
    if (cluster == NO_CLUSTER) return;
    int last = (starts[cluster + 1] - 1) / piece_length(starts, k, pieces);
    int group = threadIdx.x / lanes, groups = min(blockDim.x / lanes, last - blockIdx.x + 1);

    for (int first = blockIdx.y * lanes; first < width; first += gridDim.y * lanes) {
        int column = first + threadIdx.x % lanes;
        double sum = 0;
        if (column < width) {
#pragma unroll 8
            for (int piece = blockIdx.x + group; piece <= last; piece += groups)
                sum += partial_sums[i64(piece) * width + column];
        }
        parts[threadIdx.x] = sum;
        __syncthreads();
        if (group == 0 && column < width) {
            for (int other = 1; other < groups; other++) sum += parts[other * lanes + threadIdx.x];
            sums[i64(cluster) * width + column] += sum;
        }
        __syncthreads();
    }
}
