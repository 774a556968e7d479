// Turns tensor_nearest.cu's shortlists into each row's result. One block for each row tile, and
// one thread for each row.
//
// Candidates are taken lowest first. If `exact`, each whose bound could win is measured, and
// otherwise each whose estimate is not trusted. A warp measures 32 pairs at a time, which it shares
// out among the rows that have any left. A row is ambiguous if a center that no shortlist has might
// need measuring too. Such rows get no result, and are listed for the direct tile (see tasks.cuh).
#include "nearest.cuh"
#include "operands.cuh"
#include "packed.cuh"

constexpr int THREADS = 128;

// A row's candidates from all splits, by value and then by place.
struct Candidates {
    const Shortlists& shortlists;
    const Share& share;
    Candidate next = {-FAR, -1};  // A negative place once none is left.

    __device__ void advance() {
        Lowest<float, 1> found;
        for (int split = 0; split < share.splits; split++) {
            const Candidate* shortlist = shortlists.of(share, split, threadIdx.x);
            for (int i = shortlist[0].place; i > 0; i--) {
                auto [value, place] = shortlist[i];
                if (value > next.value || (value == next.value && place > next.place))
                    found.insert(value, place);
            }
        }
        next = {found.values[0], found.places[0]};
    }

    __device__ float threshold() const {
        float lowest = FAR;
        for (int split = 0; split < share.splits; split++)
            lowest = min(lowest, shortlists.of(share, split, threadIdx.x)->value);
        return lowest;
    }
};

struct Measurement {
    int row, place;
    real distance;
};

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    refine(OPERAND_PARAMETERS, TASK_PARAMETERS, RESULT_PARAMETERS, SHORTLIST_PARAMETERS,
           const float* row_terms, int by_position, int direct_side, int* ambiguous_rows,
           int* ambiguous_counts, int* ambiguous_tiles) {
    __shared__ Measurement queues[THREADS / WARP][WARP];
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x * tasks.splits());
    if (share.rows <= 0) return;
    int line = threadIdx.x, lane = lane_number(), row = tasks.row(share, line);
    bool live = line < share.rows, is_zero = OPERANDS.scale(row) == 0;
    i64 vector = by_position ? share.position + min(line, share.rows - 1) : row;
    float bias = row_terms[TERMS * vector + (exact ? BOUND : ESTIMATE)];
    float factor = exact ? shrink(d) : 1, trusted = trusted_above(bias, d);
    auto completed = [&](float value) { return (value + bias) * factor; };

    Nearest nearest;
    real bar = start ? start[row] : infinity();  // What a center must reach to be kept.
    auto keep = [&](real distance, int place) {
        nearest.insert(distance, place);
        bar = min(bar, count == 1 ? nearest.values[0] : nearest.values[1]);
    };
    Shortlists lists = SHORTLISTS;
    Candidates candidates{lists, share};
    if (live && !is_zero) candidates.advance();
    // Whether the next candidate must be measured. Trusted estimates are kept on the way.
    auto wants_measuring = [&]() {
        for (; candidates.next.place >= 0; candidates.advance()) {
            real value = completed(candidates.next.value);
            if (exact ? value <= bar : value <= trusted) return true;
            if (exact || value > bar) break;
            keep(value, candidates.next.place);
        }
        return false;
    };

    Measurement* queue = queues[line / WARP];
    while (unsigned waiting = __ballot_sync(ALL_LANES, wants_measuring())) {
        int quota = WARP / __popc(waiting), queued = 0;
        Measurement* mine = queue + __popc(waiting & ((1u << lane) - 1)) * quota;
        __syncwarp();
        queue[lane].place = -1;
        __syncwarp();
        for (; queued < quota && wants_measuring(); candidates.advance())
            mine[queued++] = {row, candidates.next.place, 0};
        __syncwarp();
        if (Measurement& pair = queue[lane]; pair.place >= 0)
            pair.distance = OPERANDS.distance(pair.row, tasks.center(share, pair.place));
        __syncwarp();
        for (int i = 0; i < queued; i++) keep(mine[i].distance, mine[i].place);
        if (pair_count) atomicAdd(pair_count, u64(queued));
    }

    bool ambiguous = false;
    if (live) {
        real others = completed(candidates.threshold());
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
