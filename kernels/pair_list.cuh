// The pairs that a tile finds, in no fixed order. Those past `capacity` are only counted.
#include "tasks.cuh"

#define PAIR_LIST_PARAMETERS int capacity, u64* found, int* pair_rows, int* pair_centers
#define PAIR_LIST PairList{capacity, found, pair_rows, pair_centers}

struct PairList {
    int capacity;
    u64* found;
    int* rows;
    int* centers;

    // Adds pair_of(bit), a row and a center, for each bit of `hits`. The whole warp must call.
    template <class PairOf>
    __device__ void append(u64 hits, PairOf pair_of) const {
        if (!__any_sync(ALL_LANES, hits != 0)) return;
        u64 at = reserve(__popcll(hits), found);
        for (; hits && at < u64(capacity); hits &= hits - 1, at++) {
            int2 pair = pair_of(__ffsll(hits) - 1);
            rows[at] = pair.x;
            centers[at] = pair.y;
        }
    }
};
