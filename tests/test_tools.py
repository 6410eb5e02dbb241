"""Quick slices of the fuzzer and the stress test."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, run_python

pytestmark = pytest.mark.slow


def run_tool(name, *arguments):
    result = subprocess.run(
        [sys.executable, ROOT / "tools" / name, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_fuzzed_methods_raise_instead_of_crashing():
    assert run_tool("fuzz.py", "methods", "--calls", "8", "--every", "9").startswith("0 of")


def test_the_fuzzer_has_an_instance_of_every_public_class_and_can_make_each(tmp_path):
    code = """
        from fuzzing import methods
        assert not methods.classes_without_instances()
        for source in methods.VALUES + sum(methods.INSTANCES.values(), []):
            eval(source, vars(methods))
    """
    paths = os.pathsep.join([str(ROOT / "tools"), *sys.path])
    run_python(code, cwd=tmp_path, env={"PYTHONPATH": paths})


def test_fuzzed_ops_raise_instead_of_crashing():
    common = ["AddN", "AvgPool", "ConcatV2", "Conv2D", "Einsum", "GatherV2", "MatMul", "SplitV"]
    guarded = ["Conv", "LRNGrad", "MapDataset", "RaggedCross", "ResourceApplyAdam", "ScatterNd"]
    limits = ["--calls", "200", "--seconds", "60"]  # By count, so that every run is the same.
    assert run_tool("fuzz.py", *common, *guarded, "--traced", *limits).startswith("0 of")


def test_fuzzed_array_functions_and_workflows_give_right_answers():
    targets = ["array.manipulation", "array.linalg", "nn.pooling", "workflows"]
    report = run_tool("fuzz.py", *targets, "--traced", "--calls", "20", "--seconds", "60")
    assert report.startswith("0 of 8 targets failed in 160 calls")
    assert int(re.search(r"of which (\d+)", report)[1]) > 40


def fuzzed(setup, *arguments):
    code = f"import sys, fuzz\n{setup}\nsys.argv[1:] = {arguments}\nfuzz.main()"
    return run_python(code, cwd=ROOT / "tools", returncode=1).stdout


def test_fuzzer_finds_the_crash_behind_a_guard():
    setup = "fuzz.checks.check = lambda *_: None"
    assert "SIGABRT: ops.LRNGrad(" in fuzzed(setup, "LRNGrad", "--seconds", "60")


def test_fuzzer_reports_a_guard_that_refuses_a_sound_call():
    setup = "fuzz.checks.ranks.RULES.append(('Neg', '1'))"
    assert "refused: ops.Neg(" in fuzzed(setup, "Neg", "--refusals", "--calls", "20")


def test_fuzzer_reports_a_wrong_answer():
    setup = (
        "import tfcffi; tfcffi.flip = fuzz.arrays.functools.wraps(tfcffi.flip)(lambda x, **_: x)"
    )
    report = fuzzed(setup, "array.manipulation", "--calls", "300", "--seconds", "60")
    assert "wrong: check(False, 'flip'" in report


def test_eight_threads_get_right_answers():
    assert "rounds" in run_tool("stress.py", "--seconds", "5")
