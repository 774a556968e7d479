// Finishes the rows whose centers tile_nearest.cu split over several blocks, if it did.
// One block for each row tile, and one thread for each row.
#include "nearest.cuh"

extern "C" __global__ void merge_splits(TASK_PARAMETERS, RESULT_PARAMETERS, const real* unit_scales,
                                        const real* slot_distances, const int* slot_places) {
    Tasks tasks = TASKS;
    if (tasks.splits() == 1 || int(blockIdx.x) >= tasks.row_tiles()) return;
    Share share = tasks.share(blockIdx.x * tasks.splits());
    int line = threadIdx.x;
    if (line >= share.rows) return;

    Nearest nearest;
#pragma unroll 4
    for (int split = 0; split < share.splits; split++) {
        i64 slot = direct_slot(share, split, line, side);
#pragma unroll
        for (int rank = 0; rank < 2; rank++)
            nearest.insert(slot_distances[2 * slot + rank], slot_places[2 * slot + rank]);
    }
    int row = tasks.row(share, line);
    RESULTS.write(tasks, share, row, unit_scales && unit_scales[row] == 0, nearest);
}
