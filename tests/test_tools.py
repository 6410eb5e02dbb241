"""Quick slices of the fuzzer and the stress test, and the generated reference."""

import subprocess
import sys

from support import ROOT, run_python

from tfcffi.dispatch.preconditions import CHECKED_OPS


def run_tool(name, *arguments):
    result = subprocess.run(
        [sys.executable, ROOT / "tools" / name, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_fuzzed_methods_raise_instead_of_crashing():
    assert run_tool("fuzz.py", "methods", "--calls", "8", "--every", "3").startswith("0 of")


def test_fuzzed_ops_raise_instead_of_crashing():
    common = ["AddN", "AvgPool", "ConcatV2", "Conv2D", "Einsum", "GatherV2", "MatMul", "SplitV"]
    guarded = [
        *sorted(CHECKED_OPS - {"SparseMatrixSparseCholesky", "UnbatchGrad"}),
        "ResourceApplyAdam",
    ]
    assert run_tool("fuzz.py", *common, *guarded, "--calls", "100").startswith("0 of")


def test_fuzzer_reports_a_process_that_dies():
    code = """
        import argparse, os, fuzz
        options = argparse.Namespace(seed=0, calls=1, extreme=False)
        print(*fuzz.fuzz("deliberate", lambda *_: ("abort()", os.abort), options))
    """
    assert "ending='SIGABRT', call='abort()'" in run_python(code, cwd=ROOT / "tools").stdout


def test_eight_threads_get_right_answers():
    assert "rounds" in run_tool("stress.py", "--seconds", "5")


def test_reference_matches_the_docstrings(tmp_path):
    run_tool("generate_reference.py", tmp_path / "reference.md")
    assert (tmp_path / "reference.md").read_text() == (ROOT / "docs/reference.md").read_text()
