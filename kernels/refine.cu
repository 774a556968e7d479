// Turns tensor_nearest.cu's candidates into each row's result. One block for each row tile, and
// one thread for each row.
//
// Candidates are taken lowest first. If `exact`, each whose bound could win is measured, and
// otherwise each whose estimate is not trusted. A row is ambiguous if the same holds for its
// runner-up. Such rows get no result, and are listed by task for the direct tile (see tasks.cuh).
#include "nearest.cuh"
#include "operands.cuh"
#include "packed.cuh"

extern "C" __global__ void __launch_bounds__(128)
    refine(OPERAND_PARAMETERS, TASK_PARAMETERS, RESULT_PARAMETERS, int exact,
           const float* row_terms, int by_position, const float* slot_values,
           const int* slot_places, const float* runners_up, int direct_side, int* ambiguous_rows,
           int* ambiguous_counts, int* ambiguous_tiles) {
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x * tasks.splits());
    int line = threadIdx.x, row = 0;
    bool ambiguous = false;
    if (line < share.rows) {
        row = tasks.row(share, line);
        i64 vector = by_position ? share.position + line : row;
        float bias = row_terms[TERMS * vector + (exact ? BOUND : ESTIMATE)];
        float factor = exact ? shrink(d) : 1, trusted = trusted_above(bias, d);
        auto completed = [&](float value) { return (value + bias) * factor; };

        float runner_up = FAR;
        for (int split = 0; split < share.splits; split++)
            runner_up = min(runner_up, runners_up[tensor_slot(share, split, line, size)]);

        Nearest nearest;
        real bar = start ? start[row] : infinity();  // What a center must reach to be kept.
        float taken = -float(infinity());
        int taken_place = -1;
        bool is_zero = OPERANDS.scale(row) == 0;
        while (!is_zero) {
            // Each round finds its candidate anew, so that the lanes of a warp measure together.
            Lowest<float, 1> next;
            for (int split = 0; split < share.splits; split++) {
                i64 slot = tensor_slot(share, split, line, size);
                auto values = reinterpret_cast<const Vector<float, CANDIDATES>*>(slot_values)[slot];
                auto places = reinterpret_cast<const Vector<int, CANDIDATES>*>(slot_places)[slot];
#pragma unroll
                for (int r = 0; r < CANDIDATES; r++) {
                    float value = values.at[r];
                    if (value > taken || (value == taken && places.at[r] > taken_place))
                        next.insert(value, places.at[r]);
                }
            }
            taken = next.values[0], taken_place = next.places[0];
            if (taken_place < 0 || taken_place >= share.centers) break;
            real value = completed(taken);
            bool untrusted = !exact && value <= trusted;
            if (value > bar && !untrusted) break;
            if (exact || untrusted)
                value = OPERANDS.distance(row, tasks.center(share, taken_place));
            nearest.insert(value, taken_place);
            bar = min(bar, count == 1 ? nearest.values[0] : nearest.values[1]);
        }

        real others = completed(runner_up);
        ambiguous = !is_zero && (exact ? others <= bar : others < bar || others <= trusted);
        if (!ambiguous) RESULTS.write(tasks, share, row, is_zero, nearest);
    }

    if (!__any_sync(ALL_LANES, ambiguous)) return;
    int rank = reserve(int(ambiguous), ambiguous_counts + share.task);
    if (!ambiguous) return;
    int position = tasks.start(share.task) + rank;
    ambiguous_rows[position] = row;
    if (rank % direct_side == 0) {
        int tile = atomicAdd(ambiguous_counts + task_count, 1);
        ambiguous_tiles[2 * tile] = share.task;
        ambiguous_tiles[2 * tile + 1] = position;
    }
}
