// The direct tile, keeping each row's nearest one or two of its first limits[row] centers.
//
// Blocks take shares in turn, since only the device may know how many there are. A block that
// splits the centers with others leaves its result in a slot, for merge_splits.cu.
#include "nearest.cuh"
#include "tile.cuh"

// Of the 16 threads that share MICRO rows, thread i remembers the nearest for row i.
__device__ inline void keep_nearest(real (&sums)[MICRO][MICRO], int first_place, int count,
                                    Nearest& nearest) {
#pragma unroll 1
    for (int rank = 0; rank < count; rank++) {
#pragma unroll
        for (int i = 0; i < MICRO; i++) {
            real lowest = infinity();
#pragma unroll
            for (int j = 0; j < MICRO; j++) lowest = min(lowest, sums[i][j]);
            lowest = group_min(lowest, ACROSS);
            int place = first_place + SIDE;
#pragma unroll
            for (int j = MICRO - 1; j >= 0; j--)
                if (sums[i][j] == lowest) place = my_place(first_place, j);
            place = group_min(place, ACROSS);
            if (i == threadIdx.x % ACROSS) nearest.insert(lowest, place);
            if (rank + 1 == count) continue;
#pragma unroll
            for (int j = 0; j < MICRO; j++)
                if (my_place(first_place, j) == place) sums[i][j] = infinity();
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_nearest(OPERAND_PARAMETERS, TASK_PARAMETERS, RESULT_PARAMETERS, const int* limits,
                 real* slot_distances, int* slot_places) {
    __shared__ RowTile rows;
    __shared__ int visible[SIDE];
    Tasks tasks = TASKS;
    int shares = tasks.row_tiles() * tasks.splits();
    for (int number = blockIdx.x; number < shares; number += gridDim.x) {
        Share share = tasks.share(number);
        if (share.rows <= 0) continue;
        __syncthreads();  // Every warp is done with the last share's rows.
        if (threadIdx.x < SIDE)
            visible[threadIdx.x] =
                limits ? min(limits[tasks.row(share, threadIdx.x)], share.centers) : share.centers;
        rows.open(OPERANDS, tasks, share);
        int reach = share.centers;
        if (limits) {
            reach = 0;
            for (int line = lane_number(); line < SIDE; line += WARP)
                reach = max(reach, visible[line]);
            reach = group_max(reach);
        }

        Nearest nearest;
        for (int first = share.split * SIDE; first < reach; first += share.splits * SIDE) {
            real sums[MICRO][MICRO];
            compute_tile(sums, OPERANDS, tasks, share, rows, first);
            if (limits || first + SIDE > reach) {
#pragma unroll
                for (int i = 0; i < MICRO; i++)
#pragma unroll
                    for (int j = 0; j < MICRO; j++)
                        if (my_place(first, j) >= visible[my_line(i)]) sums[i][j] = infinity();
            }
            keep_nearest(sums, first, count, nearest);
        }

        int remembered = threadIdx.x % ACROSS, line = my_line(remembered);
        if (remembered >= MICRO || line >= share.rows) continue;
        if (share.splits == 1) {
            RESULTS.write(tasks, share, rows.numbers[line], rows.scales[line] == 0, nearest);
            continue;
        }
#pragma unroll
        for (int rank = 0; rank < 2; rank++) {
            i64 slot = direct_slot(share, share.split, line, SIDE);
            slot_distances[2 * slot + rank] = nearest.values[rank];
            slot_places[2 * slot + rank] = nearest.places[rank];
        }
    }
}
