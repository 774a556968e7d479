"""Work is ordered on the caller's stream and device, and both are left as they were."""

import numpy as np
import pytest

import gpuseed
from gpuseed.backends import open_backend
from gpuseed.backends.cuda.devices import find_context
from gpuseed.backends.records import spans
from gpuseed.tuning import tuned
from tests.calls import FUNCTIONS, assert_same, call, for_each, on_gpu, whole_numbers
from tests.devices import needs_emulator, to_gpu
from tests.emulator import counters

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.usefixtures("pools")

X = whole_numbers(400, 8)


@pytest.fixture(params=["default", "blocking", "non-blocking"])
def stream(request):
    null, non_blocking = request.param == "default", request.param == "non-blocking"
    with cupy.cuda.Stream(null=null, non_blocking=non_blocking) as stream:
        yield stream


@for_each(FUNCTIONS)
def test_rows_whose_writing_is_still_queued(name, stream):
    rows = cupy.zeros(X.shape, X.dtype)
    stream.synchronize()
    rows[...] = to_gpu(X)
    assert_same(call(name, rows, X[:4]), call(name, X, X[:4]))


@for_each(FUNCTIONS)
def test_host_rows_in_many_slabs(name, stream):
    with tuned(slab_bytes=2000):
        assert_same(call(name, X, X[:4], device="cuda"), call(name, X, X[:4]))


@pytest.mark.parametrize("pinned", [False, True])
def test_uploads_overwrite_nothing_that_queued_work_still_needs(pinned, stream):
    source = pytest.importorskip("cupyx").empty_pinned(X.shape, X.dtype) if pinned else X.copy()
    source[...] = X
    backend, slabs = open_backend(find_context(0), X.dtype), spans(len(X), 50)
    with backend.active():
        out, earlier = backend.empty(X.shape), backend.empty(X[:50].shape)
        # The first slab takes this array's memory from the pool while the copy is still queued.
        backend.copy(backend.upload(-X[:50]), earlier)
        for slab, rows in zip(
            slabs, backend.stream(source.__getitem__, slabs, pinned), strict=True
        ):
            backend.copy(rows, out[slab])
    np.testing.assert_array_equal(out.get(), X)
    np.testing.assert_array_equal(earlier.get(), -X[:50])


def test_pinned_rows_may_change_once_their_upload_is_abandoned():
    source = pytest.importorskip("cupyx").empty_pinned(X.shape, X.dtype)
    source[...] = X
    backend = open_backend(find_context(0), X.dtype)
    with backend.active():
        uploads = backend.stream(source.__getitem__, spans(len(X), 50), True)
        first = backend.copy(next(uploads))
        uploads.close()
    source[...] = 0
    np.testing.assert_array_equal(first.get(), X[:50])


@for_each(FUNCTIONS)
@pytest.mark.parametrize("put", [to_gpu, np.asarray], ids=["resident", "streamed"])
def test_a_stream_chosen_by_use_stays_current(name, put, monkeypatch):
    # What CuPy 14.0 to 14.2 do on leaving the outermost `with stream:`.
    monkeypatch.setattr(cupy.cuda.Stream, "__enter__", cupy.cuda.Stream.use)
    monkeypatch.setattr(cupy.cuda.Stream, "__exit__", lambda *_: cupy.cuda.Stream.null.use())
    chosen = cupy.cuda.Stream(non_blocking=True).use()
    try:
        call(name, put(X), X[:4], device="cuda")
        assert cupy.cuda.get_current_stream() == chosen
    finally:
        cupy.cuda.Stream.null.use()


@needs_emulator
@pytest.mark.parametrize("with_host_shard", [False, True])
def test_rows_on_gpu_1_make_no_context_on_gpu_0(with_host_shard):
    shards = [on_gpu(1, X[:90]), X[90:] if with_host_shard else on_gpu(1, X[90:])]
    with cupy.cuda.Device(1):
        counters.reset()
        gpuseed.kmeans(shards, 4, max_iter=2)
        assert counters.contexts == {1}
