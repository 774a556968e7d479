// Non-maximum suppression: in order, keeps each candidate that no kept one has suppressed.
//
// Bit j of row i says that candidate i, if kept, suppresses the later candidate j. One block runs,
// and thread w owns word w of the suppressed set. Candidates are decided 32 at a time, while
// the rows of the next 32 are on their way.
#include "common.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    suppress(const unsigned* bits, int count, bool* kept) {
    __shared__ unsigned kept_words[THREADS];
    int words = (count + WARP - 1) / WARP, mine = threadIdx.x;
    unsigned suppressed = 0;
    unsigned lines[WARP], next_lines[WARP];
    auto fetch = [&](int word) {
#pragma unroll
        for (int i = 0; i < WARP; i++) {
            int row = word * WARP + i;
            bool is_written = mine >= word && mine < words && row < count;
            next_lines[i] = is_written ? bits[row * words + mine] : 0;
        }
    };
    fetch(0);
    for (int word = 0; word < words; word++) {
#pragma unroll
        for (int i = 0; i < WARP; i++) lines[i] = next_lines[i];
        fetch(word + 1);
        if (mine == word) {
#pragma unroll
            for (int i = 0; i < WARP; i++)
                if (!(suppressed >> i & 1)) suppressed |= lines[i] & (~1u << i);
            kept_words[word] = ~suppressed;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < WARP; i++)
            if (kept_words[word] >> i & 1) suppressed |= lines[i];
    }
    for (int i = mine; i < count; i += THREADS) kept[i] = kept_words[i / WARP] >> i % WARP & 1;
}
