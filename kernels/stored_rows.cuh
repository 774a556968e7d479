// Reads a row of X as the user stores it: any ELEMENT type, any strides.
//
// A group of `lanes` lanes shares a row and takes its 16-byte chunks in turn. Where the layout
// allows (ALIGNED) a chunk is one load; otherwise the same lane reads the same elements one by
// one, so sums round alike in every layout.
#ifndef GPUSEED_STORED_ROWS_CUH
#define GPUSEED_STORED_ROWS_CUH
#include "common.cuh"
#include "ptx.cuh"

struct float16 {
    unsigned short bits;
    __device__ operator float() const { return half_to_float(bits); }
};

struct bfloat16 {
    unsigned short bits;
    __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

typedef float float32;
typedef double float64;
typedef signed char int8;
typedef unsigned char uint8;
typedef short int16;
typedef unsigned short uint16;
typedef int int32;
typedef unsigned uint32;
typedef i64 int64;
typedef u64 uint64;
typedef ELEMENT element;

constexpr int CHUNK = 16 / sizeof(element);
[[maybe_unused]] constexpr int LOADS_IN_FLIGHT = 4;

// Never fused into a later subtraction: a unit row must be at distance 0 from its own copy.
__device__ inline float rounded_product(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double rounded_product(double a, double b) { return __dmul_rn(a, b); }

template <bool ALIGNED, class T>
__device__ inline Vector<T, CHUNK> load_chunk(const T* row, i64 stride, int column, int d) {
    if (ALIGNED) return *reinterpret_cast<const Vector<T, CHUNK>*>(row + column);
    Vector<T, CHUNK> chunk = {};
#pragma unroll
    for (int i = 0; i < CHUNK; i++)
        if (column + i < d) chunk.at[i] = row[(column + i) * stride];
    return chunk;
}

template <bool ALIGNED>
struct StoredRow {
    const element* start;
    i64 stride;
    int d, lanes;

    // Calls visit(first column, CHUNK values) for this lane's chunks. Values past d are 0.
    template <class Visit>
    __device__ void for_each_chunk(Visit visit) const {
        constexpr int BATCH = ALIGNED ? LOADS_IN_FLIGHT : 1;
        int step = lanes * CHUNK;
        for (int first = (threadIdx.x & (lanes - 1)) * CHUNK; first < d; first += BATCH * step) {
            Vector<element, CHUNK> raw[BATCH];
#pragma unroll
            for (int b = 0; b < BATCH; b++)
                if (first + b * step < d)
                    raw[b] = load_chunk<ALIGNED>(start, stride, first + b * step, d);
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                if (first + b * step >= d) break;
                Vector<real, CHUNK> values;
#pragma unroll
                for (int i = 0; i < CHUNK; i++) values.at[i] = real(raw[b].at[i]);
                visit(first + b * step, values);
            }
        }
    }

    // The factor that gives the row length 1: 0 for a zero row, NaN if its length is out of range.
    __device__ real unit_scale() const {
        real squares = 0, largest = 0;
        for_each_chunk([&](int, const Vector<real, CHUNK>& values) {
#pragma unroll
            for (int i = 0; i < CHUNK; i++) {
                squares = fma(values.at[i], values.at[i], squares);
                largest = max(largest, fabs(values.at[i]));
            }
        });
        squares = group_sum(squares, lanes);
        largest = group_max(largest, lanes);
        if (largest == 0 && squares == 0) return 0;
        bool in_range = squares > SMALLEST_NORMAL * real(1e8) && squares < infinity();
        return in_range ? 1 / sqrt(squares) : real(__uint_as_float(0x7fc00000u));
    }
};

#endif
