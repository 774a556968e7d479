// How the blocks of a tile kernel share out the tasks of records.py.
//
// A launch covers `size` positions of the tasks' list of rows, from `first` on. Each task's rows
// are cut into row tiles of `side`, and a block takes one. If that leaves the GPU idle, `splits`
// blocks share a row tile, and each takes every `splits`-th tile of the task's centers. A center's
// *place* is its number within its task. tiles.py sizes the grid by the same rules.
#ifndef GPUSEED_TASKS_CUH
#define GPUSEED_TASKS_CUH
#include "common.cuh"

#define TASK_PARAMETERS                                                                   \
    const int* task_rows, const int* row_starts, const int* task_centers,                 \
    const i64* center_starts, int task_count, int max_centers, int first_position, int size, \
    int side, int wanted_blocks, int max_splits, const int* row_counts, const int* row_tiles, \
    u64* pair_count
#define TASKS                                                                                  \
    Tasks{task_rows, row_starts, task_centers, center_starts, task_count, max_centers,         \
          first_position, size, side, wanted_blocks, max_splits, row_counts, row_tiles, pair_count}

// One block's work.
struct Share {
    int task, row_tile, split, splits;
    int position, rows;  // Where its rows start in the launch, and how many: at most 0 if idle.
    int centers;
    i64 first_center;
};

struct Tasks {
    const int* rows;        // From `first` on. Null counts from `first`.
    const int* row_starts;  // Null for one task of all rows and all centers.
    const int* centers;
    const i64* center_starts;
    int count, max_centers, first, size, side, wanted_blocks, max_splits;
    // For rows that an earlier kernel chose: how many each task has, then the number of row tiles;
    // and for each row tile, its task and its first position. Null otherwise.
    const int* row_counts;
    const int* listed_tiles;
    u64* pair_count;

    __device__ int start(int task) const {
        if (!row_starts) return task ? size : 0;
        return min(max(row_starts[task] - first, 0), size);
    }

    // One spare tile for each task makes room for its ragged end, so no prefix sum is needed.
    __device__ int first_tile(int task) const { return start(task) / side + task; }

    __device__ int row_tiles() const {
        if (row_counts) return row_counts[count];
        return row_starts ? first_tile(count) : (size + side - 1) / side;
    }

    __device__ int splits() const {
        return max(1, min(wanted_blocks / max(row_tiles(), 1), max_splits));
    }

    // A search with 32 probes a step. The whole warp must call.
    __device__ int task_of(int row_tile) const {
        int low = 0;
        for (int span = count; span > 1;) {
            int step = (span + WARP - 1) / WARP, probe = low + lane_number() * step;
            bool reached = probe < count && first_tile(probe) <= row_tile;
            low += (__popc(__ballot_sync(ALL_LANES, reached)) - 1) * step;
            span = step;
        }
        return low;
    }

    // For a number below row_tiles() x splits(). The whole warp must call.
    __device__ Share share(int number) const {
        Share share;
        share.splits = splits();
        share.row_tile = number / share.splits;
        share.split = number % share.splits;
        int end;
        if (row_counts) {
            share.task = listed_tiles[2 * share.row_tile];
            share.position = listed_tiles[2 * share.row_tile + 1];
            end = start(share.task) + row_counts[share.task];
        } else {
            share.task = task_of(share.row_tile);
            share.position = start(share.task) + (share.row_tile - first_tile(share.task)) * side;
            end = start(share.task + 1);
        }
        share.rows = min(end - share.position, side);
        share.first_center = row_starts ? center_starts[share.task] : 0;
        share.centers =
            row_starts ? int(center_starts[share.task + 1] - share.first_center) : max_centers;
        return share;
    }

    // Lines past the share's last row repeat it, so that loads need no guard.
    __device__ int row(const Share& share, int line) const {
        int position = share.position + min(line, share.rows - 1);
        return rows ? rows[position] : first + position;
    }

    __device__ int center(const Share& share, int place) const {
        return centers ? centers[share.first_center + place] : int(share.first_center) + place;
    }

    __device__ void count_pairs(const Share& share) const {
        if (pair_count && threadIdx.x == 0 && share.split == 0)
            atomicAdd(pair_count, u64(share.rows) * share.centers);
    }
};

// Reserves `wanted` entries for this lane at the end of a list. The whole warp must call.
template <class Size>
__device__ inline Size reserve(int wanted, Size* list_size) {
    int end = inclusive_scan(wanted);
    Size start = 0;
    if (lane_number() == WARP - 1 && end) start = atomicAdd(list_size, Size(end));
    return __shfl_sync(ALL_LANES, start, WARP - 1) + (end - wanted);
}

#endif
