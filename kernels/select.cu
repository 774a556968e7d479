// The `count` lowest entries of each line of tile_store.cu's matrix, in order. One block per line.
//
// Entries compare by distance and then by place. A radix selection finds the last one to keep, a
// byte at a time; the threads copy those up to it to the outputs, and sort them there.
#include "tasks.cuh"

constexpr int DIGITS = 256;

// Distances are not negative, so they order as their bits do.
__device__ inline u64 bits_of(float value) { return __float_as_uint(value); }
__device__ inline u64 bits_of(double value) { return __double_as_longlong(value); }
__device__ inline real nan_as_infinity(real value) { return min(value, infinity()); }

// The leading bytes of an entry's distance and place.
struct Prefix {
    u64 distance = 0, distance_mask = 0;
    unsigned place = 0, place_mask = 0;

    __device__ bool matches(u64 bits, unsigned at) const {
        return (bits & distance_mask) == distance && (at & place_mask) == place;
    }
    __device__ bool reaches(u64 bits, unsigned at) const {
        bits &= distance_mask;
        return bits < distance || (bits == distance && (at & place_mask) <= place);
    }
};

// The shortest prefix that reaches exactly `wanted` entries. The whole block must call.
__device__ inline Prefix find_prefix(const real* line, int length, int wanted) {
    __shared__ int histogram[DIGITS];
    __shared__ int chosen_digit, still_wanted, matching;
    Prefix prefix;
    // The place takes the lowest 32 bits of the key.
    for (int shift = 8 * sizeof(real) + 24, left = length; left > wanted; shift -= 8) {
        for (int digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) histogram[digit] = 0;
        __syncthreads();
        for (int place = threadIdx.x; place < length; place += blockDim.x) {
            u64 bits = bits_of(nan_as_infinity(line[place]));
            int digit = (shift >= 32 ? bits >> (shift - 32) : u64(place >> shift)) % DIGITS;
            if (prefix.matches(bits, place)) atomicAdd(histogram + digit, 1);
        }
        __syncthreads();
        if (threadIdx.x < WARP) {
            constexpr int RUN = DIGITS / WARP;
            int digit = threadIdx.x * RUN, own = 0;
            for (int i = 0; i < RUN; i++) own += histogram[digit + i];
            int rest = wanted - (inclusive_scan(own) - own);
            if (rest > 0 && rest <= own) {
                while (rest > histogram[digit]) rest -= histogram[digit++];
                chosen_digit = digit, still_wanted = rest, matching = histogram[digit];
            }
        }
        __syncthreads();
        wanted = still_wanted, left = matching;
        if (shift >= 32) {
            prefix.distance |= u64(chosen_digit) << (shift - 32);
            prefix.distance_mask |= u64(DIGITS - 1) << (shift - 32);
        } else {
            prefix.place |= unsigned(chosen_digit) << shift;
            prefix.place_mask |= unsigned(DIGITS - 1) << shift;
        }
    }
    return prefix;
}

// A bitonic sort in which every exchange is ascending, so any count will do.
__device__ inline void sort_entries(real* distances, int* places, int count) {
    for (int run = 2; run / 2 < count; run *= 2)
        for (int gap = run / 2; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x;; pair += blockDim.x) {
                int low = 2 * pair - (pair & (gap - 1));
                int high = low ^ (2 * gap == run ? run - 1 : gap);
                if (low >= count) break;
                if (high >= count) continue;
                real a = distances[low], b = distances[high];
                int a_place = places[low], b_place = places[high];
                if (a < b || (a == b && a_place < b_place)) continue;
                distances[low] = b, places[low] = b_place;
                distances[high] = a, places[high] = a_place;
            }
            __syncthreads();
        }
}

// The tasks come with row tiles of one row, and no splits.
extern "C" __global__ void select_nearest(TASK_PARAMETERS, const real* matrix, int count,
                                          real* distances, int* labels) {
    Tasks tasks = TASKS;
    Share share = tasks.share(blockIdx.x);
    if (share.rows <= 0) return;
    const real* line = matrix + i64(share.position) * max_centers;
    distances += i64(tasks.row(share, 0)) * count;
    labels += i64(tasks.row(share, 0)) * count;

    __shared__ int copied;
    if (threadIdx.x == 0) copied = 0;
    __syncthreads();
    Prefix prefix = find_prefix(line, share.centers, count);
    for (int place = threadIdx.x; place < share.centers; place += blockDim.x) {
        real distance = nan_as_infinity(line[place]);
        if (!prefix.reaches(bits_of(distance), place)) continue;
        int at = atomicAdd(&copied, 1);
        distances[at] = distance, labels[at] = place;
    }
    __syncthreads();
    sort_entries(distances, labels, count);
    for (int at = threadIdx.x; at < count; at += blockDim.x)
        labels[at] = tasks.center(share, labels[at]);
}
