"""The phases of local search, and when each has stopped paying for each problem."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...backends.records import HostArray


class Phase(NamedTuple):
    discount: float  # On the cost of removing a center. 0 makes no swaps.
    uses_hartigan: bool
    window: int  # The phase ends when this many iterations have together gained less than
    min_gain: float  # this many times tol.
    min_left: int = 0  # It also ends when fewer iterations are left, since it pays only later.


BOLD_SWAPS = Phase(0.6, True, 4, 16, min_left=20)
SWAPS = Phase(0.85, True, 4, 4)
HARTIGAN = Phase(0, True, 2, 2)
PLAIN = Phase(0, False, 1, 1)
FULL_SEARCH = [BOLD_SWAPS, SWAPS, HARTIGAN, PLAIN]
SHORT_SEARCH = [SWAPS._replace(min_gain=16), HARTIGAN._replace(min_gain=10), PLAIN]
_OVER = Phase(0, False, 1, 0)
HISTORY = SWAPS.window + 1


class Schedule:
    """Its public arrays have a value for each problem, and are replaced when one moves on."""

    def __init__(
        self, phases: list[Phase], tol: float, inertia: HostArray, wants_hartigan: HostArray
    ) -> None:
        self._table, self._tol = np.array([*phases, _OVER], float).T, tol
        self._wants_hartigan = wants_hartigan
        is_only_hartigan = [phase.uses_hartigan and not phase.discount for phase in phases]
        self._is_only_hartigan = np.array([*is_only_hartigan, False])
        self._first, self._turn, self._problems = phases[0], 0, np.arange(len(inertia))
        self._history = np.empty((HISTORY, len(inertia)))  # Of the last turns, in a ring.
        self._history[0], self._start = inertia, np.zeros(len(inertia), int)
        self._enter(np.zeros(len(inertia), int))

    def _enter(self, phases: HostArray) -> None:
        phases = phases + (self._is_only_hartigan[phases] & ~self._wants_hartigan)
        self._phases, self.running = phases, phases < self._table.shape[1] - 1
        self.discounts, hartigan, windows, min_gains, _ = self._table[:, phases]
        self.uses_hartigan, self._windows = (
            (hartigan > 0) & self._wants_hartigan,
            windows.astype(int),
        )
        self._factors, self.makes_swaps = 1 + min_gains * self._tol, self.discounts.any()
        self._first_judged = np.where(self.running, self._start + self._windows, 1 << 62)

    def _move_on(self, ended: HostArray, phases: HostArray | int) -> None:
        self._start = np.where(ended, self._turn - 1, self._start)
        self._enter(np.where(ended, phases, self._phases))

    def fit_into(self, iterations_left: int) -> None:
        if iterations_left < self._first.min_left and not self._phases.all():
            self._enter(np.maximum(self._phases, 1))

    def note(self, inertia: HostArray, swapped: HostArray | None) -> None:
        """A swap raises the inertia at first, so it is judged after the rows have followed."""
        self._turn += 1
        self._history[self._turn % HISTORY] = inertia
        before = self._history[(self._turn - self._windows) % HISTORY, self._problems]
        ended = (before <= inertia * self._factors) & (self._first_judged <= self._turn)
        if swapped is not None:
            ended &= ~swapped
        if np.count_nonzero(ended):
            self._move_on(ended, self._phases + 1)
        if np.count_nonzero(inertia) < len(inertia):
            self.finish(inertia == 0)

    def end_swaps(self, ended: HostArray) -> None:
        if np.count_nonzero(ended := ended & (self.discounts > 0)):
            self._move_on(ended, int(np.count_nonzero(self._table[0])))

    def finish(self, ended: HostArray) -> None:
        if np.count_nonzero(ended & self.running):
            self._move_on(ended, self._table.shape[1] - 1)
