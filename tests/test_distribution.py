"""The exact seeders against enumerated k-means++ probabilities, and greedy against classical."""

import functools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import gpuseed
from gpuseed.algorithms.seeding.chains import Block
from gpuseed.algorithms.seeding.proposal import Proposal
from tests import references
from tests.devices import CPU, to_host

pytestmark = pytest.mark.usefixtures("in_rounds")

X = np.array([[0], [1], [5], [7], [12]], np.float32)
WEIGHTS = np.array([2.0, 1.0, 1.0, 3.0, 1.0])
K = 3
SEEDERS = {
    "afkmc2": gpuseed.afkmc2,
    "rejection": functools.partial(gpuseed.kmeanspp, n_local_trials=1),
}


def tally(seeder, on, runs):
    data = on.put(X)
    found = (
        seeder(data, K, sample_weight=WEIGHTS, random_state=seed, return_indices=True)[1]
        for seed in range(runs)
    )
    return Counter(tuple(to_host(indices).tolist()) for indices in found)


def p_value(counts):
    """Sequences expected under five times are pooled. Impossible ones are left out."""
    table = references.kmeanspp_probabilities(X, K, WEIGHTS)
    observed = np.array([counts[sequence] for sequence in table])
    expected = np.array(list(table.values())) * observed.sum()
    cells = np.unique(np.where(expected < 5, -1, np.arange(len(table))), return_inverse=True)[1]
    return chisquare(np.bincount(cells, observed), np.bincount(cells, expected)).pvalue


@pytest.mark.parametrize("impatient", [False, True])
@pytest.mark.parametrize("name", SEEDERS)
def test_exact_seeders_draw_kmeanspp(on, monkeypatch, tune, name, impatient):
    rebuilds, rebuild = [], Proposal.rebuild
    monkeypatch.setattr(Proposal, "rebuild", lambda self: (rebuilds.append(1), rebuild(self)))
    if impatient:
        tune(max_rejections=1)
    runs = 1500 if on is CPU else 400
    counts = tally(SEEDERS[name], on, runs)
    assert all(len(set(sequence)) == K for sequence in counts)
    assert p_value(counts) > 1e-3
    assert (len(rebuilds) > 1.2 * runs) == impatient


def test_chains_without_the_correction_fail_that_test(on, monkeypatch):
    run = Block.run
    monkeypatch.setattr(Block, "run", lambda self, length, corrected: run(self, length, False))
    counts = tally(gpuseed.afkmc2, on, 400)
    assert any(len(set(sequence)) < K for sequence in counts)
    assert p_value(counts) < 1e-6


@pytest.mark.parametrize("n", [1000, 6000], ids=["whole data", "sampled"])
def test_greedy_costs_less_than_classical(on, n):
    data = np.random.default_rng(0).standard_normal((n, 4)).astype(np.float32)

    def cost(trials, seed):
        centers = gpuseed.kmeanspp(on.put(data), 25, n_local_trials=trials, random_state=seed)
        return references.distances(data, to_host(centers)).min(axis=1).sum()

    assert max(cost(None, seed) for seed in range(3)) < min(cost(1, seed) for seed in range(3))
