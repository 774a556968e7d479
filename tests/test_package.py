"""The built package works away from the checkout, and holds the kernels but no tests."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import gpuseed

ROOT = Path(__file__).parents[1]
PROGRAM = """
import numpy as np, gpuseed
from gpuseed.backends.cuda import kernels
print(kernels.FOLDER)
print(sorted(gpuseed.afkmc2(np.eye(3).repeat(5, axis=0), 3).argmax(axis=1).tolist()))
"""


@pytest.mark.network
def test_wheel_built_from_the_sdist_runs_elsewhere(tmp_path):
    pytest.importorskip("build.__main__")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build"))
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob(f"gpuseed-{gpuseed.__version__}-*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(site)

    modules = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("gpuseed/**/*.py")}
    kernels = {f"gpuseed/kernels/{path.name}" for path in ROOT.glob("kernels/*.cu*")}
    assert shipped == modules | kernels | {"gpuseed/py.typed"}
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        text=True,
    )
    assert printed.splitlines() == [str(site.resolve() / "gpuseed" / "kernels"), "[0, 1, 2]"]
