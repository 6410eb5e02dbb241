import json
import re
import shutil
import subprocess
import sys

from support import ROOT


def check(root):
    command = [sys.executable, root / "tools" / "coverage.py", "--check"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_the_page_is_current_and_the_main_headers_are_covered():
    result = check(ROOT)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.partition("%")[0]) >= 85


def test_the_page_lists_each_function_once():
    index = json.loads((ROOT / "headers" / "index.json").read_text())["headers"]
    listed = re.findall(r"`((?:TF|TFE|TSL)_\w+)`", (ROOT / "docs" / "coverage.md").read_text())
    assert sorted(listed) == sorted(name for functions in index.values() for name in functions)


def test_a_new_wrapper_and_a_new_function_are_both_noticed(tmp_path):
    for folder in ("tools", "headers", "docs", "tfcffi"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so"))
    (tmp_path / "tfcffi" / "reset.py").write_text("lib.TF_Reset()")
    assert "out of date" in check(tmp_path).stderr
    index = tmp_path / "headers" / "index.json"
    index.write_text(index.read_text().replace('"TF_Reset":', '"TF_Novel": "", "TF_Reset":'))
    assert "TF_Novel is neither wrapped nor in a group" in check(tmp_path).stderr
