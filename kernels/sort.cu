// A stable sort of rows by label: a counting sort for each digit, the lowest digit first.
// The rows are cut into `segments` runs of `length`, and one warp takes each run in order.
#include "common.cuh"

constexpr int WARPS = 8;  // The most in a block.
constexpr int MAX_DIGITS = 256;

struct Segment {
    i64 number, begin, end;

    __device__ Segment(int n, int length)
        : number(warp_number()), begin(number * length), end(min(begin + length, i64(n))) {}
};

__device__ inline int digit_of(int label, int shift, int bits) {
    return label >> shift & ((1 << bits) - 1);
}

// counts[digit][segment] is how many of the segment's labels have that digit.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    count_digits(const int* labels, int n, int segments, int length, int shift, int bits,
                 int* counts) {
    __shared__ int histograms[WARPS][MAX_DIGITS];
    Segment segment(n, length);
    if (segment.number >= segments) return;
    int* histogram = histograms[threadIdx.x / WARP];
    for (int digit = lane_number(); digit < 1 << bits; digit += WARP) histogram[digit] = 0;
    __syncwarp();
#pragma unroll 4
    for (i64 i = segment.begin + lane_number(); i < segment.end; i += WARP)
        atomicAdd(histogram + digit_of(labels[i], shift, bits), 1);
    __syncwarp();
    for (int digit = lane_number(); digit < 1 << bits; digit += WARP)
        counts[digit * segments + segment.number] = histogram[digit];
}

// Replaces each count by the sum of those of earlier segments. One block per digit, in which each
// thread takes a run of segments.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    scan_digit_counts(int* counts, int segments, int* totals) {
    __shared__ int warp_sums[WARPS];
    int warp = threadIdx.x / WARP, run = (segments - 1) / blockDim.x + 1;
    int begin = threadIdx.x * run, end = min(begin + run, segments);
    counts += blockIdx.x * segments;

    int own = 0;
    for (int i = begin; i < end; i++) own += counts[i];
    int before = inclusive_scan(own) - own;
    if (lane_number() == WARP - 1) warp_sums[warp] = before + own;
    __syncthreads();
    for (int other = 0; other < warp; other++) before += warp_sums[other];
    for (int i = begin; i < end; i++) {
        int count = counts[i];
        counts[i] = before;
        before += count;
    }
    if (threadIdx.x == blockDim.x - 1) totals[blockIdx.x] = before;
}

// The lanes that are `present` and have this lane's digit. The whole warp must call.
__device__ inline unsigned lanes_with_digit(int digit, int bits, bool present) {
    unsigned peers = __ballot_sync(ALL_LANES, present);
    for (int bit = 0; bit < bits; bit++) {
        bool set = digit >> bit & 1;
        unsigned votes = __ballot_sync(ALL_LANES, set);
        peers &= set ? votes : ~votes;
    }
    return peers;
}

// Moves each label and its row to their place by this digit. No `order` means 0, 1, 2 and so on.
extern "C" __global__ void __launch_bounds__(WARPS * WARP, 4)
    scatter_digits(const int* labels, int n, int segments, int length, int shift, int bits,
                   const int* counts, const int* totals, const int* order, int* new_labels,
                   int* new_order) {
    __shared__ int cursors[WARPS][MAX_DIGITS];
    Segment segment(n, length);
    if (segment.number >= segments) return;
    int* cursor = cursors[threadIdx.x / WARP];
    int lane = lane_number();

    for (int first = 0, earlier = 0; first < 1 << bits; first += WARP) {
        int digit = first + lane;
        bool exists = digit < 1 << bits;
        int total = exists ? totals[digit] : 0;
        int end = earlier + inclusive_scan(total);
        if (exists) cursor[digit] = end - total + counts[digit * segments + segment.number];
        earlier = __shfl_sync(ALL_LANES, end, WARP - 1);
    }
    __syncwarp();

    for (i64 first = segment.begin; first < segment.end; first += WARP) {
        i64 i = min(first + lane, segment.end - 1);
        bool present = i == first + lane;
        int label = labels[i], row = order ? order[i] : int(i);
        int digit = digit_of(label, shift, bits);
        unsigned peers = lanes_with_digit(digit, bits, present);
        int place = cursor[digit] + __popc(peers & ((1u << lane) - 1));
        __syncwarp();
        if (present) {
            new_labels[place] = label;
            new_order[place] = row;
            if (peers >> lane == 1) cursor[digit] = place + 1;  // The last of its peers.
        }
        __syncwarp();
    }
}

// Where each of the labels 0 to k starts among the sorted ones. One thread per label.
extern "C" __global__ void label_starts(const int* labels, int n, int k, int* starts) {
    if (thread_number() > k) return;
    int label = int(thread_number()), low = 0, high = n;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (labels[middle] < label)
            low = middle + 1;
        else
            high = middle;
    }
    starts[label] = low;
}
