"""The phases of local search, and when each has stopped paying."""

from __future__ import annotations

from typing import NamedTuple


class Phase(NamedTuple):
    discount: float | None  # On the cost of removing a center. None makes no swaps.
    uses_hartigan: bool
    window: int  # The phase ends when this many iterations have together gained less than
    min_gain: float  # this many times tol.
    min_left: int = 0  # It also ends when fewer iterations are left, since it pays only later.


BOLD_SWAPS = Phase(0.6, True, 4, 16, min_left=20)
SWAPS = Phase(0.85, True, 4, 4)
HARTIGAN = Phase(None, True, 2, 2)
PLAIN = Phase(None, False, 1, 1)


class Schedule:
    def __init__(self, phases: list[Phase], tol: float, inertia: float) -> None:
        self._phases, self._tol, self._history = list(phases), tol, [inertia]

    @property
    def is_over(self) -> bool:
        return not self._phases

    def phase(self, iterations_left: int) -> Phase:
        if iterations_left < self._phases[0].min_left:
            del self._phases[0]
        return self._phases[0]

    def note(self, inertia: float, after_swaps: bool) -> None:
        """A swap raises the inertia at first, so it is judged after the rows have followed."""
        phase, history = self._phases[0], self._history
        history.append(inertia)
        if not inertia:
            self._phases.clear()
        if not inertia or after_swaps or len(history) <= phase.window:
            return
        if not history[-1 - phase.window] > inertia * (1 + phase.min_gain * self._tol):
            del self._phases[0], history[:-2]
