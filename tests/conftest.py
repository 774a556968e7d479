import pytest

from tests.devices import CPU, CUDA, HAS_GPU, prepare_cuda

prepare_cuda()


def pytest_report_header():
    return f"CUDA backend: {'real CuPy on a GPU' if HAS_GPU else 'the emulator'}"


@pytest.fixture(params=[CPU, CUDA], ids=["cpu", "cuda"], scope="session")
def on(request):
    """Runs a test on both backends."""
    return request.param
