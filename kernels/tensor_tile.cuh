// Lower bounds on squared distances, or estimates of them, from the tensor cores (sm_75 and later),
// for vectors that pack.cu has prepared.
//
// A block of 4 warps owns 128 rows of a task and walks over its share of the tiles of 128 centers.
// A warp takes 32 rows, as 2 x 16 mma fragments. So a thread holds 4 rows by 32 centers, and 4
// neighbouring lanes share a row. Slabs of 32 columns flow through a ring of STAGES in shared
// memory, which keeps running from one tile into the next. Rows that fit in ROW_STAGES slabs are
// loaded only once. tiles.py picks both numbers so that a multiprocessor holds two blocks.
#include "packed.cuh"
#include "ptx.cuh"
#include "tasks.cuh"

#define PACKED_PARAMETERS                                                        \
    const unsigned short* row_halves, const float* row_terms, int by_position,   \
    const unsigned short* center_halves, const float* center_terms, int padded_d
#define PACKED Packed{row_halves, row_terms, by_position, center_halves, center_terms, padded_d}

constexpr int THREADS = 128, SIDE = 128;
constexpr int CHUNKS = 4;  // 16-byte chunks in one line of a slab.
constexpr int DEPTH = 8 * CHUNKS, SLAB = SIDE * CHUNKS;
constexpr int MY_ROWS = 4, MY_COLUMNS = 32;

struct Packed {
    const unsigned short* row_halves;
    const float* row_terms;
    int by_position;  // Whether the rows were packed for this launch alone, in its order.
    const unsigned short* center_halves;
    const float* center_terms;
    int padded_d;

    __device__ int vector(const Tasks& tasks, const Share& share, int line) const {
        return by_position ? share.position + min(line, share.rows - 1) : tasks.row(share, line);
    }
    __device__ const float* terms(const Tasks& tasks, const Share& share, int line) const {
        return row_terms + element_at(vector(tasks, share, line), 0, TERMS);
    }
};

__device__ inline int warp_row() { return threadIdx.x / WARP * 32; }
__device__ inline int my_line(int i) { return warp_row() + i * 8 + lane_number() / 4; }
__device__ inline int my_place(int first_place, int j) {
    return (first_place | lane_number() % 4 * 2) + j / 2 * 8 + j % 2;
}

// Of N values, as a tree, whose steps need not wait for one another.
template <int N>
__device__ inline float lowest_of(const float* values) {
    if constexpr (N == 1)
        return values[0];
    else
        return min(lowest_of<N / 2>(values), lowest_of<N / 2>(values + N / 2));
}

// Chunks are permuted within a line so that the 8 lines of a matrix cover all the banks. The
// pattern repeats every 8 lines, so a thread's further lines lie at constant offsets.
__device__ inline unsigned swizzled(unsigned line, unsigned chunk) {
    return line * CHUNKS + (chunk ^ (line / 2 % CHUNKS));
}

// A thread copies one chunk of these lines of a slab.
constexpr int COPIES = SLAB / THREADS;
__device__ inline int copied_line(int i) { return (threadIdx.x + i * THREADS) / CHUNKS; }

__device__ inline void copy_slab(uint4* slab, const unsigned short* halves,
                                 const unsigned (&vectors)[COPIES], unsigned start, int padded_d) {
    unsigned chunk = threadIdx.x % CHUNKS;
    auto source = reinterpret_cast<const char*>(halves + (start + chunk * 8));
    slab += swizzled(copied_line(0), chunk);
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
        const char* from = source + element_at(vectors[i], 0, 2 * padded_d);
#if __CUDA_ARCH__ >= 800
        copy_async_16(slab + i * THREADS, from);
#else
        slab[i * THREADS] = __ldg(reinterpret_cast<const uint4*>(from));
#endif
    }
}

__device__ inline void multiply_fragment(float (&c)[4], const unsigned (&a)[4], unsigned b0,
                                         unsigned b1) {
#if __CUDA_ARCH__ >= 800
    multiply_accumulate(c, a, b0, b1);
#else
    multiply_accumulate(c, a[0], a[1], b0);
    multiply_accumulate(c, a[2], a[3], b1);
#endif
}

typedef float Products[MY_ROWS / 2][MY_COLUMNS / 2][4];

__device__ inline void multiply_slab(Products& products, const uint4* row_slab,
                                     const uint4* center_slab) {
    int lane = lane_number();
#if __CUDA_ARCH__ < 800
#pragma unroll 1  // Unrolled, it spills registers there.
#else
#pragma unroll
#endif
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        const uint4* row = row_slab + swizzled(warp_row() + lane % 16, chunk + lane / 16);
        const uint4* center =
            center_slab + swizzled(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
        unsigned a[2][4];
#pragma unroll
        for (int i = 0; i < 2; i++) load_matrices(a[i], row + i * 16 * CHUNKS);
#pragma unroll
        for (int j = 0; j < MY_COLUMNS / 2; j += 2) {
            unsigned b[4];
            load_matrices(b, center + j * 8 * CHUNKS);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                multiply_fragment(products[i][j], a[i], b[0], b[1]);
                multiply_fragment(products[i][j + 1], a[i], b[2], b[3]);
            }
        }
    }
}

// Brings a share's slabs into shared memory, STAGES - 1 ahead of their use. The whole block must
// call, with (ROW_STAGES + STAGES) x 8 KB of dynamic shared memory.
struct Pipeline {
    const Packed& packed;
    const Tasks& tasks;
    const Share& share;
    const int* listed;  // The task's centers, unless they are a range.
    uint4 *row_ring, *center_ring;
    bool rows_stay;
    unsigned rows[COPIES], centers[COPIES];  // The vectors that this thread copies next,
    int first, start;                        // their tile, and their column.
    unsigned stage = 0;

    __device__ Pipeline(const Packed& packed, const Tasks& tasks, const Share& share)
        : packed(packed), tasks(tasks), share(share) {
        extern __shared__ uint4 rings[];
        listed = tasks.centers ? tasks.centers + share.first_center : nullptr;
        row_ring = rings, center_ring = rings + ROW_STAGES * SLAB;
        rows_stay = packed.padded_d <= ROW_STAGES * DEPTH;
#pragma unroll
        for (int i = 0; i < COPIES; i++) rows[i] = packed.vector(tasks, share, copied_line(i));
        start_tile(share.split * SIDE);
        if (first >= share.centers) return;  // A block must not end with copies under way.
#pragma unroll 1
        for (int column = 0; rows_stay && column < packed.padded_d; column += DEPTH)
            copy_slab(row_slab(column), packed.row_halves, rows, column, packed.padded_d);
#pragma unroll 1
        for (int ahead = 1; ahead < STAGES; ahead++) request_slab();
    }

    // Places past the task's last repeat it, so that loads need no guard.
    __device__ unsigned center_at(int place) const {
        unsigned last = share.centers - 1, at = min(unsigned(place), last);
        return listed ? listed[at] : unsigned(share.first_center) + at;
    }

    __device__ uint4* row_slab(unsigned column) const {
        return row_ring + (rows_stay ? column * (SLAB / DEPTH) : stage * SLAB);
    }

    __device__ void start_tile(int first_place) {
        first = first_place, start = 0;
#pragma unroll
        for (int i = 0; i < COPIES; i++) centers[i] = center_at(first + copied_line(i));
    }

    __device__ void request_slab() {
        if (first < share.centers) {
            int padded_d = packed.padded_d;
            copy_slab(center_ring + stage * SLAB, packed.center_halves, centers, start, padded_d);
            if (!rows_stay) copy_slab(row_slab(start), packed.row_halves, rows, start, padded_d);
            if ((start += DEPTH) == padded_d) start_tile(first + share.splits * SIDE);
        }
#if __CUDA_ARCH__ >= 800
        commit_copies();  // Empty groups keep the count that wait_for_copies relies on.
#endif
        stage = stage + 1 == STAGES ? 0 : stage + 1;  // It holds the slab to be multiplied next.
    }

    __device__ void multiply_next(Products& products, int column) {
#if __CUDA_ARCH__ >= 800
        wait_for_copies<STAGES - 2>();
#endif
        __syncthreads();  // This slab has landed, and every warp is done with the last one.
        request_slab();
        if (STAGES == 1) __syncthreads();  // While a block waits for its loads, the other works.
        multiply_slab(products, row_slab(column), center_ring + stage * SLAB);
    }
};

// For each tile, calls finish(first place, values), with this thread's MY_ROWS x MY_COLUMNS values
// of the kind BOUND or ESTIMATE, less the row's bias. Places past the task's last are near FAR.
// The whole block must call, with a share that has centers.
template <class Finish>
__device__ inline void for_each_tile(const Packed& packed, const Tasks& tasks, const Share& share,
                                     int kind, Finish finish) {
    __shared__ __align__(16) float2 center_terms[SIDE];
    tasks.count_pairs(share);
    Pipeline pipeline(packed, tasks, share);
    float row_scale = packed.terms(tasks, share, threadIdx.x)[SCALE];
    bool is_scaled = __any_sync(ALL_LANES, row_scale != 1);

    for (int first = share.split * SIDE; first < share.centers; first += share.splits * SIDE) {
        u64 center = element_at(pipeline.center_at(first + threadIdx.x), kind, TERMS);
        float2 my_terms = *reinterpret_cast<const float2*>(packed.center_terms + center);
        Products products = {};
        pipeline.multiply_next(products, 0);  // Apart from the loop, it needs no zeroed registers.
#pragma unroll 1
        for (int column = DEPTH; column < packed.padded_d; column += DEPTH)
            pipeline.multiply_next(products, column);
        float bias = first + threadIdx.x < share.centers ? my_terms.x : FAR;
        center_terms[threadIdx.x] = make_float2(bias, -2 * my_terms.y);
        __syncthreads();

        auto product = [&](int i, int j) -> float& {
            return products[i / 2][j / 2][i % 2 * 2 + j % 2];
        };
        if (is_scaled) {
#pragma unroll
            for (int i = 0; i < MY_ROWS; i++) {
                float scale = __shfl_sync(ALL_LANES, row_scale, my_line(i) % WARP);
#pragma unroll
                for (int j = 0; j < MY_COLUMNS; j++) product(i, j) *= scale;
            }
        }
        float values[MY_ROWS][MY_COLUMNS];
#pragma unroll
        for (int j = 0; j < MY_COLUMNS; j++) {
            float2 terms = center_terms[my_place(0, j)];
#pragma unroll
            for (int i = 0; i < MY_ROWS; i++) values[i][j] = fma(product(i, j), terms.y, terms.x);
        }
        finish(first, values);
    }
}
