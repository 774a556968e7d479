"""Writes the results into the README and docs/benchmarks.md, between their markers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.cases import CASES, Case
from benchmarks.results import BASE, OURS, Record, Timing
from benchmarks.timing import duration, figure, table_line

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "README.md", ROOT / "docs/benchmarks.md"
BLOCK = re.compile(r"(<!-- generated: (\S+) -->).*?(<!-- end -->)", re.DOTALL)
TITLES = {
    "afkmc2": "`afkmc2`",
    "kmeanspp": "Exact `kmeanspp`",
    "greedy": "Greedy `kmeanspp`",
    "kmc2": "`kmc2`",
    "assign": "`assign`",
    "top": "`assign(top=5)`",
    "distances": "`squared_distances`",
    "lloyd": "Lloyd",
    "fit": "`kmeans`",
    "partial_fit": "`partial_fit`",
    "import": "`import gpuseed`",
}
Rows = list[tuple[Case, Record]]


def call(case: Case) -> str:
    options = ", ".join(f"{a}={b!r}" for a, b in {**case.options, **case.ours}.items())
    return TITLES[case.task] + (f", `{options}`" if options else "")


def shape(case: Case) -> str:
    problems = f"{case.problems:,} x " if case.problems > 1 else ""
    interface = "" if case.interface == "NumPy" else f", {case.interface}"
    return f"{case.data}, {problems}{case.n:,} rows, k = {case.k:,}{interface}"


def speed(case: Case, record: Record, inertias: Iterable[str] = ("fit", "partial_fit")) -> str:
    if not (name := record.fastest):
        return ""
    text, excess = (
        f"{record.timings[name].mark}{figure(record.speedup(name))}x",
        record.excess(name),
    )
    if excess is not None and case.task in inertias:
        text += f" ({excess:+.2f}%)".replace("-", "−")
    return text


def over_base(case: Case, record: Record) -> str:
    text = f"{figure(1 / record.speedup(BASE))}x"
    return text if record.ours.megabytes is None else f"{text}, {record.memory_ratio(BASE):.1f}x"


def _table(heads: Iterable[str], lines: Iterable[Iterable[Any]]) -> str:
    heads, body = list(heads), [table_line(*line) for line in lines]
    top = [table_line(*heads), "|" + "---|" * len(heads)]
    return "\n".join(top + body) if body else "Not measured yet."


def matrix(
    rows: Rows,
    label: Callable[[Case], str] = shape,
    cell: Callable[[Case, Record], str] = speed,
) -> str:
    """A column for each task."""
    cells = {(label(case), case.task): cell(case, record) for case, record in rows}
    tasks = [task for task in TITLES if any(case.task == task for case, _ in rows)]
    labels = dict.fromkeys(label for label, _ in cells)
    lines = ([label, *(cells.get((label, task), "") for task in tasks)] for label in labels)
    return _table(["", *map(TITLES.get, tasks)], lines)


def listing(rows: Rows, with_shape: bool = True) -> str:
    """A line for each case, beside its fastest peer. Columns with nothing in them are left out."""
    lines = []
    for case, record in rows:
        peer, megabytes = record.fastest, record.ours.megabytes
        memory = "" if megabytes is None else f"{figure(megabytes)} MB"
        if memory and peer:
            memory += f" against {figure(record.timings[peer].megabytes)}"
        lines.append(
            {
                "Call": call(case),
                "Input": shape(case) if with_shape else "",
                "Time": "" if case.group == "memory" else record.ours,  # Other tables have it.
                "Peer": peer or "",
                "Its time": record.timings[peer] if peer else "",
                "Speed (inertia)": speed(case, record, TITLES),
                "Memory": memory,
            }
        )
    heads = [head for head in lines[0] if any(line[head] for line in lines)] if lines else []
    return _table(heads, ([line[head] for head in heads] for line in lines))


def _growth_label(case: Case) -> str:
    fields = {"n": "n", "k": "k", "data": "d", "problems": "B"}
    return next(f"10x {b}" for a, b in fields.items() if getattr(case, a) != getattr(case.base, a))


def _input_label(case: Case) -> str:
    return f"{case.ours.get('metric', case.interface)}, {case.n:,} rows"


def peer_is_faster(rows: Rows) -> str:
    compared = [(c, r) for c, r in rows if r.fastest and not r.fastest.startswith("BLAS")]
    gaps = [(r.ours.seconds - r.timings[r.fastest].seconds, c, r) for c, r in compared]
    lost = sorted((each for each in gaps if each[0] > 0.001), key=lambda each: -each[0])
    text = f"A peer is over 1 ms faster in {len(lost)} of the {len(compared)} cases measured."
    worst: dict[str, tuple[str, ...]] = {}
    for gap, case, record in lost:
        apart = case.interface in ("command line", "Dask", "sparse")
        line = call(case), shape(case), record.fastest, duration(gap)
        worst.setdefault(case.interface if apart else case.task, line)
    table = _table(["Call", "Input", "Peer", "Faster by"], worst.values())
    return f"{text} These are the largest gaps, one of each kind.\n\n{table}" if lost else text


def machines(rows: Rows) -> str:
    runs = [(record.machine, record.date, record.commit) for _, record in rows]
    lines = ([*run, runs.count(run)] for run in dict.fromkeys(runs))
    return _table(["Machine", "Date", "Commit", "Cases"], lines)


def _measured(records: dict[str, Record]) -> Rows:
    return [(case, records[case.name]) for case in CASES if case.name in records]


def rewritten(text: str, records: dict[str, Record]) -> str:
    rows = _measured(records)

    def of(*groups: str) -> Rows:
        return [(c, r) for c, r in rows if c.group in groups and c.device == "cpu"]

    blocks: dict[str, Callable[[], str]] = {
        "headline": lambda: listing(of("headline"), with_shape=False),
        "slower": partial(peer_is_faster, [(c, r) for c, r in rows if c.device == "cpu"]),
        "machines": partial(machines, rows),
        **{group: partial(matrix, of(group)) for group in ("functions", "interfaces", "hard")},
        "batched": partial(matrix, of("batched")),
        "inputs": partial(matrix, of("inputs"), _input_label, over_base),
        "growth": partial(matrix, of("growth"), _growth_label, over_base),
        "gpu": partial(listing, [(c, r) for c, r in rows if c.device == "cuda"]),
    }

    def block(match: re.Match[str]) -> str:
        body = blocks[match[2]]() if match[2] in blocks else listing(of(match[2]))
        return f"{match[1]}\n{body}\n{match[3]}"

    return BLOCK.sub(block, text)


def write(records: dict[str, Record]) -> None:
    for page in PAGES:
        page.write_text(rewritten(page.read_text("utf-8"), records), "utf-8")
    sift = [(c, r) for c, r in _measured(records) if (c.data, c.device) == ("sift", "cpu")]
    _draw([(c, r) for c, r in sift if c.group in ("headline", "clustering", "seeding")])


def _draw(rows: Rows) -> None:
    import matplotlib.pyplot as plt

    def plot(axes: Any, lines: dict[str, set[tuple[float, float, str]]]) -> None:
        greens, others = ["#58b368", "#0b7a3e"], ["#9b59b6", "#8a8a8a", "#c9772b", "#3b6fb6"]
        for label, points in sorted(lines.items(), key=lambda line: (OURS not in line[0], line[0])):
            (x, y, marks), ours = zip(*sorted(points), strict=True), OURS in label
            color = (greens if ours else others).pop()
            axes.plot(x, y, color=color, label=label, linewidth=2.6 if ours else 1.3)
            axes.scatter(x, y, 22, ["w" if m else color for m in marks], edgecolors=color, zorder=3)
        axes.set_xscale("log")
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)

    def each(*tasks: str) -> Iterable[tuple[Case, str, Timing]]:
        return ((c, *timing) for c, r in rows if c.task in tasks for timing in r.timings.items())

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    picture, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    lines: dict[str, set[tuple[float, float, str]]] = {}
    for case, name, timing in each("fit"):
        bare = name.startswith("Super") or (name == OURS and "compute_labels" in case.ours)
        if case.k == 4096:
            label = name.split(",")[0] + ", no labels" * bare
            lines.setdefault(label, set()).add((timing.seconds, timing.inertia, ""))
    plot(axes, lines)
    axes.xaxis.set_major_formatter(lambda seconds, _: duration(seconds))
    axes.set(title="Clustering 1M x 128 SIFT, k = 4,096, on the CPU", ylabel="Inertia per row")
    picture.savefig(ROOT / "docs/inertia-time.svg", metadata={"Date": None})

    picture, panels = plt.subplots(1, 2, figsize=(9, 3.3), sharey=True, layout="constrained")
    titles = {"k-means++ and AFK-MC²": ("afkmc2", "kmeanspp"), "Greedy k-means++": ("greedy",)}
    for axes, (title, tasks) in zip(panels, titles.items(), strict=True):
        lines = {}
        for case, name, timing in each(*tasks):
            label = f"{OURS} {TITLES[case.task]}".replace("`", "") if name == OURS else name
            lines.setdefault(label, set()).add((case.k, timing.seconds, timing.mark))
        plot(axes, lines)
        ks = sorted({case.k for case, _, _ in each(*tasks)})
        axes.set(
            title=title, xlabel="k", yscale="log", xticks=ks, xticklabels=map("{:,}".format, ks)
        )
        axes.yaxis.set_major_formatter(lambda seconds, _: duration(seconds))
        axes.minorticks_off()
    picture.suptitle(
        "Seeding 1M x 128 SIFT on the CPU. Hollow points are not measured.", fontsize=9
    )
    picture.savefig(ROOT / "docs/seeding-time.svg", metadata={"Date": None})
