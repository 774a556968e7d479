"""A whole fit: seeds, iterations, and the best of several runs."""

from __future__ import annotations

from ...backends.records import Array
from ...data.rows import Rows
from ..distances import assign
from ..seeding import seed as seeders
from ..seeding.bounds import BOUNDS
from .lloyd import lloyd, mean_variance
from .local import local_search
from .means import Fit, Options

ALGORITHMS = "auto", "local", "lloyd", "elkan"
_SEEDERS = {
    "k-means++": seeders.kmeanspp(None),
    "exact": seeders.kmeanspp(1),
    "afkmc2": seeders.afkmc2(None),
    "random": seeders.random_rows,
}
INIT_METHODS = "auto", *_SEEDERS
# Past this k·(d + 16), swaps gain what greedy seeding does in less time.
MAX_GREEDY_WORK = 10_000


def best_fit(
    rows: Rows, k: int, starts: list[str | Array], is_local: bool, options: Options
) -> Fit:
    """Each start is a name in INIT_METHODS or centers. Leaves the best run's labels, if wanted."""
    fits: list[Fit] = []
    progress, tolerance = options.progress, None
    progress.start("Seeding", k, "center")
    rows.keep_close()
    for run, start in enumerate(starts):
        key, distinct = (options.key + run) % (1 << 64), k
        if isinstance(start, str):
            if start == "auto":
                is_large = is_local and k * (rows.stored_width + 16) > MAX_GREEDY_WORK
                start = "exact" if is_large else "k-means++"
            if run:
                progress.start("Seeding", k, "center")
            start, _, distinct = seeders.seed(rows, k, _SEEDERS[start], key, progress, repeat=True)
            rows.forget(BOUNDS)
        mine = options._replace(key=key, wants_labels=options.wants_labels or len(starts) > 1)
        progress.start("Clustering", options.max_iter, "iteration")
        if is_local and 1 < distinct == k:
            fit = local_search(rows, start, mine)
        else:  # One center, or one for each distinct row, leaves nothing to search for.
            if tolerance is None:
                tolerance = options.tol and options.tol * mean_variance(rows)
            fit = lloyd(rows, start, mine, tolerance)
        fits = [min([*fits, fit], key=lambda each: each.inertia or 0)]
    if fits[0] is not fit and options.wants_labels:
        assign(rows, fits[0].centers)
    return fits[0]
