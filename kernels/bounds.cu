// Lloyd's lower bounds on the squared distance from a row to each group of centers, its own
// center aside. One thread per row. `margin` covers the rounding of distances.
#include "common.cuh"

// Loosens one group's bounds by its largest move and lists the rows that it might now win.
// Their bounds become infinite, for a tile kernel to lower.
extern "C" __global__ void open_rows(real* bounds, const real* distances, int m, double drift,
                                     double margin, int* selected) {
    int row = int(thread_number());
    bool open = false;
    if (row < m) {
        real reach = max(sqrt(bounds[row]) * real(1 - margin) - real(drift), real(0));
        open = reach * reach <= distances[row] * real(1 + 2 * margin);
        bounds[row] = open ? infinity() : reach * reach;
    }
    append_if(open, row, selected);
}

// Lists the rows that some other center might win. Such a row may leave its center, so that
// center now counts toward its group's bound. Its distance is reset, so that one order of summation
// decides between all centers. `bounds` is (groups, m).
extern "C" __global__ void contested_rows(real* bounds, int groups, real* distances,
                                          const i64* labels, const int* group_of, int m,
                                          double margin, int* selected) {
    int row = int(thread_number());
    bool contested = false;
    if (row < m) {
        for (int group = 0; group < groups; group++)
            contested |= bounds[i64(group) * m + row] <= distances[row] * real(1 + 2 * margin);
        if (contested) {
            real* own = bounds + i64(group_of[labels[row]]) * m + row;
            *own = min(*own, distances[row]);
            distances[row] = infinity();
        }
    }
    append_if(contested, row, selected);
}
