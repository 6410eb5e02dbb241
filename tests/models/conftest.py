import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A folder of models and checkpoints that TensorFlow wrote, moved since it did so."""
    folder = tmp_path_factory.mktemp("exported")
    (folder / "first").mkdir()
    script = Path(__file__).with_name("export_fixtures.py")
    result = subprocess.run(
        [sys.executable, script, "--into", folder / "first"],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return (folder / "first").rename(folder / "models")


@pytest.fixture(scope="session")
def recorded_calls(exported):
    return pickle.loads((exported / "calls.pickle").read_bytes())


@pytest.fixture
def affine(exported, tmp_path):
    """A copy, free to damage, of a model with y = x @ [[1, 2], [3, 4], [5, 6]] + [0.5, 1]."""
    return shutil.copytree(exported / "affine", tmp_path / "affine")


@pytest.fixture(scope="session")
def published():
    """Other people's models, which are not in the repository."""
    folder = Path(os.environ.get("TFCFFI_SHARED", ROOT.parent / "shared")) / "models"
    if not folder.is_dir():
        pytest.skip("The third-party models are absent")
    return folder


@pytest.fixture(params=[False, True], ids=["as saved", "optimized"])
def optimize(request):
    return request.param
