"""Options that every function shares."""

import numpy as np
import pytest

import gpuseed
from gpuseed import inputs
from tests.calls import FUNCTIONS, WEIGHTED, assert_same, call, for_each, on_gpu, whole_numbers

X = whole_numbers(70, 8)


@pytest.fixture
def gpus_used(monkeypatch):
    """The GPU of each backend that is opened, or None for the CPU."""
    used, open_backend = set(), inputs.open_backend

    def recording(context, dtype):
        used.add(context and context.device)
        return open_backend(context, dtype)

    monkeypatch.setattr(inputs, "open_backend", recording)
    return used


@for_each(FUNCTIONS)
@pytest.mark.parametrize("gpu", [0, None])
def test_auto_takes_a_gpu_if_there_is_one(name, gpu, gpus_used, monkeypatch):
    def no_gpu(_):
        raise RuntimeError("No GPU is visible")

    if gpu is None:
        monkeypatch.setattr(inputs, "find_context", no_gpu)
    results = call(name, X, X[:4], device="auto")
    assert gpus_used == {gpu} and {type(array) for array in results} == {np.ndarray}
    assert_same(results, call(name, X, X[:4]))


def test_auto_leaves_rows_on_their_gpu(gpus_used):
    gpuseed.afkmc2(on_gpu(1, X), 3, device="auto")
    assert gpus_used == {1}


def test_auto_in_the_estimator_and_on_dask(gpus_used):
    pytest.importorskip("sklearn")
    rows = pytest.importorskip("dask.array").from_array(X, chunks=40)
    model = gpuseed.KMeans(4, device="auto", max_iter=2).fit(rows)
    assert_same([model.predict(X)], [model.labels_])
    assert gpus_used == {0}


@for_each(WEIGHTED)
def test_a_torch_generator_repeats_and_advances(name):
    torch = pytest.importorskip("torch")

    def centers(state):
        return call(name, X, X[:9], random_state=state)[0].tobytes()

    before, generator = torch.get_rng_state(), torch.Generator().manual_seed(7)
    assert centers(generator) == centers(torch.Generator().manual_seed(7)) != centers(generator)
    assert torch.equal(torch.get_rng_state(), before)


@for_each(FUNCTIONS)
def test_progress_can_be_forced(name, capsys):
    call(name, X, X[:4], progress=True)
    assert "%" in capsys.readouterr().err
