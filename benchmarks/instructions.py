"""Counts what the tensor tile executes for one tile at d = 128, in its machine code.

    python -m benchmarks.instructions

It needs NVRTC 13 and nvdisasm, and no GPU. A count is that of the shortest way round the loop over
tiles that does all of a tile's loads and products. A thread has 128 pairs of the tile, in 16 runs.
"""

from __future__ import annotations

import re
from collections import deque
from typing import NamedTuple

from benchmarks.timing import row, table
from gpuseed.backends.cuda import kernels, tiles
from tests import nvrtc

# By architecture, the KB of shared memory on a multiprocessor, and the KB of it that CUDA reserves
# for each block.
SHARED_KB = {75: (64, 0), 80: (164, 1), 89: (100, 1), 90: (228, 1), 120: (100, 1)}
REGISTERS = 1 << 16
_LINE = re.compile(r"^(\.L_x_\d+):|^\s+/\*\w+\*/\s+(@\S+ )?(\w+)(.*);", re.M)


class Instruction(NamedTuple):
    name: str
    successors: list[int]


class TileCounts(NamedTuple):
    """Of one thread."""

    products: int
    totals: list[int]  # All instructions, by how many runs have a value under the row's threshold.
    ending: int  # With none, those from the last product to the next tile's first barrier.
    resident_blocks: int


def parse(listing: str) -> list[Instruction]:
    labels: dict[str, int] = {}
    lines: list[tuple[str, str, str]] = []
    for label, predicate, name, operands in _LINE.findall(listing):
        if label:
            labels[label] = len(lines)
        else:
            lines.append((predicate, name, operands))
    program = []
    for number, (predicate, name, operands) in enumerate(lines):
        is_certain = not predicate and "," not in operands
        successors = [] if name in ("BRA", "EXIT", "RET") and is_certain else [number + 1]
        if name == "BRA" and not operands.startswith(".DIV"):  # Whole warps vote and shuffle.
            successors.append(labels[re.findall(r"\.L_x_\d+", operands)[0]])
        program.append(Instruction(name, successors))
    return program


def shortest_way(program: list[Instruction], start: int, wanted: dict[str, int]) -> list[str]:
    """To the first product, with just so many instructions of each `wanted` name.

    A tile's first slab is outside the loop over slabs, so the way leads through the ending.
    """
    first = start, tuple(wanted.values())
    last = [instruction.name for instruction in program].index("HMMA"), (0,) * len(wanted)
    queue, came_from = deque([first]), {first: first}
    while last not in came_from:
        at, missing = state = queue.popleft()
        name, successors = program[at]
        if name in wanted:
            missing = tuple(left - (name == key) for key, left in zip(wanted, missing, strict=True))
        for successor in successors if min(missing) >= 0 else ():
            if (successor, missing) not in came_from:
                came_from[successor, missing] = state
                queue.append((successor, missing))
    names = []
    while last != first:
        last = came_from[last]
        names.append(program[last[0]].name)
    return names[::-1]


def count_tile(architecture: int, noted_runs: tuple[int, ...]) -> TileCounts:
    rings, options = tiles.tensor_rings(architecture), kernels.options
    source = kernels.source("tensor_nearest.cu")
    cubin, log = nvrtc.compile_cubin(13, source, options("float32", rings.variant), architecture)
    program = parse(nvrtc.disassemble(cubin))
    # Plain loads fetch five centers' numbers and one's terms. On sm_75 they fetch all slabs too.
    work = {"HMMA": 256, "LDGSTS": 16, "LDG": 6} if architecture >= 80 else {"HMMA": 512, "LDG": 38}
    products = [at for at, instruction in enumerate(program) if instruction.name == "HMMA"]
    lap = shortest_way(program, products[0], work | {"STL": 0})
    # Only the ending stores notes. A search of the whole lap for them would take gigabytes.
    noting = [
        len(shortest_way(program, products[-1], {"HMMA": 1, "STL": 16 * runs}))
        for runs in (0, *noted_runs)
    ]
    totals = [len(lap) + length - noting[0] for length in noting]
    after = lap[len(lap) - lap[::-1].index("HMMA") :]
    ending = len(after) - after[::-1].index("BAR") - 1
    if architecture < 80:  # There a slab has two barriers.
        ending -= after[:ending][::-1].index("BAR") + 1

    registers, static = map(int, re.findall(r"Used (\d+) registers.* (\d+) bytes smem", log)[0])
    total, reserved = SHARED_KB[architecture]
    by_memory = (total << 10) // (rings.shared_bytes + static + (reserved << 10))
    resident = min(by_memory, REGISTERS // (-(-registers // 8) * 8 * tiles.TENSOR_THREADS))
    return TileCounts(work["HMMA"], totals, ending, resident)


def main() -> None:
    columns = "HMMA", "Ending, for 64 pairs", "All, for each HMMA", "With one run noted", "With all"
    table("The tensor tile at d = 128", "Architecture", *columns, "Blocks on a multiprocessor")
    for architecture in SHARED_KB:
        counts = count_tile(architecture, (1, 16))
        row(
            f"sm_{architecture}",
            f"{counts.products}",
            f"{counts.ending / 2:.0f}",
            *(f"{total / counts.products:.2f}" for total in counts.totals),
            f"{counts.resident_blocks}",
        )


if __name__ == "__main__":
    main()
