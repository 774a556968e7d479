"""How every seeding starts and ends: the first center, and running out of distinct rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backends.records import (
    CHAINS,
    FIRST,
    REJECTION,
    TRIALS,
    Array,
    HostArray,
    Mixture,
    RngKey,
    Seeding,
)
from ...data.rows import Rows
from ...progress import Progress
from ..distances import check_scale, spread_of
from . import sequential
from .bounds import usable_rows
from .chains import extend_by_chains
from .greedy import extend_greedily
from .proposal import Exhausted, Proposal, empty_candidates
from .rejection import extend_by_rejection


class Seeds(NamedTuple):
    centers: Array
    indices: Array  # Within each problem.
    distinct: (
        HostArray  # Each problem's centers before its distinct rows ran out: k if they did not.
    )


class Method(NamedTuple):
    extend: Callable[[Proposal], None]
    purpose: int | None  # These two are those of `Seeding`, if it has a sequential form.
    option: int | None = None


def afkmc2(chain_length: int | None) -> Method:
    def extend(proposal: Proposal) -> None:
        proposal.rebuild()
        extend_by_chains(proposal, chain_length)

    return Method(extend, CHAINS, chain_length)


def kmc2(chain_length: int) -> Method:
    def extend(proposal: Proposal) -> None:
        extend_by_chains(proposal, chain_length)
        # With no pass to judge the scale of X by, the centers have to do.
        rows, centers = proposal.rows, proposal.centers
        spread = rows.check(spread_of(centers, rows.backend))
        if len(centers) > 1:
            check_scale(rows, spread, centers)

    return Method(extend, None)


def kmeanspp(trials: int | None) -> Method:
    def extend(proposal: Proposal) -> None:
        if trials == 1:
            proposal.rebuild()
            extend_by_rejection(proposal)
        else:
            proposal.rows.keep_close()  # Each phase reads rows from all over X.
            proposal.rebuild()
            extend_greedily(proposal, trials)

    return Method(extend, REJECTION if trials == 1 else TRIALS, trials)


def _max_random_draws(k: int) -> int:
    """About 8·k, in whole rounds of k + 8."""
    return -(-(8 * k - 1) // (k + 8)) * (k + 8)


def _random_rows(proposal: Proposal) -> None:
    """Distinct indices by weight. If k is near n, the last few are taken in row order."""
    backend, k = proposal.backend, len(proposal.centers)
    count, position = min(k + 8, proposal.capacity), 1
    while proposal.missing and position <= _max_random_draws(k):
        drawn = proposal.draw(FIRST, np.arange(position, position + count))
        taken = backend.download(proposal.indices[: proposal.done])
        indices, places = np.unique(backend.download(drawn.indices), return_index=True)
        places = np.sort(places[~np.isin(indices, taken)])
        if proposal.rows.normalize:
            places = places[backend.download(drawn.rows)[places].any(axis=1)]
        proposal.append(drawn.indices, drawn.rows, places[: proposal.missing])
        position += count
    if proposal.missing:
        _fill(proposal, 0)
    if proposal.missing:
        raise Exhausted


RANDOM_ROWS = Method(_random_rows, FIRST)


def seed(
    rows: Rows,
    k: int,
    method: Method,
    keys: HostArray,
    progress: Progress,
    initial: Array | None = None,
    repeat: bool = False,
) -> Seeds:
    """k centers for each problem, from its key. The indices leave out the initial centers.

    Once the distinct rows run out, it takes unused rows, or with `repeat` its centers again.
    """
    backend, count = rows.backend, rows.count
    centers, given = backend.zeros((count * k, rows.d)), 0
    if initial is not None:
        given = len(initial) // count
        is_given = np.arange(count * k) % k < given
        backend.put(centers, backend.upload(np.flatnonzero(is_given)), backend.upload(initial))
    seeds = complete(rows, centers, np.full(count, given), method, keys, progress, repeat)
    if not given:
        return seeds
    picked = backend.upload(np.flatnonzero(~is_given))
    return seeds._replace(indices=backend.take(seeds.indices, picked))


def complete(
    rows: Rows,
    centers: Array,
    given: HostArray,
    method: Method,
    keys: HostArray,
    progress: Progress,
    repeat: bool,
) -> Seeds:
    """Fills in `centers`, of which each problem has its first `given`."""
    backend, k, (_, purpose, option) = rows.backend, len(centers) // rows.count, method
    indices = backend.zeros(len(centers), np.int64)
    is_short = sequential.suits(rows, k, purpose, option)
    short, distinct = np.count_nonzero(is_short), np.full(rows.count, k)
    if purpose is not None and short:
        option = _max_random_draws(k) if purpose == FIRST else option or 0
        seeding = Seeding(purpose, option, repeat, keys, np.where(is_short, given, k))
        distinct, done = sequential.seed_sequentially(rows, seeding, centers, indices)
        if done.min() < k:
            b = int(np.argmax(done < k))
            with rows.alone(b):
                raise _too_few_directions(k, done[b], given[b])

    def seed_one(span: slice) -> None:
        b, own = span.start, slice(span.start * k, span.stop * k)
        own_progress = progress if rows.count == 1 else Progress()
        with rows.alone(b) as one:
            proposal = Proposal(one, centers[own], indices[own], int(keys[b]), own_progress)
            distinct[b] = _in_rounds(proposal, int(given[b]), method, repeat)

    if short < rows.count:
        wanted = np.flatnonzero(~is_short & ((given < k) | (rows.count == 1)))
        backend.side_by_side(seed_one, [slice(b, b + 1) for b in wanted.tolist()])
    progress.reach(k)
    return Seeds(centers, indices, distinct)


def _in_rounds(proposal: Proposal, given: int, method: Method, repeat: bool) -> int:
    """Returns the number of distinct centers."""
    distinct = len(proposal.centers)
    if given:
        proposal.advance(given)
    else:
        _draw_first(proposal)
    try:
        method.extend(proposal)
    except Exhausted:
        distinct = proposal.done
        if repeat:
            places = np.arange(proposal.missing) % distinct
            proposal.append(proposal.indices[:distinct], proposal.centers[:distinct], places)
        else:
            _fill(proposal, given)
    if proposal.missing:
        raise _too_few_directions(len(proposal.centers), proposal.done, given)
    return distinct


def _too_few_directions(k: int, done: int, given: int) -> ValueError:
    if not done:
        return ValueError("metric='cosine' needs a row that is not zero and has positive weight")
    return ValueError(
        f"k={k} is more than X can supply: metric='cosine' leaves {done - given} rows "
        "that are not zero and have positive weight"
    )


def _draw_first(proposal: Proposal) -> None:
    rows, backend, address = proposal.rows, proposal.backend, np.zeros(1, np.int64)
    first = empty_candidates(rows, 1)._replace(
        indices=proposal.indices[:1], rows=proposal.centers[:1]
    )
    proposal.draw(FIRST, address, first)
    if rows.normalize and not backend.download(first.rows).any():
        # From the origin, a zero row is at distance 0 and every other at distance 1.
        potential = proposal.bounds.update(first.rows, afresh=True).potential
        if potential == 0:
            raise _too_few_directions(len(proposal.centers), 0, 0)
        rng, mixture = RngKey(proposal.key, FIRST, 1), Mixture(1, potential, 0)
        points = backend.random_points(rng, address, mixture, first.tests)
        proposal.bounds.draw(points, first.indices, first.rows, first.bounds)
    proposal.advance(1)


def _fill(proposal: Proposal, given: int) -> None:
    """Adds the first rows that are not among the centers, as far as there are any."""
    backend = proposal.backend
    taken = backend.download(proposal.indices[given : proposal.done])
    spare: HostArray = np.setdiff1d(usable_rows(proposal.rows, len(proposal.centers)), taken)
    spare = spare[: proposal.missing]
    if len(spare):
        proposal.append(backend.upload(spare), proposal.rows.take(spare), np.arange(len(spare)))
