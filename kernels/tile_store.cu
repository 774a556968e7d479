// The direct tile, stored as a matrix with a line for each position and a column for each place.
// `largest`, if given, is raised to the largest entry, where NaN counts as infinite.
//
// With `by_products`, a tile first takes |x|^2 + |c|^2 - 2 x.c, for half the arithmetic. Its
// rounding is relative to |x|^2 + |c|^2, so an entry stands only if it is over TRUSTED_SHARE of
// that, as on the CPU, and clear of underflow. The others are measured by differences: one at a
// time if they are few, and else by a second tile. Both give the same bits, so no entry depends on
// its neighbours.
#include "tile.cuh"

constexpr real TRUSTED_SHARE = real(1) / 32;
constexpr real MIN_TRUSTED = SMALLEST_NORMAL * real(sizeof(real) == 4 ? 0x1p24 : 0x1p53);
constexpr int MAX_SINGLES = MICRO;  // For one thread. An estimate of what a second tile costs.

// A set of a thread's entries has bit i x MICRO + j for its row i and column j.
__device__ inline u64 entry(int i, int j) { return 1ull << (i * MICRO + j); }

// Those that the matrix has, in rows that are not zero.
__device__ inline u64 live_entries(const Share& share, const RowTile& rows, int first) {
    u64 columns = 0, entries = 0;
#pragma unroll
    for (int j = 0; j < MICRO; j++)
        if (my_place(first, j) < share.centers) columns |= entry(0, j);
#pragma unroll
    for (int i = 0; i < MICRO; i++)
        if (my_line(i) < share.rows && rows.scales[my_line(i)] != 0)
            entries |= columns << i * MICRO;
    return entries;
}

// Turns products into distances. Returns the entries that cannot stand, which become 0.
__device__ inline u64 complete(real (&values)[MICRO][MICRO], const Lengths& lengths, int d) {
    u64 doubtful = 0;
#pragma unroll
    for (int i = 0; i < MICRO; i++)
#pragma unroll
        for (int j = 0; j < MICRO; j++) {
            real both = lengths.rows[my_line(i)] + lengths.centers[my_place(0, j)];
            real distance = fma(real(-2), values[i][j], both);
            bool stands = distance > fma(both, TRUSTED_SHARE, d * MIN_TRUSTED);
            values[i][j] = stands ? distance : 0;
            doubtful |= stands ? 0 : entry(i, j);
        }
    return doubtful;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    tile_store(OPERAND_PARAMETERS, TASK_PARAMETERS, int by_products, real zero_row_distance,
               real* out, real* largest) {
    __shared__ RowTile rows;
    __shared__ Lengths lengths;
    __shared__ int redone_tile;
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x);
    if (share.rows <= 0) return;
    if (threadIdx.x == 0) redone_tile = -1;
    rows.open(OPERANDS, tasks, share);

    // Single values would each fill only a quarter of the sectors that a warp writes.
    bool whole_runs = max_centers % RUN == 0 && reinterpret_cast<u64>(out) % 16 == 0;
    real top = 0;
    auto note = [&](real distance) { top = max(top, min(distance, infinity())); };
    for (int first = share.split * SIDE; first < share.centers; first += share.splits * SIDE) {
        real values[MICRO][MICRO] = {};
        u64 doubtful = live_entries(share, rows, first);
        if (by_products) {
            compute_tile<true>(values, OPERANDS, tasks, share, rows, first, &lengths);
            doubtful &= complete(values, lengths, d);
            if (__popcll(doubtful) > MAX_SINGLES) redone_tile = first;
            __syncthreads();
        }
        if (!by_products || redone_tile == first) {
            real sums[MICRO][MICRO];
            compute_tile(sums, OPERANDS, tasks, share, rows, first);
#pragma unroll
            for (int i = 0; i < MICRO; i++)
#pragma unroll
                for (int j = 0; j < MICRO; j++)
                    if (doubtful & entry(i, j)) values[i][j] = sums[i][j];
            doubtful = 0;
        }

#pragma unroll
        for (int i = 0; i < MICRO; i++)
#pragma unroll
            for (int j = 0; j < MICRO; j += RUN) {
                int line = my_line(i), place = my_place(first, j);
                Vector<real, RUN> run;
#pragma unroll
                for (int r = 0; r < RUN; r++)
                    note(run.at[r] = rows.scales[line] == 0 ? zero_row_distance : values[i][j + r]);
                if (line >= share.rows || place >= share.centers) continue;
                real* target = out + element_at(share.position + line, place, max_centers);
                if (whole_runs) *reinterpret_cast<Vector<real, RUN>*>(target) = run;
#pragma unroll
                for (int r = 0; r < RUN; r++)
                    if (!whole_runs && place + r < share.centers) target[r] = run.at[r];
            }
        for (; doubtful; doubtful &= doubtful - 1) {
            int bit = __ffsll(doubtful) - 1;
            int line = my_line(bit / MICRO), place = my_place(first, bit % MICRO);
            real distance = OPERANDS.distance(rows.numbers[line], tasks.center(share, place));
            note(out[element_at(share.position + line, place, max_centers)] = distance);
        }
    }
    if (!largest) return;
    top = group_max(top);
    if (lane_number() == 0) atomic_maximum(largest, top);
}
