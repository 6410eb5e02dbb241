"""Quick slices of the fuzzer and the stress test, and the generated reference."""

import subprocess
import sys

from support import ROOT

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
    common = "AddN AvgPool BiasAdd ConcatV2 Conv2D Einsum GatherV2 MatMul Pad Reshape SplitV Tile".split()  # noqa: SIM905
    guarded = [*sorted(CHECKED_OPS - {"SparseMatrixSparseCholesky"}), "ResourceApplyAdam"]
    assert run_tool("fuzz.py", *common, *guarded, "--calls", "100").startswith("0 of")


def test_fuzzer_reports_a_process_that_dies():
    command = [sys.executable, ROOT / "tools/fuzz.py", "XlaReplicaId", "--calls", "1"]
    assert "1 of 1 targets failed" in subprocess.run(command, capture_output=True, text=True).stdout


def test_eight_threads_get_right_answers():
    assert "rounds" in run_tool("stress.py", "--seconds", "5")


def test_reference_matches_the_docstrings(tmp_path):
    run_tool("generate_reference.py", tmp_path / "reference.md")
    assert (tmp_path / "reference.md").read_text() == (ROOT / "docs/reference.md").read_text()
