"""Runs the tests of one built wheel on each supported TensorFlow and Python: `nox`."""

import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

ROOT = Path(__file__).parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")["project"]
# TensorFlow 2.18 has no wheel for Python 3.13.
RELEASES = {"3.10": ["2.18", "2.20", "newest"], "3.13": ["2.20", "newest"]}

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.error_on_missing_interpreters = True


@functools.cache
def wheel() -> Path:
    folder = ROOT / ".nox" / "dist"
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", folder, ROOT],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return next(folder.glob("*.whl"))


def requirements() -> list[str]:
    """What the tests need, less tfcffi itself and the wheel that tensorflow-cpu stands in for."""
    extras = [
        each
        for name, listed in PROJECT["optional-dependencies"].items()
        if name not in ("benchmarks", "docs", "lint", "matrix")
        for each in listed
    ]
    return [
        each
        for each in PROJECT["dependencies"] + extras
        if not each.startswith(("tfcffi", "tensorflow"))
    ]


@nox.session
@nox.parametrize(
    "python, tensorflow",
    [
        nox.param(python, release, id=f"{python}-{release}")
        for python, releases in RELEASES.items()
        for release in releases
    ],
)
def tests(session: nox.Session, tensorflow: str) -> None:
    """Test the wheel on one release. Arguments after `--` go to pytest."""
    test_wheel(session, tensorflow)


@nox.session(default=False)
def oldest(session: nox.Session) -> None:
    """Test the wheel on the oldest release, with whichever Python runs nox, up to 3.12."""
    test_wheel(session, "2.18")


def test_wheel(session: nox.Session, tensorflow: str) -> None:
    pin = "" if tensorflow == "newest" else f"=={tensorflow}.*"
    session.install(f"tensorflow-cpu{pin}", *requirements())
    session.install("--no-deps", "--force-reinstall", wheel())  # The environment may be reused.
    if tensorflow == "2.18":  # It would bring a second TensorFlow with it.
        session.install("--no-deps", "tensorflow-text==2.18.*")
    # From outside the checkout, so that the installed wheel is what gets imported.
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        pytest = ["pytest", ROOT / "tests", "--numprocesses", "auto", "--dist", "loadfile"]
        session.run(*pytest, *session.posargs)
