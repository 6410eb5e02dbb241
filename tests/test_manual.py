"""Every example, and every Python block of every page, runs."""

import re
import subprocess
import sys

import pytest
from support import ROOT, run_python

from tfcffi.capi.library import release

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"```.*?```|`[^`]*`", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_code_in_page_runs_without_a_warning(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    code = "import runpy; runpy.run_path('page.py', run_name='__main__')"
    printed = run_python(code, prelude="", cwd=tmp_path).stderr
    # As that page says, nothing can silence the distributed runtime of older releases.
    assert printed == "" or (page.name == "clusters.md" and release() < (2, 20))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", CODE.sub("", page.read_text()))
    assert [each for each in targets if not (page.parent / each).exists()] == []


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example_runs(example, tmp_path):
    result = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout
