"""Columns that hold a vector in each row, from pandas, polars and Arrow."""

import numpy as np
import pytest

import gpuseed
from gpuseed.data.vectors import unpack_vectors

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
X = np.random.default_rng(0).random((60, 4), np.float32)
LIST = pa.list_(pa.float32())
FIXED = pa.list_(pa.float32(), 4)


def chunked(rows, kind=LIST):
    return pa.chunked_array([rows[:2], [], rows[2:]], kind)


def sliced(rows, kind):
    return pa.array([[9.0] * 4, None, *rows, None], kind)[2:-1]


def objects(rows):
    """With an index that is no row number."""
    arrays = [None if row is None else np.array(row, np.float32) for row in rows]
    return pd.Series(arrays, index=range(len(rows), 0, -1))


RAGGED_KINDS = {
    "list": lambda rows: pa.array(rows, LIST),
    "large list": lambda rows: pa.array(rows, pa.large_list(pa.float32())),
    "list view": lambda rows: pa.array(rows, pa.list_view(pa.float32())),
    "chunked": chunked,
    "sliced": lambda rows: sliced(rows, LIST),
    "table": lambda rows: pa.table({"v": chunked(rows)}),
    "pandas on Arrow": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(chunked(rows))),
    "polars": lambda rows: pl.Series(rows, dtype=pl.List(pl.Float32)),
    "polars, chunked": lambda rows: pl.concat(
        [pl.Series(part, dtype=pl.List(pl.Float32)) for part in (rows[:2], rows[2:])], rechunk=False
    ),
    "polars, sliced": lambda rows: pl.Series([[9.0], *rows], dtype=pl.List(pl.Float32))[1:],
    "polars frame": lambda rows: pl.DataFrame({"v": pl.Series(rows, dtype=pl.List(pl.Float32))}),
    "pandas": objects,
    "pandas frame": lambda rows: objects(rows).to_frame("v"),
    "object array": lambda rows: objects(rows).to_numpy(),
}
KINDS = RAGGED_KINDS | {
    "fixed size, sliced": lambda rows: sliced(rows, FIXED),
    "fixed size, chunked": lambda rows: chunked(rows, FIXED),
    "tensor": lambda rows: pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.float32(), [4]), pa.array(rows, FIXED)
    ),
    "polars array": lambda rows: pl.Series([[9.0] * 4, *rows], dtype=pl.Array(pl.Float32, 4))[1:],
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_entry_point_takes_a_column_for_rows_and_centers(kind):
    def results(rows, centers):
        model = gpuseed.KMeans(5, init=centers, random_state=0).fit(rows)
        yield from (model.cluster_centers_, model.predict(rows), model.transform(rows))
        yield model.score(rows)
        yield from gpuseed.assign(rows, centers)
        yield gpuseed.squared_distances(rows, centers)
        yield gpuseed.afkmc2(rows, 7, initial_centers=centers, random_state=0)
        yield gpuseed.kmeanspp([rows, rows], 7, random_state=0)
        yield gpuseed.kmc2(rows, 7, random_state=0)

    columns = KINDS[kind](X.tolist()), KINDS[kind](X[:5].tolist())
    for found, expected in zip(results(*columns), results(X, X[:5]), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("row", [0, 41])
def test_a_null_is_named(kind, row):
    for missing in None, [1.0, None, 1.0, 1.0]:
        rows = X.tolist()
        rows[row] = missing
        with pytest.raises(ValueError, match=f"X has (a null|NaN or infinity) in row {row}$"):
            gpuseed.assign(KINDS[kind](rows), X[:2])


@pytest.mark.parametrize("kind", RAGGED_KINDS)
def test_a_ragged_row_is_named(kind):
    rows = X.tolist()
    rows[2:4] = [], [1.0] * 8  # The total is still right.
    with pytest.raises(ValueError, match="centers has 0 values in row 2, but 4 in row 0"):
        gpuseed.assign(X, KINDS[kind](rows))


def test_nothing_is_copied():
    fixed = pa.FixedSizeListArray.from_arrays(X.ravel(), 4)
    lists = pa.LargeListArray.from_arrays(np.arange(0, X.size + 1, 4), X.ravel())
    for array in fixed[7:], lists[7:]:
        on_arrow = pd.Series(pd.arrays.ArrowExtensionArray(array))
        for column in array, pa.chunked_array([array]), on_arrow, pl.Series(array):
            assert np.shares_memory(unpack_vectors(column, "X"), X)


def test_lists_of_python_numbers():
    labels, _ = gpuseed.assign(pd.Series([[0, 1], (5, 6)]), pd.Series([[5, 5], [0, 0]], [1, 0]))
    assert labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.DataFrame({"id": [1], "v": [[1.0]]}), r"pass X\['v'\]"),
        (pl.DataFrame({"id": [1], "v": [[1.0]]}), r"pass X\['v'\]"),
        (pa.table({"v": [[1.0]], "w": [[1.0]]}), r"pass X\['v'\] or X\['w'\]"),
        (pd.Series([np.ones((1, 4))] * 2), "row 0 is nested"),
        (pd.Series([[1.0], "[1.0]"]), "a str in row 1"),
        (pd.Series([["a"], ["b"]]), "real numbers"),
        (pa.array([[[1.0]], [[2.0]]]), "flat vector"),
        (pl.Series([[[1.0]], [[2.0]]]), "flat vector"),
        (pl.Series(np.ones((2, 2, 2))), "flat vector"),
        (pa.array([["a"], ["b"]]), "real numbers"),
        (pa.array([], LIST), "X is empty"),
        (pa.array([[], []], LIST), r"not \(2, 0\)"),
        (pl.Series([[], []], dtype=pl.List(pl.Float32)), r"not \(2, 0\)"),
    ],
)
def test_what_is_no_column_of_vectors(column, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpuseed.kmeans(column, 1)
