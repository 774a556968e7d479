"""What benchmarks/gpu_check.py tells someone who has a GPU for a few minutes."""

import sys

import pytest

from benchmarks import gpu_check


@pytest.mark.parametrize(
    ("script", "verdict", "status"),
    [
        ("print('1 passed, 2 skipped')", "ok", 0),
        ("print('2 skipped')", "skipped", 0),
        ("raise ValueError('the cause')", "failed", 1),
    ],
)
def test_a_step_that_is_not_ok_says_why(script, verdict, status, tmp_path, monkeypatch, capsys):
    steps = [gpu_check.Step("Step", 60, [sys.executable, "-c", code]) for code in ("", script)]
    monkeypatch.setattr(gpu_check, "steps", lambda _: steps)
    monkeypatch.setattr(sys, "argv", ["gpu_check.py", "-o", str(tmp_path / "report.md")])
    assert gpu_check.main() == status
    printed = capsys.readouterr().out
    assert printed.splitlines()[1].startswith(f"Step: {verdict} ")
    assert (script.split("'")[1] in printed) == (verdict != "ok")
