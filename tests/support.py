"""Helpers that tests of every package share."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tfcffi as tfc

ROOT = Path(__file__).resolve().parent.parent
PRELUDE = "import numpy as np, tfcffi as tfc\nfrom tfcffi import ops\n"
HEADER_INDEX = json.loads((ROOT / "headers/index.json").read_text())

generated_from_this_release = pytest.mark.skipif(
    HEADER_INDEX["release"] != tfc.tf_version(),
    reason="generated files are checked against the release that they name",
)


def default_environment():
    """The environment without the log level, which importing TensorFlow's Python sets."""
    return {k: v for k, v in os.environ.items() if not k.startswith("TF_CPP_")}


def run_python(code, *, prelude=PRELUDE, env=None, timeout=120, returncode=0, cwd=None):
    """Run code in a fresh interpreter, for anything that could crash, hang or linger."""
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", prelude + textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=default_environment() | (env or {}),
        cwd=cwd,
    )
    assert result.returncode == returncode, result.stdout + result.stderr
    return result


def assert_same(actual, expected, *, rtol=0.0, atol=0.0):
    """Compare dtype, shape and values. NaN equals NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.isbuiltin == 2:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if rtol or atol:
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def growth_mib(work, repeats):
    """How much memory `repeats` calls add, once a tenth as many have warmed up the allocators."""
    for _ in range(max(repeats // 10, 2)):
        work()
    before = resident_mib()
    for _ in range(repeats):
        work()
    return resident_mib() - before
