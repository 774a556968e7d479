// Lower bounds on squared distances from the tensor cores (sm_80 and later), for vectors that
// pack.cu has prepared.
//
// A block of 8 warps owns 128 rows (grid x) and walks over tiles of 128 centers (dealt out along
// grid y). Warps form a 4 x 2 grid of 32 x 64 parts, each 2 x 8 mma.m16n8k16 fragments, so a thread
// holds 4 rows by 16 centers. Slabs of 32 columns flow through a ring of shared-memory stages by
// cp.async, which keeps running from one tile into the next.
#include "common.cuh"
#include "ptx.cuh"

constexpr int THREADS = 256;
constexpr int SIDE = 128;
constexpr int STAGES = 4;
constexpr int CHUNKS = 4;  // 16-byte chunks in one line of a slab.
constexpr int MY_ROWS = 4, MY_COLUMNS = 16;
constexpr float FAR = 3e38f;  // Finite, so that its low bits can carry a number.

struct Packed {
    const unsigned short* halves;
    const float* terms;
};

__device__ inline int first_position() { return blockIdx.x * SIDE; }
__device__ inline int warp_row() { return threadIdx.x / WARP / 2 * 32; }
__device__ inline int warp_column() { return threadIdx.x / WARP % 2 * 64; }
__device__ inline int my_position(int i) {
    return first_position() + warp_row() + i * 8 + lane_number() / 4;
}
__device__ inline int my_column(int first_column, int j) {
    return first_column + warp_column() + j / 2 * 8 + lane_number() % 4 * 2 + j % 2;
}

// Chunks are permuted within a line so that the 8 lines of a matrix cover all the banks.
__device__ inline int swizzled(int line, int chunk) {
    return line * CHUNKS + (chunk ^ (line / 2 % CHUNKS));
}

__device__ inline void multiply_slab(float (&products)[2][8][4], const uint4* row_slab,
                                     const uint4* center_slab) {
    int lane = lane_number();
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        unsigned a[2][4];
#pragma unroll
        for (int i = 0; i < 2; i++)
            load_matrices(a[i], row_slab + swizzled(warp_row() + i * 16 + lane % 16, chunk + lane / 16));
#pragma unroll
        for (int j = 0; j < 8; j += 2) {
            unsigned b[4];
            int line = warp_column() + j * 8 + lane / 16 * 8 + lane % 8;
            load_matrices(b, center_slab + swizzled(line, chunk + lane / 8 % 2));
#pragma unroll
            for (int i = 0; i < 2; i++) {
                multiply_accumulate(products[i][j], a[i], b[0], b[1]);
                multiply_accumulate(products[i][j + 1], a[i], b[2], b[3]);
            }
        }
    }
}

// For each tile, calls visit(first column, i, j, bound less the row's bias) for this thread's rows
// i and columns j, j in the outer loop, then finish(first column). Columns past k give FAR.
// The whole block must call, with 64 KB of dynamic shared memory.
template <class Visit, class Finish>
__device__ inline void for_each_bound(Packed rows, Selection selection, Packed centers, int k,
                                      int padded_d, Visit visit, Finish finish) {
    extern __shared__ uint4 ring[];
    constexpr int SLAB = SIDE * CHUNKS, HALF = SIDE / 2;
    __shared__ float row_scales[SIDE];
    __shared__ int row_numbers[SIDE];
    if (threadIdx.x < SIDE) {
        int row = selection.row(first_position() + threadIdx.x);
        row_numbers[threadIdx.x] = row;
        row_scales[threadIdx.x] = -rows.terms[2 * i64(row) + 1];
    }
    __syncthreads();

    int next_first = blockIdx.y * SIDE, next_start = 0, requested = 0;
    // When the ring holds a whole number of copies of the rows, they are loaded only once.
    bool rows_stay = STAGES * CHUNKS * 8 % padded_d == 0;
    auto request_slab = [&]() {
        if (next_first < k) {
            int chunk = threadIdx.x % CHUNKS, column = next_start + chunk * 8;
            uint4* stage = ring + requested % STAGES * 2 * SLAB;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                int line = half * HALF + threadIdx.x / CHUNKS;
                uint4* target = stage + swizzled(line, chunk);
                if (requested < STAGES || !rows_stay)
                    copy_async_16(target, rows.halves + i64(row_numbers[line]) * padded_d + column);
                i64 center = min(next_first + line, k - 1);
                copy_async_16(target + SLAB, centers.halves + center * padded_d + column);
            }
            next_start += CHUNKS * 8;
            if (next_start == padded_d) {
                next_start = 0;
                next_first += gridDim.y * SIDE;
            }
        }
        commit_copies();  // Empty groups keep the count that wait_for_copies relies on.
        requested++;
    };

#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) request_slab();
    for (int first = blockIdx.y * SIDE; first < k; first += gridDim.y * SIDE) {
        float products[2][8][4] = {};
#pragma unroll 1
        for (int start = 0; start < padded_d; start += CHUNKS * 8) {
            wait_for_copies<STAGES - 2>();
            __syncthreads();  // This slab has landed, and every warp is done with the last one.
            request_slab();
            const uint4* stage = ring + requested % STAGES * 2 * SLAB;
            multiply_slab(products, stage, stage + SLAB);
        }
        float scales[MY_ROWS];
#pragma unroll
        for (int i = 0; i < MY_ROWS; i++) scales[i] = row_scales[my_position(i) - first_position()];
#pragma unroll
        for (int j = 0; j < MY_COLUMNS; j++) {
            int column = my_column(first, j);
            float2 term = column < k ? reinterpret_cast<const float2*>(centers.terms)[column]
                                     : make_float2(FAR, 0);
#pragma unroll
            for (int i = 0; i < MY_ROWS; i++) {
                float product = products[i / 2][j / 2][i % 2 * 2 + j % 2];
                visit(first, i, j, fma(product * term.y, scales[i], term.x));
            }
        }
        finish(first);
    }
}
