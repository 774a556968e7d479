"""The results file, which has one line for each case, and the targets that a result misses."""

from __future__ import annotations

import json
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import CASES, Case
from benchmarks.timing import duration, figure

PATH = Path(__file__).with_name("results.jsonl")
OURS, BASE = "gpuseed", "base"
NOISE_MEGABYTES = 2  # Resident memory moves by this much from run to run.


class Timing(NamedTuple):
    seconds: float
    mark: str = ""  # As in `timing.Result`.
    inertia: float | None = None  # For each row.
    megabytes: float | None = None

    def __str__(self) -> str:
        return self.mark + duration(self.seconds)


class Record(NamedTuple):
    timings: dict[str, Timing]
    machine: str
    date: str
    commit: str

    @property
    def ours(self) -> Timing:
        return self.timings[OURS]

    @property
    def fastest(self) -> str | None:
        """The fastest peer's name."""
        rivals = [name for name in self.timings if name not in (OURS, BASE)]
        return min(rivals, key=lambda name: self.timings[name].seconds, default=None)

    def speedup(self, name: str) -> float:
        return self.timings[name].seconds / self.ours.seconds

    def excess(self, name: str) -> float | None:
        """Our inertia above a peer's, in percent."""
        ours, theirs = self.ours.inertia, self.timings[name].inertia
        return 100 * (ours / theirs - 1) if ours and theirs else None

    def memory_ratio(self, name: str) -> float:
        return self.ours.megabytes / max(self.timings[name].megabytes, NOISE_MEGABYTES)

    def __str__(self) -> str:
        parts = []
        for name in [name for name in self.timings if name in (OURS, BASE, self.fastest)]:
            megabytes, excess = self.timings[name].megabytes, self.excess(name)
            parts.append(f"{name} {self.timings[name]}")
            parts[-1] += "" if megabytes is None else f", {figure(megabytes)} MB"
            if name != OURS:
                parts[-1] += f", our speed {figure(self.speedup(name))}x"
                parts[-1] += "" if excess is None else f", our inertia {excess:+.2f}%"
        return "; ".join(parts)


def load(path: Path = PATH) -> dict[str, Record]:
    records = {}
    for line in map(json.loads, path.read_text("utf-8").splitlines() if path.exists() else ()):
        timings = {name: Timing(**fields) for name, fields in line.pop("timings").items()}
        records[line["case"]] = Record(timings, line["machine"], line["date"], line["commit"])
    return records


def save(name: str, record: Record, path: Path) -> None:
    """Replaces one line. The project's own file also loses the cases that the table has lost."""
    records, lines = load(path) | {name: record}, []
    for case in [case.name for case in CASES if case.name in records] if path == PATH else records:
        timings = {
            library: {
                key: value for key, value in timing._asdict().items() if value not in ("", None)
            }
            for library, timing in records[case].timings.items()
        }
        fields = {"case": case, **records[case]._asdict(), "timings": timings}
        lines.append(json.dumps(fields, ensure_ascii=False) + "\n")
    draft = path.with_name(path.name + ".draft")
    draft.write_text("".join(lines), "utf-8")
    draft.replace(path)


def misses(case: Case, record: Record) -> list[tuple[float, str]]:
    """The factor by which each missed target is missed, and that target."""
    return [(value / limit, what) for what, value, limit in _targets(case, record) if value > limit]


def _targets(case: Case, record: Record) -> Iterator[tuple[str, float, float]]:
    ours, timings, fastest = record.ours, record.timings, record.fastest
    for name, goal in case.speedup.items():
        if name in timings:
            yield f"{figure(goal)}x {name}", ours.seconds, timings[name].seconds / goal
            if (excess := record.excess(name)) is not None:
                what = f"inertia {case.max_excess:+}% against {name}"
                yield what, 100 + excess, 100 + case.max_excess
    if fastest and not case.speedup:
        if (theirs := timings[fastest].seconds) > 0.05:
            yield f"2x {fastest}", ours.seconds, theirs / 2
        else:
            yield f"within 1 ms of {fastest}", ours.seconds, theirs + 0.001
    if case.max_seconds < inf:
        yield duration(case.max_seconds), ours.seconds, case.max_seconds
    if case.base:
        limit = case.max_slowdown * timings[BASE].seconds + case.slack
        yield f"at most {case.max_slowdown}x the base's time", ours.seconds, limit
    if case.max_megabytes < inf:
        yield f"{case.max_megabytes} MB", ours.megabytes, case.max_megabytes
    if case.max_memory_ratio < inf and (other := BASE if case.base else fastest):
        what = f"at most {case.max_memory_ratio}x the memory of {other}"
        yield what, record.memory_ratio(other), case.max_memory_ratio
