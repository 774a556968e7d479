// The tensor tile, leaving refine.cu a shortlist for each row (see nearest.cuh).
//
// A row has a threshold, a little above its `count`-th lowest value so far. Most tiles have nothing
// under it, which one minimum shows. Otherwise the four threads of the row lower the threshold,
// and each notes its values that are still under it. refine.cu checks that the threshold was high
// enough, so how it is chosen affects only the speed.
#include "nearest.cuh"
#include "tensor_tile.cuh"

constexpr int SHARERS = 4;
constexpr int RUN = 8;  // Values that one test can pass over.
constexpr int MANY_NOTES = 12, MAX_NOTES = 20;
constexpr int MAX_CUTS = 16;

// What a thread seldom touches of a row, in local memory.
struct Notes {
    Candidate* shortlist;  // Null past the share's last row.
    Window window;
    float values[MAX_NOTES + RUN];  // As pairs, they would tie up a register beside each value.
    int places[MAX_NOTES + RUN];
};

// One thread's view of one row.
struct Search {
    float threshold, lowest = FAR;
    int noted = 0;  // From MAX_NOTES on, some are lost.

    // The lowest of the sharers' own lowest values, or the second. The whole warp must call.
    __device__ float shared_lowest(int count) const {
        float other = __shfl_xor_sync(ALL_LANES, lowest, 1);
        float low = min(lowest, other), high = max(lowest, other);
        float far_low = __shfl_xor_sync(ALL_LANES, low, 2);
        float far_high = __shfl_xor_sync(ALL_LANES, high, 2);
        return count == 1 ? min(low, far_low) : min(max(low, far_low), min(high, far_high));
    }

    // If `wanted`, drops the notes above the threshold, and lowers it until few enough are left for
    // a shortlist. The whole warp must call.
    __device__ void prune(bool wanted, Notes& notes, int count, int width) {
        threshold = group_min(noted < MAX_NOTES ? threshold : -FAR, SHARERS);
        float needed = shared_lowest(count);
        for (int cuts = 0; __any_sync(ALL_LANES, wanted); cuts++) {
            int end = wanted ? noted : 0;
            noted -= end;
#pragma unroll 1
            for (int note = 0; note < end; note++) {
                if (!(notes.values[note] <= threshold)) continue;
                notes.values[noted] = notes.values[note];
                notes.places[noted++] = notes.places[note];
            }
            wanted &= group_sum(noted < MANY_NOTES ? noted : width, SHARERS) >= width;
            float lower = min(threshold, 0.75f * threshold + 0.25f * needed);
            if (wanted) threshold = cuts < MAX_CUTS ? lower : -FAR;
        }
    }

    // The whole warp must call.
    __device__ void scan(const float (&values)[MY_COLUMNS], int first, Notes& notes, int count,
                         int width) {
        float runs[MY_COLUMNS / RUN];
#pragma unroll
        for (int run = 0; run < MY_COLUMNS / RUN; run++)
            runs[run] = lowest_of<RUN>(values + run * RUN);
        float found = lowest_of<MY_COLUMNS / RUN>(runs);
        if (!__any_sync(ALL_LANES, found <= threshold)) return;

        float before = lowest;
        lowest = min(lowest, found);
        threshold = min(threshold, notes.window.above(shared_lowest(count)));
        if (before > threshold) noted = 0;
        if (__any_sync(ALL_LANES, noted >= MANY_NOTES))
            prune(group_max(noted, SHARERS) >= MANY_NOTES, notes, count, width);
#pragma unroll
        for (int run = 0; run < MY_COLUMNS / RUN; run++) {
            if (runs[run] > threshold) continue;
            noted = min(noted, MAX_NOTES);
#pragma unroll
            for (int j = run * RUN; j < (run + 1) * RUN; j++) {
                if (values[j] > threshold) continue;
                notes.values[noted] = values[j];
                notes.places[noted++] = my_place(first, j);
            }
        }
    }

    // The whole warp must call.
    __device__ void write_shortlist(Notes& notes, int count, int width) {
        prune(true, notes, count, width);
        int end = inclusive_scan(noted, SHARERS);
        if (!notes.shortlist) return;
        if (lane_number() % SHARERS == SHARERS - 1) notes.shortlist[0] = {threshold, end};
#pragma unroll 1
        for (int note = 0; note < noted; note++)
            notes.shortlist[end - note] = {notes.values[note], notes.places[note]};
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tensor_nearest(PACKED_PARAMETERS, TASK_PARAMETERS, int d, int count, const real* start,
                   SHORTLIST_PARAMETERS) {
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x);
    if (share.rows <= 0) return;

    Search searches[MY_ROWS];
    Notes notes[MY_ROWS];
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) {
        int line = my_line(i);
        const float* terms = PACKED.terms(tasks, share, line);
        Window window = exact ? bound_window(terms, d) : estimate_window(terms, d);
        float known = start ? float(start[tasks.row(share, line)]) - terms[BOUND] : FAR;
        searches[i].threshold = line < share.rows ? min(window.above(known), FAR / 2) : -FAR;
        notes[i].shortlist = line < share.rows ? SHORTLISTS.of(share, share.split, line) : nullptr;
        notes[i].window = window;
    }
    auto scan = [&](int first, const float(&values)[MY_ROWS][MY_COLUMNS]) {
#pragma unroll
        for (int i = 0; i < MY_ROWS; i++)
            searches[i].scan(values[i], first, notes[i], count, width);
    };
    for_each_tile(PACKED, tasks, share, exact ? BOUND : ESTIMATE, scan);
#pragma unroll
    for (int i = 0; i < MY_ROWS; i++) searches[i].write_shortlist(notes[i], count, width);
}
