"""How every seeding starts and ends: the first center, and running out of distinct rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backends.records import Array, HostArray, Mixture, RngKey
from ...data.rows import Rows
from ...progress import Progress
from ..distances import check_scale, spread_of
from .bounds import usable_rows
from .chains import extend_by_chains
from .greedy import extend_greedily
from .proposal import FIRST, Exhausted, Proposal, empty_candidates
from .rejection import extend_by_rejection


class Seeds(NamedTuple):
    centers: Array
    indices: Array  # Of the centers after the initial ones.
    distinct: int  # Centers before the distinct rows ran out: k if they did not.


Method = Callable[[Proposal], None]


def afkmc2(chain_length: int | None) -> Method:
    def extend(proposal: Proposal) -> None:
        proposal.rebuild()
        extend_by_chains(proposal, chain_length)

    return extend


def kmc2(chain_length: int) -> Method:
    def extend(proposal: Proposal) -> None:
        extend_by_chains(proposal, chain_length)
        # With no pass to judge the scale of X by, the centers have to do.
        rows, centers = proposal.rows, proposal.centers
        spread = rows.check(spread_of(centers, rows.backend))
        if len(centers) > 1:
            check_scale(rows, spread, centers)

    return extend


def kmeanspp(trials: int | None) -> Method:
    def extend(proposal: Proposal) -> None:
        if trials == 1:
            proposal.rebuild()
            extend_by_rejection(proposal)
        else:
            proposal.rows.keep_close()  # Each phase reads rows from all over X.
            proposal.rebuild()
            extend_greedily(proposal, trials)

    return extend


def random_rows(proposal: Proposal) -> None:
    """Distinct indices by weight. If k is near n, the last few are taken in row order."""
    backend, k = proposal.backend, len(proposal.centers)
    count, position = min(k + 8, proposal.capacity), 1
    while proposal.missing and position < 8 * k:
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


def seed(
    rows: Rows,
    k: int,
    method: Method,
    key: int,
    progress: Progress,
    initial: Array | None = None,
    repeat: bool = False,
) -> Seeds:
    """Once the distinct rows run out, it takes unused rows, or with `repeat` its centers again."""
    proposal = Proposal(rows, k, key, progress)
    given = 0 if initial is None else len(initial)
    if given:
        rows.backend.copy(rows.backend.upload(initial), proposal.centers[:given])
        proposal.advance(given)
    else:
        _draw_first(proposal)
    distinct = k
    try:
        method(proposal)
    except Exhausted:
        distinct = proposal.done
        if repeat:
            places = np.arange(proposal.missing) % distinct
            proposal.append(proposal.indices[:distinct], proposal.centers[:distinct], places)
        else:
            _fill(proposal, given)
    if proposal.missing:
        raise ValueError(
            f"k={k} is more than X can supply: metric='cosine' leaves {proposal.done - given} rows "
            "that are not zero and have positive weight"
        )
    return Seeds(proposal.centers, proposal.indices[given:], distinct)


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
            raise ValueError("metric='cosine' needs a row that is not zero and has positive weight")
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
