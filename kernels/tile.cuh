// Squared distances by direct differences, a square tile at a time.
//
// A block of 16 x 16 threads owns SIDE rows of a task and walks over its share of the tiles of SIDE
// centers. Both pass through shared memory in slabs of DEPTH columns, and the next slab is fetched
// into registers meanwhile. Each thread keeps MICRO x MICRO sums in registers, in runs of four
// neighbours, and adds columns in order: operands.cuh repeats that order to get the same bits.
#include "operands.cuh"
#include "tasks.cuh"

constexpr int THREADS = 256;
constexpr int ACROSS = 16;
constexpr int RUN = 4;
constexpr int SIDE = ACROSS * MICRO;
constexpr int DEPTH = 16;
constexpr int RESIDENT_BLOCKS = MICRO * sizeof(real) > 16 ? 1 : 2;  // More would spill registers.

// Where in the tile a thread's i-th row or column lies.
__device__ inline int spread(int thread, int i) {
    return i / RUN * ACROSS * RUN + thread * RUN + i % RUN;
}
__device__ inline int my_line(int i) { return spread(threadIdx.x / ACROSS, i); }
__device__ inline int my_place(int first_place, int j) {
    return first_place + spread(threadIdx.x % ACROSS, j);
}

// A block's rows, in shared memory.
struct RowTile {
    int numbers[SIDE];
    real scales[SIDE];

    // The whole block must call.
    __device__ void open(const Operands& operands, const Tasks& tasks, const Share& share) {
        tasks.count_pairs(share);
        if (threadIdx.x < SIDE) {
            int row = tasks.row(share, threadIdx.x);
            numbers[threadIdx.x] = row;
            scales[threadIdx.x] = operands.scale(row);
        }
        __syncthreads();
    }
};

typedef real Slab[DEPTH][SIDE + RUN];  // The padding spreads a column over the banks.
struct alignas(16) Slabs {
    Slab rows, centers;
};

// One pair for both kinds of tile.
__device__ inline Slabs& shared_slabs() {
    __shared__ Slabs slabs;
    return slabs;
}

__device__ inline void read_runs(real (&out)[MICRO], const real* line, int thread) {
#pragma unroll
    for (int i = 0; i < MICRO; i += RUN) {
        auto run = *reinterpret_cast<const Vector<real, RUN>*>(line + spread(thread, i));
#pragma unroll
        for (int r = 0; r < RUN; r++) out[i + r] = run.at[r];
    }
}

// The squared lengths of a tile's rows and centers about the origin, in shared memory.
struct Lengths {
    real rows[SIDE], centers[SIDE];
};

// The whole block must call. Sums past the last row or center repeat the last one's. With PRODUCTS
// they are x.c about the origin of a single task, and come with their `lengths`.
template <bool PRODUCTS = false>
__device__ inline void compute_tile(real (&sums)[MICRO][MICRO], const Operands& operands,
                                    const Tasks& tasks, const Share& share, const RowTile& rows,
                                    int first_place, Lengths* lengths = nullptr) {
    Slabs& slabs = shared_slabs();
#pragma unroll
    for (int i = 0; i < MICRO; i++)
#pragma unroll
        for (int j = 0; j < MICRO; j++) sums[i][j] = 0;

    // A thread moves one column of every 16th line.
    int d = operands.d, depth = threadIdx.x % DEPTH, first_line = threadIdx.x / DEPTH;
    int center_numbers[MICRO];
    element next_rows[MICRO];
    real next_centers[MICRO], origin = 0, row_lengths[MICRO] = {}, center_lengths[MICRO] = {};
#pragma unroll
    for (int i = 0; i < MICRO; i++)
        center_numbers[i] =
            tasks.center(share, min(first_place + first_line + i * ACROSS, share.centers - 1));
    auto fetch = [&](int column) {
        const element* stored = operands.X + column * operands.column_stride;
        if (PRODUCTS) origin = column < d ? operands.origin(share.centers, column) : 0;
#pragma unroll
        for (int i = 0; i < MICRO; i++) {
            i64 row = rows.numbers[first_line + i * ACROSS];
            u64 at = element_at(center_numbers[i], column, d);
            next_rows[i] = column < d ? stored[row * operands.row_stride] : element{};
            next_centers[i] = column < d ? operands.centers[at] : 0;
        }
    };

    fetch(depth);
    for (int start = 0; start < d; start += DEPTH) {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < MICRO; i++) {
            int line = first_line + i * ACROSS;
            real x = rounded_product(real(next_rows[i]), rows.scales[line]), c = next_centers[i];
            if (PRODUCTS) {
                x -= origin, c -= origin;
                row_lengths[i] = fma(x, x, row_lengths[i]);
                center_lengths[i] = fma(c, c, center_lengths[i]);
            }
            slabs.rows[depth][line] = x, slabs.centers[depth][line] = c;
        }
        __syncthreads();
        fetch(start + DEPTH + depth);
#pragma unroll 1
        for (int quarter = 0; quarter < min(DEPTH, d - start); quarter += 4) {
#pragma unroll
            for (int step = 0; step < 4; step++) {
                real x[MICRO], c[MICRO];
                read_runs(x, slabs.rows[quarter + step], threadIdx.x / ACROSS);
                read_runs(c, slabs.centers[quarter + step], threadIdx.x % ACROSS);
#pragma unroll
                for (int i = 0; i < MICRO; i++)
#pragma unroll
                    for (int j = 0; j < MICRO; j++) {
                        real difference = x[i] - c[j];
                        sums[i][j] = PRODUCTS ? fma(x[i], c[j], sums[i][j])
                                              : fma(difference, difference, sums[i][j]);
                    }
            }
        }
    }
    if constexpr (PRODUCTS) {
#pragma unroll
        for (int i = 0; i < MICRO; i++) {
            real x = group_sum(row_lengths[i], DEPTH), c = group_sum(center_lengths[i], DEPTH);
            int line = first_line + i * ACROSS;
            if (depth == 0) lengths->rows[line] = x, lengths->centers[line] = c;
        }
        __syncthreads();
    }
}
