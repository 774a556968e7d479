// Philox4x32-10 draws, one thread per address. Each gives a point of a cumulative distribution
// and a uniform number for the acceptance test.
#include "philox.cuh"

// With probability `share` a point lies in [0, potential). Otherwise it lies in [0, weight),
// which its sign bit marks.
extern "C" __global__ void random_points(u64 key, unsigned purpose, unsigned generation,
                                         const i64* addresses, i64 count, double share,
                                         double potential, double weight, double* points,
                                         double* tests) {
    i64 i = thread_number();
    if (i >= count) return;
    auto [pick, test] = philox(key, purpose, generation, addresses[i]);
    points[i] = pick < share ? pick / share * potential : -((pick - share) / (1 - share) * weight);
    tests[i] = test;
}
