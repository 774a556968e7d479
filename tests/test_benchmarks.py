"""The table of benchmark cases, its results file, and the docs that are made from them."""

import pytest

from benchmarks import __main__ as runner
from benchmarks import cases, gpu_peers, pages, peers, results
from benchmarks.cases import CASES, Case
from benchmarks.results import Record, Timing
from benchmarks.timing import Result, climb


def record(ours, **others):
    return Record({"gpuseed": ours, **others}, "machine", "date", "commit")


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_the_docs_match_the_results(page):
    text = page.read_text("utf-8")
    assert pages.BLOCK.search(text)
    assert pages.rewritten(text, results.load()) == text, "run python -m benchmarks --report"


def test_cases_have_their_own_names_and_known_peers():
    names = {case.name for case in CASES}
    assert len(names) == len(CASES)
    assert set(results.load()) <= names
    for case in CASES:
        known = (gpu_peers if case.device == "cuda" else peers).PEERS.get(case.task, ())
        assert set(case.peers or ()) <= {peer.name for peer in known}, case.name


@pytest.mark.parametrize(
    ("ours", "theirs", "targets", "factors"),
    [
        (Timing(0.04), Timing(0.1), {}, []),
        (Timing(0.06), Timing(0.1), {}, [1.2]),
        (Timing(0.0105), Timing(0.01), {}, []),
        (Timing(0.022), Timing(0.01), {}, [2]),
        (Timing(1.5), Timing(1), {"speedup": {"faiss": 0.5}}, []),
        (
            Timing(1, "", 11),
            Timing(2, "", 10),
            {"speedup": {"faiss": 4}, "max_excess": 0},
            [2, 1.1],
        ),
        (Timing(1, megabytes=60), Timing(9, megabytes=10), {"max_memory_ratio": 2}, [3]),
    ],
)
def test_misses(ours, theirs, targets, factors):
    found = results.misses(Case("", "fit", "sift", 9, 2, **targets), record(ours, faiss=theirs))
    assert [factor for factor, _ in found] == pytest.approx(factors)


def test_a_slow_peer_is_extrapolated_and_marked():
    assert climb(lambda k: (k * k, Result(k * k)), 1024, 2, 300, 300) == (1024**2, None, "~")
    assert climb(lambda k: (k, Result(1)), 1024, 1, 300, 300) == (1, None, ">")


def test_a_run_replaces_only_its_own_cases(tmp_path, monkeypatch):
    case = Case("trial", "kmeanspp", "gaussian-4", 500, 5, peers=("NumPy loop",), turns=1)
    other, path, old = case._replace(k=6), tmp_path / "results.jsonl", record(Timing(99))
    monkeypatch.setattr(cases, "CASES", [case, other])
    for each in case, other:
        results.save(each.name, old, path)
    assert runner.main(["k=5", "-o", str(path)]) == 0
    saved = results.load(path)
    assert saved[other.name] == old
    assert saved[case.name].fastest == "NumPy loop"
    assert all(1 < timing.inertia < 8 for timing in saved[case.name].timings.values())
