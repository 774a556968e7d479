"""Each script in examples/ runs as a user would run it, and prints `name: numbers` lines."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(script, *arguments, **environment):
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / script, *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    lines = [line.split(": ") for line in result.stdout.splitlines() if line[:1].isalpha()]
    printed = {name: [float(word) for word in words.split()] for name, words in lines}
    return {name: values[0] if len(values) == 1 else values for name, values in printed.items()}


def test_sklearn_ends_as_well_as_from_its_own_seeding():
    pytest.importorskip("sklearn")
    printed = run("sklearn_init.py")
    assert printed["gpuseed init"] == pytest.approx(printed["default init"], rel=0.04)
    assert printed["mini-batch"] == pytest.approx(printed["default init"], rel=0.1)
    assert printed["seeds of weight 0"] == 0


def test_scipy_finds_the_tiny_clusters():
    pytest.importorskip("scipy")
    assert run("scipy_kmeans2.py")["cluster sizes"] == [5000] * 2 + [10] * 6


def test_faiss_trains_from_the_seeds():
    pytest.importorskip("faiss")
    printed = run("faiss_training.py")
    noise = 32  # The cost when each blob has its own center.
    assert printed["gpuseed init"] < 1.5 * noise < printed["faiss init"]
    assert printed["IVF centers"] == pytest.approx(noise, rel=0.01)  # Swaps find every blob.
    assert printed["IVF recall"] > 0.95


def test_a_faiss_script_needs_only_its_import_changed(tmp_path):
    pytest.importorskip("faiss")
    source = (ROOT / "examples" / "faiss_script.py").read_text()
    (tmp_path / "original.py").write_text(source.replace("gpuseed.faiss as faiss", "faiss"))
    ours, theirs = run("faiss_script.py"), run(tmp_path / "original.py")
    assert ours["shapes"] == theirs["shapes"]
    assert ours["objective"] == pytest.approx(ours["similarity"], rel=1e-5)
    assert ours["similarity"] > theirs["similarity"]


def test_an_ordered_stream_ends_as_well_as_one_fit():
    pytest.importorskip("sklearn")
    printed = run("stream.py")
    assert printed["stream"] == pytest.approx(printed["all rows at once"], rel=0.01)


def test_a_run_resumes_from_its_checkpoint():
    printed = run("checkpoints.py")
    assert printed["iterations before the stop"] == 3
    assert printed["resumed"] == pytest.approx(printed["uninterrupted"], rel=0.01)
    assert printed["resumed"] < 0.98 * printed["stopped"]


def test_dask_labels_stay_in_chunks():
    pytest.importorskip("dask.array")
    printed = run("dask_chunks.py")
    assert printed["label chunks"] == [10_000] * 4
    assert printed["cluster sizes"] == [5000] * 8
    assert printed["largest error"] < 0.2


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_ranks_share_one_clustering(tmp_path):
    pytest.importorskip("torch")

    def rank(number):
        # A file store, because torchrun's own listens on every interface.
        return run(
            *("torchrun_ranks.py", "--init-method", (tmp_path / "store").as_uri()),
            RANK=number,
            LOCAL_RANK=number,
            WORLD_SIZE="2",
            GLOO_SOCKET_IFNAME="lo",
        )

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(rank, "01")
    assert first["inertia on rank 0"] == second["inertia on rank 1"]
    assert first["inertia on rank 0"] == pytest.approx(8000 * 32, rel=0.02)
    assert sorted(first["labels on rank 0"] + second["labels on rank 1"]) == list(range(8))


@pytest.mark.network
def test_deepcluster_groups_crops_by_photograph():
    for library in "torch", "transformers", "skimage":
        pytest.importorskip(library)
    printed = run("deepcluster.py")
    for epoch in range(2):
        assert printed[f"purity in epoch {epoch}"] > 0.75  # Random labels give about 0.4.
        assert printed[f"loss in epoch {epoch}"] < math.log(10) / 2
