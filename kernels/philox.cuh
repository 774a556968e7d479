// Philox4x32-10 (Salmon et al., SC 2011).
#ifndef GPUSEED_PHILOX_CUH
#define GPUSEED_PHILOX_CUH
#include "common.cuh"

struct Uniforms {
    double pick, test;
};

__device__ inline double uniform(unsigned high, unsigned low) {
    return double((u64(high) << 32 | low) >> 11) * (1.0 / 9007199254740992.0);
}

__device__ inline Uniforms philox(u64 key, unsigned purpose, unsigned generation, i64 address) {
    unsigned c0 = unsigned(address), c1 = unsigned(address >> 32);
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
    return {uniform(c0, c1), uniform(c2, c3)};
}

#endif
