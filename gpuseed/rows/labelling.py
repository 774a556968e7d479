"""Labels for one block of rows, skipping the groups of centers that cannot change them.

Each row keeps a lower bound on its distance to each group (Ding et al., "Yinyang K-Means", 2015).
"""

from __future__ import annotations

import numpy as np

from ..backends.interface import Array, Backend, Points
from .source import Groups


class GroupedCenters:
    def __init__(
        self, backend: Backend, centers: Points, groups: Groups, bounds: dict[int, Array]
    ) -> None:
        self.drifts: list[float] = groups.drifts.tolist()
        self.group_of = backend.upload(groups.group_of)
        self.bounds = bounds
        self.members: list[Points] = []
        # Where each center stands within each group, or -1.
        places = np.full((len(self.drifts), len(centers)), -1, np.int32)
        for group, place in enumerate(places):
            numbers = np.flatnonzero(groups.group_of == group)
            place[numbers] = np.arange(len(numbers))
            values = backend.take(centers.values, backend.upload(numbers))
            self.members.append(Points(values, centers.anchors))
        self.places = backend.upload(places)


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
    margin = (rows.values.shape[1] + 8) * float(np.finfo(backend.real).eps)

    backend.paired(backend.dense(rows.values), centers.values, labels, distances)
    for group, members in enumerate(groups.members):
        opened = backend.open_rows(bounds[group], distances, groups.drifts[group], margin)
        backend.bound_group(rows, opened, members, labels, groups.places[group], bounds[group])
    contested = backend.contested_rows(bounds, distances, labels, groups.group_of, margin)
    backend.nearest(rows, centers, distances, labels, selection=contested)
