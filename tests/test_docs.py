"""The examples in the README and in docstrings run, and no link within the project is broken."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpuseed

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_readmes_example_prints_what_it_says():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=ROOT, text=True)
    assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", example) != []


@pytest.mark.parametrize("name", [*gpuseed.__all__, "KMeans", "faiss"])
def test_each_public_name_has_examples_that_run(name):
    if name == "KMeans":
        pytest.importorskip("sklearn")
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(gpuseed, name), name, globs={}):
        runner.run(test)
    assert runner.tries and not runner.failures


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
