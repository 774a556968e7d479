"""A whole fit: seeds, iterations, and each problem's best of several runs."""

from __future__ import annotations

import numpy as np

from ...backends.records import Array, spans
from ...data.problems import select
from ...data.rows import Rows
from ...progress import Progress
from ..distances import LABELS, assign
from ..seeding import seed as seeders
from ..seeding.bounds import BOUNDS
from ..seeding.greedy import scores_all_rows
from .lloyd import lloyd, mean_variance
from .local import local_search
from .means import Fit, Options

ALGORITHMS = "auto", "local", "lloyd", "elkan"
_SEEDERS = {
    "k-means++": seeders.kmeanspp(None),
    "exact": seeders.kmeanspp(1),
    "afkmc2": seeders.afkmc2(None),
    "random": seeders.RANDOM_ROWS,
}
INIT_METHODS = "auto", *_SEEDERS
# Past this k·(d + 16), swaps gain what greedy seeding does in less time.
MAX_GREEDY_WORK = 10_000


def best_fit(
    rows: Rows, k: int, starts: list[str | Array], is_local: bool, options: Options
) -> Fit:
    """Each start is a name in INIT_METHODS or centers. Leaves the best run's labels, if wanted."""
    if isinstance(starts[0], str) and starts[0] == "auto":
        starts = [_automatic_init(rows, k, is_local)] * len(starts)
    size = max(1, rows.backend.tuning.max_group_rows * rows.count // rows.summary.n)
    if size >= rows.count or options.callback:  # That sees all problems at once.
        return _best_run(rows, k, starts, is_local, options)
    return _fit_in_groups(rows, k, starts, is_local, options, spans(rows.count, size))


def _automatic_init(rows: Rows, k: int, is_local: bool) -> str:
    if not is_local and rows.count == 1:
        return "k-means++"
    is_small = not is_local or k * (rows.stored_width + 16) <= MAX_GREEDY_WORK
    return "k-means++" if is_small and np.all(scores_all_rows(rows, k)) else "exact"


def _best_run(
    rows: Rows, k: int, starts: list[str | Array], is_local: bool, options: Options
) -> Fit:
    progress, tolerance, best = options.progress, None, None
    progress.start("Seeding", k, "center")
    rows.keep_close()
    for run, start in enumerate(starts):
        keys, distinct = options.keys + np.uint64(run), k
        if isinstance(start, str):
            if run:
                progress.start("Seeding", k, "center")
            start, _, counts = seeders.seed(rows, k, _SEEDERS[start], keys, progress, repeat=True)
            distinct = counts.max()
            rows.forget(BOUNDS)
        mine = options._replace(keys=keys, wants_labels=options.wants_labels or len(starts) > 1)
        progress.start("Clustering", options.max_iter, "iteration")
        if is_local and 1 < distinct == k:
            fit = local_search(rows, start, mine)
        else:  # One center, or one for each distinct row, leaves nothing to search for.
            if tolerance is None:
                tolerance = options.tol * (mean_variance(rows) if options.tol else np.zeros(1))
            fit = lloyd(rows, start, mine, tolerance)
        best = fit if best is None else _lower(rows, fit, best)
    assert best is not None
    if best.centers is not fit.centers and options.wants_labels:
        assign(rows, best.centers)
    return best


def _lower(rows: Rows, fit: Fit, best: Fit) -> Fit:
    assert fit.inertia is not None
    assert best.inertia is not None
    wins = fit.inertia < best.inertia
    return Fit(
        select(rows.backend, wins, fit.centers, best.centers),
        np.where(wins, fit.inertia, best.inertia),
        np.where(wins, fit.iterations, best.iterations),
        np.where(wins, fit.distinct, best.distinct),
    )


def _fit_in_groups(
    rows: Rows,
    k: int,
    starts: list[str | Array],
    is_local: bool,
    options: Options,
    groups: list[slice],
) -> Fit:
    """A few problems at a time stay in the cache, and need little memory."""
    backend, progress, count = rows.backend, options.progress, rows.count
    assert rows.problems is not None
    offsets, centers = rows.problems.offsets, backend.empty((count * k, rows.d))
    inertia, iterations, distinct = np.empty(count), np.zeros(count, int), np.empty(count, int)
    labels = backend.empty(rows.summary.n * options.wants_labels, np.int64)
    progress.start("Clustering", count, "problem")

    def fit_group(span: slice) -> None:
        part, clusters = rows.part(span), slice(span.start * k, span.stop * k)
        own = [start if isinstance(start, str) else start[clusters] for start in starts]
        quiet = options._replace(keys=options.keys[span], progress=Progress())
        try:
            fit = _best_run(part, k, own, is_local, quiet)
        except KeyboardInterrupt:
            progress.cancelled = True
            raise
        backend.copy(fit.centers, centers[clusters])
        iterations[span], distinct[span] = fit.iterations, fit.distinct
        if options.wants_labels:
            inertia[span] = fit.inertia
            own_labels = labels[offsets[span.start] : offsets[span.stop]]
            backend.copy(part.executor.output(LABELS), own_labels)
        progress.reach(int(np.count_nonzero(iterations)))

    backend.side_by_side(fit_group, groups)
    rows.each(lambda _: ((labels,), None), writes=LABELS.state)
    return Fit(centers, inertia if options.wants_labels else None, iterations, distinct)
