"""BLAS runs on one thread during a call, and every thread gets its limits back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

from gpuseed.backends.cpu import blas, threads


class PerThreadLibrary(threading.local):
    """Stands in for MKL, which NumPy's wheels do not use."""

    internal_api, num_threads = "mkl", 2

    def set_num_threads(self, limit):
        self.num_threads = limit


def limits():
    return {library.num_threads for library in blas.libraries()}


@pytest.fixture(params=["installed", "per thread"])
def before(request, monkeypatch):
    if request.param == "per thread":
        only = [PerThreadLibrary()]
        monkeypatch.setattr(blas, "libraries", lambda: only)
        monkeypatch.setattr(blas, "_limits", {})
    if min(limits(), default=1) < 2:
        pytest.skip("BLAS has one thread anyway")
    return limits()


def test_the_first_call_in_is_not_the_last_out(before):
    first, second = blas.held(), blas.held()
    with ThreadPoolExecutor(1) as other:
        assert first.__enter__() == other.submit(second.__enter__).result() == min(before)
        first.__exit__(None, None, None)
        during = other.submit(limits).result()
        other.submit(second.__exit__, None, None, None).result()
        assert (during, limits(), other.submit(limits).result()) == ({1}, before, before)


def test_workers_are_held_too(before):
    pool = threads.Threads()
    with pool.active():
        assert list(pool.map(lambda _: limits(), range(40))) == [{1}] * 40
    assert limits() == before


def test_another_thread_can_set_limits_after_a_call():
    def limited():
        with threadpool_limits(1):
            return limits()

    with blas.held():
        pass
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}


def test_no_workers_while_another_thread_controls_blas():
    def allowed():
        with blas.held() as count:
            return count * max(limits(), default=1)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        assert other.submit(allowed).result() <= 2
