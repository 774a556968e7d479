// Cuts items that are sorted by cluster into runs of bounded length, whatever the clusters' sizes.
//
// A run ends where its cluster does, or where one of at most `pieces` equal pieces of the items
// does. Run j < k is the start of cluster j, and its sums go to that cluster's line. Run k + p is
// the start of piece p, if that continues a cluster, and its sums go to line p of `partial_sums`.
// add_partial_sums.cu then adds those up, so no sum depends on the order of blocks.
#include "common.cuh"

constexpr unsigned MIN_PIECE_LENGTH = 64;
constexpr int NO_CLUSTER = -1;

__device__ inline unsigned piece_length(const unsigned* starts, int k, int pieces) {
    return max(MIN_PIECE_LENGTH, (starts[k] + pieces - 1) / pieces);
}

// The cluster that has the item at `position`.
__device__ inline int cluster_at(const unsigned* starts, int k, unsigned position) {
    int low = 0, high = k - 1;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (starts[middle + 1] <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct Run {
    int cluster = 0;
    i64 piece;  // Negative for the start of a cluster.
    unsigned begin = 0, end = 0;

    // One `leader` of each run notes in `continued` the cluster whose second run it is, if any.
    __device__ Run(i64 number, const unsigned* starts, int k, int pieces, bool leader,
                   int* continued)
        : piece(number - k) {
        if (piece >= pieces) return;
        unsigned length = piece_length(starts, k, pieces);
        if (piece < 0) {
            cluster = int(number);
            begin = starts[cluster];
            end = min(starts[cluster + 1], (begin / length + 1) * length);
            return;
        }
        unsigned position = unsigned(piece) * length, behind = 0;
        if (position < starts[k]) {
            cluster = cluster_at(starts, k, position);
            behind = position - starts[cluster];
        }
        if (behind) {
            begin = position;
            end = min(starts[cluster + 1], position + length);
        }
        if (leader) continued[piece] = behind && behind <= length ? cluster : NO_CLUSTER;
    }

    __device__ bool empty() const { return begin == end; }

    __device__ double* line(double* sums, double* partial_sums, int width) const {
        return piece < 0 ? sums + i64(cluster) * width : partial_sums + piece * width;
    }
};
