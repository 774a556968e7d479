"""Random draws, chains and greedy picks, compiled."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..records import AT_ZERO, NOT_FINITE, UNMOVED, HostArray
from .compiler import inline, kernel
from .reading import copy_values
from .simd import address_of, advanced, pointer, prefetch

BLOCK = 32  # A mass table stores the cumulative mass after each block of this many rows.
SIDE_BY_SIDE = 16


@inline
def _uniform(high: Any, low: Any) -> float:
    return ((high << 21) | (low >> 11)) * 2.0**-53


@inline
def philox(rng: tuple[int, int, int, int], address: int) -> tuple[float, float]:
    """Philox4x32-10 (Salmon et al., SC 2011). `rng` is the key's halves, purpose and generation."""
    (k0, k1, c3, c2), low = rng, 0xFFFFFFFF
    c0, c1 = address & low, address >> 32
    for _ in range(10):
        first, second = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1 = (second >> 32 ^ c1 ^ k0) & low, second & low
        c2, c3 = (first >> 32 ^ c3 ^ k1) & low, first & low
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return _uniform(c0, c1), _uniform(c2, c3)


@kernel
def random_points(
    rng: tuple[int, int, int, int],
    addresses: HostArray,
    mixture: tuple[float, float, float],
    points: HostArray,
    tests: HostArray,
) -> None:
    share, potential, weight = mixture
    for i in range(len(addresses)):
        pick, tests[i] = philox(rng, addresses[i])
        by_weight = -((pick - share) / (1 - share) * weight)
        points[i] = pick / share * potential if pick < share else by_weight


@inline
def _mass(weights: HostArray, bounds: HostArray, row: int) -> float:
    weight = pointer(weights)[row] if len(weights) else 1.0
    return weight * pointer(bounds)[row] if len(bounds) and weight > 0 else weight


@kernel
def sum_blocks(
    weights: HostArray, bounds: HostArray, first: int, stop: int, sums: HostArray
) -> tuple[float, bool]:
    """Returns the largest bound among rows of positive weight, and whether all are finite."""
    largest, finite = 0.0, True
    for start in range(first, stop, BLOCK):
        total = top = 0.0
        for row in range(start, min(start + BLOCK, stop)):
            total += _mass(weights, bounds, row)
            bound = pointer(bounds)[row] if len(bounds) else 0.0
            finite &= bound < math.inf
            if bound > top and (not len(weights) or pointer(weights)[row] > 0):
                top = bound
        sums[start // BLOCK], largest = total, max(largest, top)
    return largest, finite


@inline
def _is_by_weight(points: HostArray, i: int) -> bool:
    return math.copysign(1.0, pointer(points)[i]) < 0


@kernel
def locate(
    points: HostArray,
    n: int,
    weights: HostArray,
    weight_ends: HostArray,
    bounds: HostArray,
    potential_ends: HostArray,
    indices: HostArray,
    found_bounds: HostArray,
) -> None:
    """A few points search side by side, so that their waits for memory overlap."""
    tables, blocks = (pointer(potential_ends), pointer(weight_ends)), pointer(indices)
    count = max(len(potential_ends), len(weight_ends))
    for first in range(0, len(points), SIDE_BY_SIDE):
        stop, size = min(first + SIDE_BY_SIDE, len(points)), count
        for i in range(first, stop):
            blocks[i] = 0
        # Each finds the first block that ends above it, or else the last that has mass.
        while size > 1:
            for i in range(first, stop):
                ends = tables[1] if _is_by_weight(points, i) & (len(weight_ends) > 0) else tables[0]
                end = ends[blocks[i] + (size >> 1) - 1]
                blocks[i] += (size >> 1) * (
                    (end <= abs(pointer(points)[i])) & (end < ends[count - 1])
                )
            size -= size >> 1
        for i in range(first, stop):
            for offset in range(0, BLOCK, 8):
                if len(weights):
                    prefetch(address_of(advanced(pointer(weights), blocks[i] * BLOCK + offset)))
                prefetch(address_of(advanced(pointer(bounds), blocks[i] * BLOCK + offset)))
        for i in range(first, stop):
            by_weight, point, block = _is_by_weight(points, i), abs(pointer(points)[i]), blocks[i]
            found = min(int(point), n - 1)
            if len(weight_ends if by_weight else potential_ends):
                end, found = tables[int(by_weight)][block - 1] if block else 0.0, block * BLOCK
                for row in range(block * BLOCK, min((block + 1) * BLOCK, n)):
                    mass = pointer(weights)[row] if by_weight else _mass(weights, bounds, row)
                    if mass > 0:
                        end, found = end + mass, row
                        if end > point:
                            break
            indices[i], found_bounds[i] = found, bounds[found] if len(bounds) else math.inf


@kernel
def run_chains(
    candidates: tuple[HostArray, HostArray, HostArray, HostArray],
    distances: HostArray,
    order: HostArray,
    offsets: HostArray,
    full_length: int,
    density: tuple[float, float, float],
    placeholder: HostArray,
    out: tuple[HostArray, HostArray, HostArray],
) -> None:
    (rows_indices, rows, bounds, tests), (slope, base, ceiling) = candidates, density
    (centers, indices, winners), d = out, rows.shape[1]
    for chain in range(len(winners)):
        begin, end = offsets[chain], offsets[chain + 1]
        state, winner, finite = ceiling, UNMOVED, True
        for step in range(end - 1, begin - 1, -1):
            y = order[step]
            ratio = distances[y] / (slope * bounds[y] + base if slope > 0 else base)
            finite &= distances[y] < np.inf
            if ratio > tests[y] * state or (step == end - 1 and end - begin == full_length):
                state, winner = ratio, y
        winner = NOT_FINITE if not finite else AT_ZERO if winner >= 0 and state == 0 else winner
        winners[chain], row = winner, pointer(placeholder)
        if winner >= 0:
            indices[chain], row = rows_indices[winner], advanced(pointer(rows), winner * d)
        copy_values(row, d, advanced(pointer(centers), chain * d))


@kernel
def pick_greedily(
    members: HostArray,
    radii: HostArray,
    pairs: tuple[HostArray, HostArray, HostArray],
    weights: HostArray,
    distances: HostArray,
    params: tuple[int, bool, int, float, float],
    picks: HostArray,
) -> tuple[int, int, float]:
    (starts, rows, measured), (trials, own_term, most, potential, stop_at) = pairs, params
    count = used = 0
    while count < most and potential > stop_at:
        candidate, missing, best, best_score, best_gain = used, trials, 0, -1.0, 0.0
        while missing and candidate < len(members):
            member = members[candidate]
            if distances[member] >= radii[candidate]:
                gain = own = 0.0
                for pair in range(starts[candidate], starts[candidate + 1]):
                    row = pointer(rows)[pair]
                    saved = max(np.float64(pointer(distances)[row]) - pointer(measured)[pair], 0.0)
                    saved *= pointer(weights)[row] if len(weights) else 1.0
                    if row == member:
                        own = saved
                    else:
                        gain += saved
                score, missing = gain + own * own_term, missing - 1
                if score > best_score:
                    best, best_score, best_gain = candidate, score, gain + own
            candidate += 1
        if missing:
            break
        for pair in range(starts[best], starts[best + 1]):
            distances[rows[pair]] = min(distances[rows[pair]], measured[pair])
        picks[count] = members[best]
        count, used, potential = count + 1, candidate, potential - best_gain
    return count, used, potential
