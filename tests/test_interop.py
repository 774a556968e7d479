"""GPU data under torch, Dask and NCCL. benchmarks/gpu_check.py reports on each."""

import numpy as np
import pytest

from tests.calls import FUNCTIONS, assert_same, call, for_each, whole_numbers
from tests.devices import prepare_cuda, to_gpu, to_host

X = whole_numbers(200, 8)


def torch_with_cuda():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU and a CUDA build of torch")
    return torch


@for_each(FUNCTIONS)
def test_a_tensor_still_being_written_on_a_side_stream(name):
    torch = torch_with_cuda()
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    source, busy = torch.tensor(X, device=device), torch.ones(1 << 26, device=device)
    target = torch.zeros_like(source)
    call(name, source, X[:4])  # Compiling would let the stream drain.
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        for _ in range(200):
            busy += 1
        target.copy_(source)
        before = torch.cuda.memory_allocated(device)
        results = call(name, target, X[:4])
        assert torch.cuda.memory_allocated(device) > before  # torch owns the results.
        assert {result.device for result in results} == {device}
        assert_same(results, call(name, X, X[:4]))


def test_cupy_chunks_on_a_dask_cluster():
    da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=100,
    )
    with cluster, distributed.Client(cluster) as client:
        client.run(prepare_cuda)
        # No CuPy array changes process, since Dask would use Numba's own driver for that.
        graph = {("rows", i, 0): (to_gpu, part) for i, part in enumerate(np.split(X, 2))}
        rows = da.Array(graph, "rows", ((100, 100), (8,)), meta=to_gpu(X[:0]))
        for name in "afkmc2", "kmeans", "assign":
            results = [
                part.map_blocks(to_host, meta=np.empty(0)) if hasattr(part, "dask") else part
                for part in call(name, rows, X[:4])
            ]
            assert_same(results, call(name, X, X[:4]))


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_a_group_of_one_rank(backend, tmp_path, monkeypatch):
    torch = torch_with_cuda() if backend == "nccl" else pytest.importorskip("torch")
    for library in "GLOO", "NCCL":
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", "lo")
    rows = torch.tensor(X, device="cuda" if backend == "nccl" else "cpu")
    distributed = torch.distributed
    distributed.init_process_group(backend, (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        for name in "afkmc2", "exact", "greedy", "kmeans":
            results = call(name, rows, X[:4], group=distributed.group.WORLD)
            assert {result.device for result in results} == {rows.device}
            assert_same(results, call(name, X, X[:4]))
    finally:
        distributed.destroy_process_group()
