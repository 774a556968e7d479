"""Lists of nearby centers, and the tasks that compare a cluster's rows with its list."""

from __future__ import annotations

import math

import numpy as np

from ..backends.interface import Backend
from ..backends.records import Array, Tasks
from ..data.problems import Problems

PIVOT_FACTOR = 8


def tasks_for(backend: Backend, by_label: tuple[Array, Array], lists: Array) -> Tasks:
    """The rows of label j, from `sort_by_label`, meet the centers in lists[j]."""
    count, length = lists.shape
    starts = backend.upload(np.arange(0, (count + 1) * length, length))
    return Tasks(*by_label, lists.reshape(-1), starts, length)


def nearby_centers(
    backend: Backend, points: Array, centers: Array, length: int, exact: bool = False
) -> Array:
    """The (points, length) centers nearest to each point, nearest first.

    Where all pairs would be too many, about 8√k of the points serve as pivots, and a point meets
    only some 8√k centers near its pivot. The work then grows as k^1.5.
    """
    view, count, k = backend.dense(points), len(points), len(centers)
    pivot_count = int(PIVOT_FACTOR * math.sqrt(count))
    share = backend.tuning.neighbours
    groups = math.ceil(max(PIVOT_FACTOR * math.sqrt(k), 4 * length) / share)
    is_small = count * k <= backend.tuning.max_exact_lists**2
    if is_small or pivot_count >= count or groups * share >= k:
        return backend.nearest_several(view, centers, length, exact=exact)[0]
    places = np.arange(pivot_count) * count // pivot_count
    pivots = backend.take(points, backend.upload(places))
    cells = backend.nearest_several(view, pivots, 1, exact=False)[0].reshape(-1)
    copies = backend.take(points, backend.upload(places.repeat(groups)))
    lists = _nearest_by_group(backend, copies, centers, groups, share).reshape(pivot_count, -1)
    tasks = tasks_for(backend, backend.sort_by_label(cells, pivot_count), lists)
    return backend.nearest_several(view, centers, length, tasks=tasks, exact=exact)[0]


def _nearest_by_group(
    backend: Backend, points: Array, centers: Array, groups: int, length: int
) -> Array:
    """Point i meets the centers i mod `groups`. Many short lists cost far less than a long one."""

    def grouped(count: int, start_dtype: type) -> tuple[Array, Array]:
        remainders = np.arange(count) % groups
        order = np.argsort(remainders, kind="stable").astype(np.int32)
        starts = np.concatenate([[0], np.bincount(remainders).cumsum()])
        return backend.upload(order), backend.upload(starts.astype(start_dtype))

    k = len(centers)
    tasks = Tasks(*grouped(len(points), np.int32), *grouped(k, np.int64), math.ceil(k / groups))
    view = backend.dense(points)
    return backend.nearest_several(view, centers, length, tasks=tasks, exact=False)[0]


def neighbour_lists(
    backend: Backend, centers: Array, length: int, exact: bool = False, problems: int = 1
) -> Array:
    """For each center: itself, and then those of its problem that are nearest to it."""
    numbers = np.arange(len(centers))
    if problems == 1:
        lists = nearby_centers(backend, centers, centers, length, exact)
    else:
        ends = np.arange(problems + 1) * (len(centers) // problems)
        how = Problems(backend, ends).tasks(centers)
        lists = backend.nearest_several(
            backend.dense(centers), centers, length, tasks=how, exact=exact
        )[0]
    firsts, own = backend.upload(numbers * length), backend.upload(numbers.astype(np.int32))
    backend.put(lists.reshape(-1), firsts, own)  # A pivot's list may lack it.
    return lists
