// A row's two nearest centers, and how the first one or both become its result.
#include "tasks.cuh"

#define RESULT_PARAMETERS \
    int count, real zero_row_distance, const real* start, real* distances, int* labels
#define RESULTS Results{count, zero_row_distance, start, distances, labels}
#define SHORTLIST_PARAMETERS int exact, u64* shortlists, int width
#define SHORTLISTS Shortlists{reinterpret_cast<Candidate*>(shortlists), width, size}

// The N lowest finite values so far, lowest first. A tie goes to the lower place.
template <class T, int N>
struct Lowest {
    T values[N];
    int places[N];

    __device__ Lowest() {
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = T(infinity()), places[i] = -1;
    }

    // Returns the value that is left out.
    __device__ T insert(T value, int place) {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (value < values[i] || (value == values[i] && place < places[i])) {
                T displaced = values[i];
                int displaced_place = places[i];
                values[i] = value, places[i] = place;
                value = displaced, place = displaced_place;
            }
        return value;
    }
};

typedef Lowest<real, 2> Nearest;

struct Results {
    int count;
    real zero_row_distance;
    const real* start;
    real* distances;
    int* labels;

    __device__ void write(const Tasks& tasks, const Share& share, int row, bool is_zero,
                          Nearest nearest) const {
        if (is_zero) {
            nearest = Nearest();
            nearest.values[0] = nearest.values[1] = zero_row_distance;
        }
        // The first centers stand in for any that are missing.
        if (nearest.places[0] < 0) nearest.places[0] = 0;
        if (nearest.places[1] < 0) nearest.places[1] = nearest.places[0] == 0;
        if (start && !(nearest.values[0] < start[row])) {
            distances[row] = start[row];
            if (labels) labels[row] = -1;
            return;
        }
#pragma unroll
        for (int rank = 0; rank < 2; rank++) {
            if (rank == count) break;
            distances[i64(row) * count + rank] = nearest.values[rank];
            if (labels) labels[i64(row) * count + rank] = tasks.center(share, nearest.places[rank]);
        }
    }
};

// Where the direct tile leaves a row's nearest, if blocks split the centers.
__device__ inline i64 direct_slot(const Share& share, int split, int line, int side) {
    return (i64(share.row_tile) * share.splits + split) * side + line;
}

struct alignas(8) Candidate {
    float value;
    int place;
};

// The tensor tile leaves `width` entries for each split and position. The first holds a threshold
// and a count, and that many follow: all the split's centers whose value is at most the threshold.
struct Shortlists {
    Candidate* entries;
    int width, positions;

    __device__ Candidate* of(const Share& share, int split, int line) const {
        return entries + (i64(split) * positions + share.position + line) * width;
    }
};
