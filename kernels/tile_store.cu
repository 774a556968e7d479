// The direct tile, stored as a matrix with a line for each position and a column for each place.
// `largest`, if given, is raised to the largest entry, where NaN counts as infinite.
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_store(OPERAND_PARAMETERS, TASK_PARAMETERS, real zero_row_distance, real* out,
               real* largest) {
    __shared__ RowTile rows;
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x);
    if (share.rows <= 0) return;
    rows.open(OPERANDS, tasks, share);

    // Single values would each fill only a quarter of the sectors that a warp writes.
    bool whole_runs = max_centers % RUN == 0 && reinterpret_cast<u64>(out) % 16 == 0;
    real top = 0;
    for (int first = share.split * SIDE; first < share.centers; first += share.splits * SIDE) {
        real sums[MICRO][MICRO];
        compute_tile(sums, OPERANDS, tasks, share, rows, first);
#pragma unroll
        for (int i = 0; i < MICRO; i++)
#pragma unroll
            for (int j = 0; j < MICRO; j += RUN) {
                int line = my_line(i), place = my_place(first, j);
                Vector<real, RUN> run;
#pragma unroll
                for (int r = 0; r < RUN; r++) {
                    run.at[r] = rows.scales[line] == 0 ? zero_row_distance : sums[i][j + r];
                    top = max(top, run.at[r] < infinity() ? run.at[r] : infinity());
                }
                if (line >= share.rows || place >= share.centers) continue;
                real* target = out + element_at(share.position + line, place, max_centers);
                if (whole_runs) *reinterpret_cast<Vector<real, RUN>*>(target) = run;
#pragma unroll
                for (int r = 0; r < RUN; r++)
                    if (!whole_runs && place + r < share.centers) target[r] = run.at[r];
            }
    }
    if (!largest) return;
    top = group_max(top);
    if (lane_number() == 0) atomic_maximum(largest, top);
}
