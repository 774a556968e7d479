// A stable sort of items by label: a counting sort for each digit, the lowest digit first.
//
// Before a pass, the items lie in *buckets*, one for each value of the digits already sorted. They
// are cut into *segments* at every bucket's start and at equal steps, and one warp takes each
// segment in order. So the first segment of a bucket knows where that bucket's parts will start,
// and the buckets after the last pass are the labels. Each pass also counts the next one's digits.
//
// An item is a row. With `previous`, item 2i is row i joining its cluster and item 2i + 1 is row i
// leaving its previous one, and the first pass drops the items of rows that stayed. Positions are
// unsigned, since there can be 2^31 items.
#include "common.cuh"

constexpr int WARPS = 8;  // The most in a block.
constexpr int MAX_DIGITS = 1024;
constexpr int DROPPED = -1;

// No `labels` means all 0.
__device__ inline int label_of(unsigned item, const int* labels, const int* previous) {
    if (!previous) return labels[item];
    int joined = labels ? labels[item / 2] : 0, left = previous[item / 2];
    return joined == left ? DROPPED : item % 2 ? left : joined;
}

struct Segment {
    int bucket;
    unsigned begin, end;
    bool is_first;  // Of its bucket.
};

// A pass sorts by the `bits` bits from `shift` on, and cuts the items in at most `steps` steps.
struct Pass {
    unsigned items, length;
    int steps, shift, bits;

    __device__ Pass(unsigned items, int steps, int shift, int bits)
        : items(items), steps(steps), shift(shift), bits(bits) {
        // A segment has a count for each digit, so a very short one would not pay.
        length = max(1u << bits, (items / (steps * WARP) + 1) * WARP);
    }

    __device__ int buckets() const { return 1 << shift; }
    __device__ int digit_of(int label) const { return label >> shift & ((1 << bits) - 1); }
    __device__ int segments() const { return segment_at(items, buckets()); }
    __device__ i64 count_at(int digit, int segment) const {
        return i64(digit) * (steps + buckets()) + segment;
    }

    // One spare segment for each bucket makes room for its ragged end.
    __device__ int segment_at(unsigned position, int bucket) const {
        return position / length + bucket;
    }

    // The first pass has one bucket, and no `starts`.
    __device__ Segment segment(int number, const unsigned* starts) const {
        int bucket = 0;
        for (int half = buckets() / 2; half > 0; half /= 2)
            if (segment_at(starts[bucket + half], bucket + half) <= number) bucket += half;
        unsigned begin = starts ? starts[bucket] : 0, end = starts ? starts[bucket + 1] : items;
        unsigned step = (number - bucket) * length;
        return {bucket, max(begin, step), min(end, step + length), step <= begin};
    }
};

// How many of each segment's labels have each digit, for the first pass.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    count_digits(unsigned items, int steps, int bits, int digits, const int* labels,
                 const int* previous, unsigned* counts) {
    __shared__ unsigned histograms[WARPS][MAX_DIGITS];
    Pass pass(items, steps, 0, bits);
    int number = int(warp_number());
    if (number >= pass.segments()) return;
    Segment segment = pass.segment(number, nullptr);
    unsigned* histogram = histograms[threadIdx.x / WARP];
    for (int digit = lane_number(); digit < digits; digit += WARP) histogram[digit] = 0;
    __syncwarp();
#pragma unroll 4
    for (unsigned item = segment.begin + lane_number(); item < segment.end; item += WARP) {
        int label = label_of(item, labels, previous);
        if (label != DROPPED) atomicAdd(histogram + pass.digit_of(label), 1u);
    }
    __syncwarp();
    for (int digit = lane_number(); digit < digits; digit += WARP)
        counts[pass.count_at(digit, number)] = histogram[digit];
}

// Replaces each count by the sum of those of earlier segments, and clears the next pass's counts.
// One block per digit, in which each thread takes a run of segments.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    scan_digit_counts(unsigned items, int steps, int shift, int bits, const unsigned* starts,
                      unsigned* counts, unsigned* totals, unsigned* next_counts, i64 next_size) {
    __shared__ unsigned warp_sums[WARPS];
    for (i64 i = thread_number(); i < next_size; i += gridDim.x * blockDim.x) next_counts[i] = 0;
    Pass pass(starts ? starts[1 << shift] : items, steps, shift, bits);
    int warp = threadIdx.x / WARP, run = (pass.segments() - 1) / blockDim.x + 1;
    int begin = threadIdx.x * run, end = min(begin + run, pass.segments());
    counts += pass.count_at(blockIdx.x, 0);

    unsigned own = 0;
    for (int i = begin; i < end; i++) own += counts[i];
    unsigned before = inclusive_scan(own) - own;
    if (lane_number() == WARP - 1) warp_sums[warp] = before + own;
    __syncthreads();
    for (int other = 0; other < warp; other++) before += warp_sums[other];
    for (int i = begin; i < end; i++) {
        unsigned count = counts[i];
        counts[i] = before;
        before += count;
    }
    if (threadIdx.x == blockDim.x - 1) totals[blockIdx.x] = before;
}

// The lanes among `present` that have this lane's digit. The whole warp must call.
__device__ inline unsigned lanes_with_digit(int digit, int bits, unsigned present) {
    for (int bit = 0; bit < bits; bit++) {
        bool set = digit >> bit & 1;
        unsigned votes = __ballot_sync(ALL_LANES, set);
        present &= set ? votes : ~votes;
    }
    return present;
}

// Moves each item to its place by this digit. The first pass has no `order`, and the last no
// `next_counts`.
extern "C" __global__ void __launch_bounds__(WARPS * WARP, 4)
    scatter_digits(unsigned items, int steps, int shift, int bits, const unsigned* starts,
                   const unsigned* counts, const unsigned* totals, unsigned* next_counts,
                   int digits, const int* labels, const int* previous, const unsigned* order,
                   unsigned* new_order, int new_buckets, unsigned* new_starts) {
    __shared__ unsigned cursors[WARPS][MAX_DIGITS];
    Pass pass(starts ? starts[1 << shift] : items, steps, shift, bits);
    int number = int(warp_number()), lane = lane_number();
    if (number >= pass.segments()) return;
    Segment segment = pass.segment(number, starts);
    unsigned* cursor = cursors[threadIdx.x / WARP];

    unsigned kept = 0;
    for (int first = 0; first < digits; first += WARP) {
        int digit = first + lane;
        unsigned total = digit < digits ? totals[digit] : 0, end = kept + inclusive_scan(total);
        kept = __shfl_sync(ALL_LANES, end, WARP - 1);
        if (digit >= digits) continue;
        cursor[digit] = end - total + counts[pass.count_at(digit, number)];
        int part = digit << shift | segment.bucket;
        if (segment.is_first && part < new_buckets) new_starts[part] = cursor[digit];
    }
    if (thread_number() == 0) new_starts[new_buckets] = kept;
    __syncwarp();

    Pass next(kept, steps, shift + bits, bits);
    for (unsigned first = segment.begin; first < segment.end; first += WARP) {
        unsigned i = min(first + lane, segment.end - 1), item = order ? order[i] : i;
        int label = label_of(item, labels, previous), digit = pass.digit_of(label);
        bool present = i == first + lane && label != DROPPED;
        unsigned peers = __ballot_sync(ALL_LANES, present);
        if (!peers) continue;
        peers = lanes_with_digit(digit, bits, peers);
        unsigned place = present ? cursor[digit] + __popc(peers & ((1u << lane) - 1)) : 0;
        __syncwarp();
        if (present) {
            new_order[place] = item;
            if (peers >> lane == 1) cursor[digit] = place + 1;  // The last of its peers.
            if (next_counts) {
                int next_segment = next.segment_at(place, label & (next.buckets() - 1));
                atomicAdd(next_counts + next.count_at(next.digit_of(label), next_segment), 1u);
            }
        }
        __syncwarp();
    }
}
