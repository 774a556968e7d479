// Lower bounds on squared distances, or estimates of them, from the tensor cores (sm_80 and later),
// for vectors that pack.cu has prepared.
//
// A block of 8 warps owns 128 rows of a task and walks over its share of the tiles of 128 centers.
// Warps form a 4 x 2 grid of 32 x 64 parts, each 2 x 8 mma.m16n8k16 fragments, so a thread holds 4
// rows by 16 centers. Slabs of 32 columns flow through two rings in shared memory by cp.async,
// which keeps running from one tile into the next.
#include "packed.cuh"
#include "ptx.cuh"
#include "tasks.cuh"

#define PACKED_PARAMETERS                                                        \
    const unsigned short* row_halves, const float* row_terms, int by_position,   \
    const unsigned short* center_halves, const float* center_terms, int k, int padded_d
#define PACKED Packed{row_halves, row_terms, by_position, center_halves, center_terms, k, padded_d}

constexpr int THREADS = 256;
constexpr int SIDE = 128;
constexpr int STAGES = 3;
constexpr int ROW_STAGES = 4;  // Enough to hold rows of 128 columns whole.
constexpr int CHUNKS = 4;      // 16-byte chunks in one line of a slab.
constexpr int MY_ROWS = 4, MY_COLUMNS = 16;

struct Packed {
    const unsigned short* row_halves;
    const float* row_terms;
    int by_position;  // Whether the rows were packed for this launch alone, in its order.
    const unsigned short* center_halves;
    const float* center_terms;
    int k, padded_d;

    __device__ int vector(const Tasks& tasks, const Share& share, int line) const {
        return by_position ? share.position + min(line, share.rows - 1) : tasks.row(share, line);
    }
};

__device__ inline int warp_row() { return threadIdx.x / WARP / 2 * 32; }
__device__ inline int warp_column() { return threadIdx.x / WARP % 2 * 64; }
__device__ inline int my_line(int i) { return warp_row() + i * 8 + lane_number() / 4; }
__device__ inline int my_place(int first_place, int j) {
    return first_place + warp_column() + j / 2 * 8 + lane_number() % 4 * 2 + j % 2;
}

// The block's share, kept out of the registers. The whole block must call.
__device__ inline const Share& find_share(const Tasks& tasks) {
    __shared__ Share share;
    if (threadIdx.x < WARP) {
        Share found = tasks.share(blockIdx.x);
        if (threadIdx.x == 0) share = found;
    }
    __syncthreads();
    return share;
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

// For each tile, calls finish(first place, values), with this thread's MY_ROWS x MY_COLUMNS values
// of the kind BOUND or ESTIMATE, less the row's bias. Places past the task's last are FAR. The
// whole block must call, with 56 KB of dynamic shared memory.
template <class Finish>
__device__ inline void for_each_tile(const Packed& packed, const Tasks& tasks, const Share& share,
                                     int kind, Finish finish) {
    extern __shared__ uint4 rings[];
    constexpr int SLAB = SIDE * CHUNKS, HALF = SIDE / 2, DEPTH = CHUNKS * 8;
    __shared__ __align__(16) float2 center_terms[STAGES][SIDE][2];  // With a tile's last slab.
    __shared__ float row_scales[SIDE];
    __shared__ int row_vectors[SIDE];
    tasks.count_pairs(share);
    if (threadIdx.x < SIDE) {
        int vector = packed.vector(tasks, share, threadIdx.x);
        row_vectors[threadIdx.x] = vector;
        row_scales[threadIdx.x] = -2 * packed.row_terms[TERMS * i64(vector) + 1];
    }
    __syncthreads();
    uint4 *row_ring = rings, *center_ring = rings + ROW_STAGES * SLAB;

    // A thread copies one chunk of two lines, half a tile apart.
    unsigned line = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS, at = swizzled(line, chunk);
    unsigned requested = 0, stage = 0, next_centers[2];
    int next_first, next_start, padded_d = packed.padded_d;
    bool more;
    auto start_tile = [&](int first) {
        next_first = first, next_start = 0, more = first < share.centers;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int place = first + line + i * HALF;
            next_centers[i] = place < share.centers ? tasks.center(share, place) : packed.k;
        }
    };
    // When their ring holds a whole number of copies of the rows, they are loaded only once.
    bool rows_stay = ROW_STAGES * DEPTH % padded_d == 0;
    auto request_slab = [&]() {
        if (more) {
            unsigned column = next_start + chunk * 8;
#pragma unroll
            for (int i = 0; i < 2; i++)
                copy_async_16(center_ring + stage * SLAB + at + i * HALF * CHUNKS,
                              packed.center_halves + element_at(next_centers[i], column, padded_d));
            if (requested < ROW_STAGES || !rows_stay) {
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    u64 source = element_at(row_vectors[line + i * HALF], column, padded_d);
                    copy_async_16(row_ring + requested % ROW_STAGES * SLAB + at + i * HALF * CHUNKS,
                                  packed.row_halves + source);
                }
            }
            if ((next_start += DEPTH) == padded_d) {
                unsigned center = chunk ? next_centers[1] : next_centers[0];
                if (chunk < 2)
                    copy_async_16(center_terms[stage][line + chunk * HALF],
                                  packed.center_terms + element_at(center, 0, TERMS));
                start_tile(next_first + share.splits * SIDE);
            }
        }
        commit_copies();  // Empty groups keep the count that wait_for_copies relies on.
        requested++;
        stage = stage + 1 == STAGES ? 0 : stage + 1;  // It holds the slab to be multiplied next.
    };

    start_tile(share.split * SIDE);
#pragma unroll 1
    for (int ahead = 1; ahead < STAGES; ahead++) request_slab();
    for (int first = share.split * SIDE; first < share.centers; first += share.splits * SIDE) {
        float products[2][8][4] = {};
        int start = 0;
#pragma unroll 1
        do {
            wait_for_copies<STAGES - 2>();
            __syncthreads();  // This slab has landed, and every warp is done with the last one.
            request_slab();
            multiply_slab(products, row_ring + (requested - STAGES) % ROW_STAGES * SLAB,
                          center_ring + stage * SLAB);
        } while ((start += DEPTH) < padded_d);

        float scales[MY_ROWS], values[MY_ROWS][MY_COLUMNS];
#pragma unroll
        for (int i = 0; i < MY_ROWS; i++) scales[i] = row_scales[my_line(i)];
#pragma unroll
        for (int j = 0; j < MY_COLUMNS; j++) {
            float2 terms = center_terms[stage][my_place(0, j)][kind / 2];
#pragma unroll
            for (int i = 0; i < MY_ROWS; i++) {
                float product = products[i / 2][j / 2][i % 2 * 2 + j % 2];
                values[i][j] = fma(product * terms.y, scales[i], terms.x);
            }
        }
        finish(first, values);
    }
}
