// Philox4x32-10 draws, one thread per address. Each gives a point of a cumulative distribution
// and a uniform number for the acceptance test.
#include "common.cuh"

__device__ inline double uniform(unsigned high, unsigned low) {
    return double((u64(high) << 32 | low) >> 11) * (1.0 / 9007199254740992.0);
}

// With probability `share` a point lies in [0, potential). Otherwise it lies in [0, weight),
// which its sign bit marks.
extern "C" __global__ void random_points(u64 key, unsigned purpose, unsigned generation,
                                         const i64* addresses, i64 count, double share,
                                         double potential, double weight, double* points,
                                         double* tests) {
    i64 i = thread_number();
    if (i >= count) return;
    unsigned c0 = unsigned(addresses[i]), c1 = unsigned(addresses[i] >> 32);
    unsigned c2 = generation, c3 = purpose;
    unsigned k0 = unsigned(key), k1 = unsigned(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; round++) {
        u64 first = u64(0xD2511F53u) * c0, second = u64(0xCD9E8D57u) * c2;
        c0 = unsigned(second >> 32) ^ c1 ^ k0;
        c1 = unsigned(second);
        c2 = unsigned(first >> 32) ^ c3 ^ k1;
        c3 = unsigned(first);
        k0 += 0x9E3779B9u;
        k1 += 0xBB67AE85u;
    }
    double pick = uniform(c0, c1);
    points[i] = pick < share ? pick / share * potential : -((pick - share) / (1 - share) * weight);
    tests[i] = uniform(c2, c3);
}
