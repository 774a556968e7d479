// Lower bounds on squared distances from the tensor cores (sm_80 and later), for vectors that
// pack.cu has prepared.
//
// A block of 8 warps owns 128 rows and walks over its share of the tiles of 128 centers. Warps form
// a 4 x 2 grid of 32 x 64 parts, each 2 x 8 mma.m16n8k16 fragments, so a thread holds 4 rows by 16
// centers. Slabs of 32 columns flow through a ring of shared-memory stages by cp.async, which keeps
// running from one tile into the next.
#include "common.cuh"
#include "ptx.cuh"

constexpr int THREADS = 256;
constexpr int SIDE = 128;
constexpr int STAGES = 4;
constexpr int CHUNKS = 4;  // 16-byte chunks in one line of a slab.
constexpr int MY_ROWS = 4, MY_COLUMNS = 16;

struct Packed {
    const unsigned short* halves;
    const float* terms;
};

__device__ inline int warp_row() { return threadIdx.x / WARP / 2 * 32; }
__device__ inline int warp_column() { return threadIdx.x / WARP % 2 * 64; }
__device__ inline int my_line(int i) { return warp_row() + i * 8 + lane_number() / 4; }
__device__ inline int my_position(Share share, int i) { return share.first_position + my_line(i); }
__device__ inline int my_column(int first_column, int j) {
    return first_column + warp_column() + j / 2 * 8 + lane_number() % 4 * 2 + j % 2;
}

// Chunks are permuted within a line so that the 8 lines of a matrix cover all the banks. The
// pattern repeats every 8 lines, so a thread's further lines lie at constant offsets.
__device__ inline unsigned swizzled(unsigned line, unsigned chunk) {
    return line * CHUNKS + (chunk ^ (line / 2 % CHUNKS));
}

__device__ inline void multiply_slab(float (&products)[2][8][4], const uint4* row_slab,
                                     const uint4* center_slab) {
    int lane = lane_number();
#if __CUDA_ARCH__ >= 1000
#pragma unroll 1  // Unrolled, it spills registers there.
#else
#pragma unroll
#endif
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        const uint4* row = row_slab + swizzled(warp_row() + lane % 16, chunk + lane / 16);
        const uint4* center =
            center_slab + swizzled(warp_column() + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
        unsigned a[2][4];
#pragma unroll
        for (int i = 0; i < 2; i++) load_matrices(a[i], row + i * 16 * CHUNKS);
#pragma unroll
        for (int j = 0; j < 8; j += 2) {
            unsigned b[4];
            load_matrices(b, center + j * 8 * CHUNKS);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                multiply_accumulate(products[i][j], a[i], b[0], b[1]);
                multiply_accumulate(products[i][j + 1], a[i], b[2], b[3]);
            }
        }
    }
}

// For each tile, calls visit(first column, i, j, bound less the row's bias) for this thread's rows
// i and columns j, j in the outer loop, then finish(first column). Columns past k are pack.cu's
// padding. The whole block must call, with 64 KB of dynamic shared memory.
template <class Visit, class Finish>
__device__ inline void for_each_bound(Packed rows, Share share, Packed centers, int k, int padded_d,
                                      Visit visit, Finish finish) {
    extern __shared__ uint4 ring[];
    constexpr int SLAB = SIDE * CHUNKS, HALF = SIDE / 2, DEPTH = CHUNKS * 8;
    __shared__ float4 center_terms[STAGES][HALF];  // They come with a tile's last slab.
    __shared__ float row_scales[SIDE];
    __shared__ int row_numbers[SIDE];
    if (threadIdx.x < SIDE) {
        int row = share.row(share.first_position + threadIdx.x);
        row_numbers[threadIdx.x] = row;
        row_scales[threadIdx.x] = -rows.terms[2 * i64(row) + 1];
    }
    __syncthreads();

    // A thread copies one chunk of two lines, half a tile apart.
    unsigned line = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS, requested = 0;
    int next_first = share.split * SIDE, next_start = 0;
    // When the ring holds a whole number of copies of the rows, they are loaded only once.
    bool rows_stay = STAGES * DEPTH % padded_d == 0;
    auto request_slab = [&]() {
        if (next_first < k) {
            uint4* target = ring + requested % STAGES * 2 * SLAB + swizzled(line, chunk);
            auto copy = [&](int offset, Packed packed, unsigned vector) {
                u64 start = element_at(vector, next_start + chunk * 8, padded_d);
                copy_async_16(target + offset, packed.halves + start);
            };
            copy(SLAB, centers, next_first + line);
            copy(SLAB + HALF * CHUNKS, centers, next_first + line + HALF);
            if (requested < STAGES || !rows_stay) {
                copy(0, rows, row_numbers[line]);
                copy(HALF * CHUNKS, rows, row_numbers[line + HALF]);
            }
            next_start += DEPTH;
            if (next_start == padded_d) {
                if (threadIdx.x < HALF)
                    copy_async_16(&center_terms[requested % STAGES][threadIdx.x],
                                  centers.terms + 2 * (next_first + 2 * threadIdx.x));
                next_start = 0;
                next_first += share.splits * SIDE;
            }
        }
        commit_copies();  // Empty groups keep the count that wait_for_copies relies on.
        requested++;
    };

#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) request_slab();
    for (int first = share.split * SIDE; first < k; first += share.splits * SIDE) {
        float products[2][8][4] = {};
        int start = 0;
#pragma unroll 1
        do {
            wait_for_copies<STAGES - 2>();
            __syncthreads();  // This slab has landed, and every warp is done with the last one.
            request_slab();
            const uint4* stage = ring + requested % STAGES * 2 * SLAB;
            multiply_slab(products, stage, stage + SLAB);
        } while ((start += DEPTH) < padded_d);

        float scales[MY_ROWS];
#pragma unroll
        for (int i = 0; i < MY_ROWS; i++) scales[i] = row_scales[my_line(i)];
        const float4* my_terms = center_terms[requested % STAGES] + my_column(0, 0) / 2;
#pragma unroll
        for (int j = 0; j < MY_COLUMNS; j++) {
            float4 pair = my_terms[j / 2 * 4];
            float bias = j % 2 ? pair.z : pair.x, scale = j % 2 ? pair.w : pair.y;
#pragma unroll
            for (int i = 0; i < MY_ROWS; i++) {
                float product = products[i / 2][j / 2][i % 2 * 2 + j % 2];
                visit(first, i, j, fma(product * scale, scales[i], bias));
            }
        }
        finish(first);
    }
}
