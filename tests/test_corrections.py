"""Corrections that follow the changed winners equal those made afresh, from fewer pairs."""

from types import SimpleNamespace
from unittest import mock

import numpy as np

from gpuseed.algorithms.seeding.corrections import Corrections
from tests.devices import to_host
from tests.test_tile_operations import Path, integers, matrix_of


def test_winners_change_as_candidates_come_and_chains_go(on):
    path, rng = Path(on, "direct"), np.random.default_rng(0)
    backend, X, committed = path.backend, integers(0, 600, 20), rng.integers(10, 50, 600)
    backend.tuning = backend.tuning._replace(round_work=1)
    owners, winners, pairs = rng.integers(0, 100, 600), rng.integers(0, 600, 99), []
    with backend.active(), mock.patch.object(backend, "nearest", wraps=backend.nearest) as nearest:
        proposal = SimpleNamespace(backend=backend, pair_work=1)
        corrections = Corrections(proposal, path.put(X), path.put(committed))
        steps = [(500, 99, 0), (500, 99, 5), (520, 99, 0), (520, 99, 0), (600, 80, 5), (600, 80, 5)]
        for used, count, changes in steps:
            winners, limits = winners[:count].copy(), (owners * (owners <= count))[:used]
            winners[rng.permutation(count)[:changes]] = rng.integers(0, 600, changes)
            nearest.reset_mock()
            got = corrections.distances(
                limits, path.put(limits, np.int32), winners, path.put(X[winners])
            )
            visible = np.arange(count) < limits[:, None]
            want = np.where(visible, matrix_of(X[:used], X[winners]), np.inf).min(axis=1)
            kept = owners[:used] <= count
            np.testing.assert_array_equal(
                to_host(got)[kept], np.minimum(want, committed[:used])[kept]
            )
            calls = (call.args for call in nearest.call_args_list)
            pairs.append(sum(len(rows.values) * len(centers) for rows, centers, *_ in calls))
    assert pairs[0] == 500 * 99 > sum(pairs[1:])
