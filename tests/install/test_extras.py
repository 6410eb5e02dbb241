"""A feature whose optional dependency is missing names the command that installs it."""

import re

import pytest
from support import ROOT, run_python

pytestmark = pytest.mark.slow

USES = {
    "fast": ("openvino", "tfc.SavedModel('model', optimize=True, engine='openvino')"),
    "fs": ("cachetools", "tfc.fs.BlockCache(2, 8)"),
    "gcs": ("gcsfs", "tfc.fs.GCS(token='anon')"),
    "prometheus": ("prometheus_client", "tfc.monitoring.PrometheusCollector()"),
    "tables": ("pyarrow", "import tfcffi.data.scoring"),
}


@pytest.mark.parametrize("extra", USES)
def test_a_missing_extra_names_its_install_command(extra, tmp_path):
    module, use = USES[extra]
    code = f"import sys; sys.modules[{module!r}] = None; {use}"
    assert f"pip install 'tfcffi[{extra}]'" in run_python(code, returncode=1, cwd=tmp_path).stderr
    packages = re.search(rf"^{extra} = (.*)", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert f'"{module}' in packages[1]


def test_convert_says_how_to_install_keras(tmp_path):
    (tmp_path / "model.keras").write_bytes(b"PK")
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/keras.py").write_text("raise ModuleNotFoundError('No module named keras')")
    code = """
        import sys
        from tfcffi.cli.main import main
        sys.path.insert(0, "hidden")
        sys.exit(main(["convert", "model.keras", "out"]))
    """
    assert "pip install --upgrade keras" in run_python(code, returncode=1, cwd=tmp_path).stderr
