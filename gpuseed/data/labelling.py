"""Labels for one block of rows, skipping the groups of centers that cannot change them.

Each row keeps a lower bound on its distance to each group (Ding et al., "Yinyang K-Means", 2015).
"""

from __future__ import annotations

import numpy as np

from ..backends.interface import Array, Backend, Group, Points
from .source import Groups


class GroupedCenters:
    def __init__(
        self, backend: Backend, centers: Points, groups: Groups, bounds: dict[int, Array]
    ) -> None:
        self.group_of, self.bounds = backend.upload(groups.group_of), bounds
        self.members: list[Group] = []
        for group, drift in enumerate(groups.drifts.tolist()):
            inside = groups.group_of == group
            numbers = backend.upload(np.flatnonzero(inside))
            places = backend.upload(np.where(inside, inside.cumsum() - 1, -1).astype(np.int32))
            points = Points(backend.take(centers.values, numbers), centers.anchors)
            self.members.append(Group(points, numbers, places, drift))


def relabel_block(
    backend: Backend,
    rows: Points,
    centers: Points,
    distances: Array,
    labels: Array,
    groups: GroupedCenters | None,
    first_row: int,
) -> None:
    """Plain Lloyd's labels and distances, with or without `groups`."""
    if groups is None:
        backend.fill(distances, np.inf)
        backend.nearest(rows, centers, distances, labels)
        return
    if first_row not in groups.bounds:
        groups.bounds[first_row] = backend.zeros((len(groups.members), len(rows)))
    bounds = groups.bounds[first_row]
    margin = (rows.values.shape[1] + 8) * float(np.finfo(backend.compute_dtype).eps)

    backend.paired(backend.dense(rows.values), centers.values, labels, distances)
    notes = [
        backend.renew_bounds(rows, group, margin, labels, distances, bounds[number])
        for number, group in enumerate(groups.members)
    ]
    backend.relabel_contested(
        rows, centers, groups.group_of, margin, notes, labels, distances, bounds
    )
