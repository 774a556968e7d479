"""The seeders one draw at a time, for problems that each have a thread to themselves.

They pick the rows that algorithms/seeding picks, and kernels/seed_problems.cu is the same on a GPU.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..records import CHAINS, FIRST, PHASE_BITS, REJECTION, STEP_BITS, TRIALS, UNDERFLOW, HostArray
from . import simd
from .compiler import inline, kernel, outlined, summing
from .draws import philox
from .reading import Source, copy_values, read_rows
from .registers import fill_panel
from .simd import advanced, lanes, load, pointer, pointer_at, splat, store
from .tile import distance

PADDING = 32  # No vector has more lanes.
_ZERO: Any = np.int64(0)  # Numba would compile a function once more for a literal 0.


class Scratch(NamedTuple):
    """One thread's. The first six have a value for each row of a problem."""

    bounds: HostArray
    current: HostArray  # D² during a greedy phase.
    to_trial: HostArray
    to_best: HostArray
    weight_ends: HostArray  # Cumulative masses.
    potential_ends: HostArray
    panels: HostArray  # Of all rows if the seeding is greedy, or else of one vector of them.
    buffer: HostArray
    addresses: HostArray


def new_scratch(n: int, d: int, is_greedy: bool, dtype: np.dtype[Any]) -> Scratch:
    n += PADDING
    panels = np.empty((n * is_greedy + PADDING) * d + PADDING**2, dtype)
    distances, ends = np.empty((4, n), dtype), np.empty((2, n))
    buffer, addresses = np.empty(PADDING * d, dtype), np.empty(PADDING, np.int64)
    return Scratch._make([*distances, *ends, panels, buffer, addresses])


class Problem(NamedTuple):
    """Its own part of the inputs and outputs, and pointers to the scratch memory."""

    source: Source
    n: int
    k: int
    key: int
    is_weighted: bool
    weights: Any
    max_rejections: Any
    centers: Any
    indices: Any
    bounds: Any
    weight_ends: Any
    potential_ends: Any
    panels: Any
    buffer: Any
    addresses: Any


@inline
def _uniforms(p: Problem, purpose: int, generation: int, address: int) -> tuple[float, float]:
    return philox((p.key & 0xFFFFFFFF, p.key >> 32 & 0xFFFFFFFF, purpose, generation), address)


@inline
def _weight(p: Problem, row: int) -> float:
    return p.weights[row] if p.is_weighted else 1.0


@inline
def _invert(ends: Any, n: int, pick: float) -> int:
    """The first row that ends above the point, or else the last that has mass."""
    row, total = 0, ends[n - 1]
    while n > 1:
        end = ends[row + n // 2 - 1]
        row += n // 2 * ((end <= pick * total) & (end < total))
        n -= n // 2
    return row


@inline
def _by_weight(p: Problem, pick: float) -> int:
    return _invert(p.weight_ends, p.n, pick) if p.is_weighted else min(int(pick * p.n), p.n - 1)


@inline
def _read(p: Problem, first: int, count: int) -> int:
    """Leaves the addresses of dense rows, and returns a bit for each zero row."""
    for i in range(count):
        p.addresses[i] = p.source.address + (first + i) * p.source.row_stride
    return read_rows(p.source, p.addresses, count, p.buffer)


@outlined
def _place(p: Problem, row: int, center: int) -> bool:
    """Makes the row that center. Returns whether it can be one: a zero row has no direction."""
    is_zero, d = _read(p, row, 1), p.source.d
    copy_values(pointer_at(p.addresses[0], p.centers), d, advanced(p.centers, center * d))
    p.indices[center] = row
    return not is_zero


@inline
def _to_lanes(panel: Any, center: Any, d: int) -> Any:
    total = splat(0, panel)
    for column in range(d):
        difference = load(panel, column * lanes(panel)) - center[column]
        total = simd.multiply_add(difference, difference, total)
    return total


@summing
def _rebuild(p: Problem, covered: int, done: int, keeps_panels: bool) -> tuple[float, float, bool]:
    """Brings the bounds down to D². Returns their `Totals`."""
    width, d = lanes(p.bounds), p.source.d
    for first in range(0, p.n, width):
        panel, zero_rows = advanced(p.panels, first * d * keeps_panels), 0
        if not (covered and keeps_panels):
            count = min(width, p.n - first)
            zero_rows = _read(p, first, count)
            for lane in range(count, width):
                p.addresses[lane] = p.addresses[0]
            fill_panel(panel, width, width, p.addresses, d)
        lowest = load(p.bounds, first) if covered else splat(math.inf, panel)
        for j in range(covered, done):
            lowest = simd.minimum(_to_lanes(panel, advanced(p.centers, j * d), d), lowest)
        store(p.bounds, first, lowest)
        while zero_rows:
            p.bounds[first + simd.lowest_bit(zero_rows)] = 0
            zero_rows &= zero_rows - 1
    return _accumulate(p)


@inline
def _accumulate(p: Problem) -> tuple[float, float, bool]:
    potential, largest, finite = 0.0, simd.cast(0, p.bounds), True
    for row in range(p.n):
        bound, weight = p.bounds[row], _weight(p, row)
        finite &= bound < math.inf
        if weight > 0:
            potential += weight * bound
            if bound > largest:
                largest = bound
        p.potential_ends[row] = potential
    return potential, np.float64(largest), finite


@summing
def _d2(p: Problem, row: int, covered: int, done: int, enough: float) -> float:
    """The row's D², or some distance of at most `enough`."""
    _read(p, row, 1)
    x, lowest, d = pointer_at(p.addresses[0], p.centers), p.bounds[row], p.source.d
    for j in range(covered, done):
        lowest = min(lowest, distance(x, advanced(p.centers, j * d), d))
        if lowest <= enough:
            break
    return np.float64(lowest) if lowest >= simd.finfo(lowest).tiny else 0.0


# Each of these three adds centers until it needs a new pass, and returns how many there are.


@inline
def _by_rejection(p: Problem, generation: int, covered: int) -> int:
    done, position, rejected = covered, 0, 0
    while done < p.k and rejected < p.max_rejections[done]:
        pick, test = _uniforms(p, REJECTION, generation, position)
        row = _invert(p.potential_ends, p.n, pick)
        radius, position, rejected = test * p.bounds[row], position + 1, rejected + 1
        if _d2(p, row, covered, done, radius) > radius:
            _place(p, row, done)
            done, rejected = done + 1, 0
    return done


@inline
def _by_chains(p: Problem, generation: int, covered: int, length: int, largest: float) -> int:
    """Reads each chain from its end to a step that every state accepts, and runs it from there."""
    slope = 0.5 / p.potential_ends[p.n - 1]
    base = 0.5 / (p.weight_ends[p.n - 1] if p.is_weighted else p.n)
    for done in range(covered, p.k):
        steps = 0 if done == covered and generation > 1 else length  # A failed chain is endless.
        winner, state, step = -1, largest / (slope * largest + base), 0
        while step >= 0:
            if winner < 0 and not steps and step == p.max_rejections[done]:
                return done
            pick, test = _uniforms(p, CHAINS, generation, done << STEP_BITS | step)
            if pick < 0.5:
                row = _invert(p.potential_ends, p.n, 2 * pick)
            else:
                row = _by_weight(p, 2 * pick - 1)
            density, is_start = slope * p.bounds[row] + base, winner < 0 and step == steps - 1
            # Any center within this distance rejects the step, so the others need no measuring.
            enough = 0.0 if is_start else test * state * density * (1 - 1e-12)
            ratio = _d2(p, row, covered, done, enough) / density
            if ratio > test * state or is_start:
                winner, state = row, ratio
            step += 1 if winner < 0 else -1
        if state == 0:
            return done
        _place(p, winner, done)
    return p.k


@summing
def _gain(p: Problem, current: Any, center: Any, out: Any) -> float:
    """Also leaves what each row's D² would be."""
    d, gain = p.source.d, 0.0
    for first in range(0, p.n, lanes(out)):
        distances = _to_lanes(advanced(p.panels, first * d), center, d)
        store(out, first, simd.minimum(distances, load(current, first)))
    for row in range(p.n):
        if p.is_weighted:  # A row of weight 0 may be infinitely far.
            saved = p.weights[row] * (np.float64(current[row]) - out[row])
            gain += saved if saved > 0 else 0.0
        else:
            gain += np.float64(current[row]) - out[row]
    return gain


@inline
def _greedily(p: Problem, phase: int, done: int, trials: int, scratch: Scratch) -> int:
    current, to_trial = pointer(scratch.current), pointer(scratch.to_trial)
    to_best, position = pointer(scratch.to_best), phase << PHASE_BITS
    copy_values(p.bounds, p.n, current)
    potential = p.potential_ends[p.n - 1]
    while done < p.k and potential > p.potential_ends[p.n - 1] / 2:
        best, best_gain, missing = 0, -1.0, trials
        while missing:
            pick, test = _uniforms(p, TRIALS, 0, position)
            row, position = _invert(p.potential_ends, p.n, pick), position + 1
            if current[row] > test * p.bounds[row]:
                _place(p, row, done)
                gain = _gain(p, current, advanced(p.centers, done * p.source.d), to_trial)
                if gain > best_gain:
                    best, best_gain, to_best, to_trial = row, gain, to_trial, to_best
                missing -= 1
        _place(p, best, done)
        done, potential, current, to_best = done + 1, potential - best_gain, to_best, current
    return done


@outlined
def _unused_rows(p: Problem, given: int, done: int, draws: int) -> int:
    """Adds rows that are not among the centers: from some draws by weight, and then in order."""
    is_taken = p.bounds
    for row in range(p.n):
        is_taken[row] = 0
    for j in range(given, done):
        is_taken[p.indices[j]] = 1
    for turn in range(draws + p.n):
        if done == p.k:
            break
        row = turn - draws
        if row < 0:
            row = _by_weight(p, _uniforms(p, FIRST, 0, turn + 1)[0])
        if not is_taken[row] and _weight(p, row) > 0:
            is_taken[row] = 1
            done += _place(p, row, done)
    return done


@inline
def _first_center(p: Problem) -> bool:
    if _place(p, _by_weight(p, _uniforms(p, FIRST, 0, 0)[0]), 0):
        return True
    # From the origin, a zero row is at distance 0 and every other at distance 1.
    potential = _rebuild(p, _ZERO, _ZERO + 1, _ZERO > 0)[0]
    pick = _uniforms(p, FIRST, 1, 0)[0]
    return potential != 0 and _place(p, _invert(p.potential_ends, p.n, pick), 0)


@inline
def _seed(
    p: Problem, given: int, method: tuple[int, int, bool], chains: Any, greedy: Any
) -> tuple[float, float, float, float, float]:
    (purpose, option, repeat), d, total = method, p.source.d, 0.0
    for row in range(p.n if p.is_weighted else 0):
        total += p.weights[row]
        p.weight_ends[row] = total
    done, covered, generation = given or int(_first_center(p)), _ZERO, _ZERO
    potential, largest, finite = 1.0, 1.0, True
    if done and purpose == FIRST:
        done = _unused_rows(p, given, done, option)
    while done and purpose != FIRST and (done < p.k or not generation):
        potential, largest, finite = _rebuild(p, covered, done, purpose == TRIALS)
        covered, generation = done, generation + 1
        has_mass = simd.finfo(1.0).tiny * max(largest, 1.0) < potential < math.inf
        if not has_mass or largest <= UNDERFLOW * simd.finfo(p.bounds[0]).tiny:
            break
        if chains is not None:
            done = _by_chains(p, generation, done, option, largest)
        elif greedy is not None:
            done = _greedily(p, generation, done, option, greedy)
        else:
            done = _by_rejection(p, generation, done)
    distinct = done
    if not repeat and done < p.k:
        done = _unused_rows(p, given, done, _ZERO)
    while repeat and 0 < done < p.k:
        copy_values(advanced(p.centers, done % distinct * d), d, advanced(p.centers, done * d))
        done += 1
    return potential, largest, np.float64(finite), np.float64(distinct), np.float64(done)


@kernel
def seed_problems(
    source: Source,
    inputs: tuple[HostArray, HostArray, HostArray, HostArray, HostArray],
    method: tuple[int, int, bool],
    span: tuple[int, int],
    scratch: Scratch,
    chains: bool | None,
    greedy: Scratch | None,
    out: tuple[HostArray, HostArray, HostArray],
) -> None:
    """Numba compiles no method whose argument is None."""
    (starts, weights, keys, given, max_rejections), (centers, indices, records) = inputs, out
    k = indices.shape[1]
    for b in range(span[0], span[1]):
        if given[b] == k and len(given) > 1:  # A single problem's rows are still checked.
            records[b, 3] = records[b, 4] = k
            continue
        address = source.address + starts[b] * source.row_stride
        rows = Source(
            *(address, source.row_stride, source.column_stride),
            *(source.d, source.normalize, source.reader),
        )
        problem = Problem(
            *(rows, starts[b + 1] - starts[b], k, keys[b], len(weights) > 0),
            *(advanced(pointer(weights), starts[b]), advanced(pointer(max_rejections), b * k)),
            *(advanced(pointer(centers), b * k * source.d), advanced(pointer(indices), b * k)),
            *(pointer(scratch.bounds), pointer(scratch.weight_ends)),
            *(pointer(scratch.potential_ends), pointer(scratch.panels)),
            *(pointer(scratch.buffer), pointer(scratch.addresses)),
        )
        record = _seed(problem, given[b], method, chains, greedy)
        for field in range(len(record)):
            records[b, field] = record[field]
