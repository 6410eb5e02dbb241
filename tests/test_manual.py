"""The examples and the code in the manual run, and its commands print what it shows."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, default_environment, run_python

import tfcffi as tfc
from tfcffi.capi.library import release
from tfcffi.installation import openvino_library

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"```.*?```|`[^`]*`", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CONSOLE = re.compile(r"^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND_AND_OUTPUT = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# Pages that run an existing model tell their reader to write it with this example.
SETUP = "examples/house_prices.py"


@pytest.fixture(scope="module")
def house_prices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("house_prices")
    subprocess.run([sys.executable, ROOT / SETUP], cwd=folder, check=True, capture_output=True)
    return folder


def output_of(command, folder):
    program, *arguments = shlex.split(command, comments=True)
    start = [sys.executable, "-m", "tfcffi"] if program == "tfcffi" else [program]
    result = subprocess.run(
        [*start, *arguments], cwd=folder, capture_output=True, text=True, env=default_environment()
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_code_in_page_runs_without_a_warning(page, tmp_path, house_prices):
    if page.name == "fast-models.md" and openvino_library() is None:
        pytest.skip("the extra `fast` is not installed")
    if SETUP in page.read_text():
        shutil.copytree(house_prices, tmp_path, dirs_exist_ok=True)
    (tmp_path / "page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    code = "import runpy; runpy.run_path('page.py', run_name='__main__')"
    printed = run_python(code, prelude="", cwd=tmp_path).stderr
    # As those pages say, XLA and the distributed runtime of older releases ignore the log level.
    assert printed == "" or (page.name in ("clusters.md", "functions.md") and release() < (2, 20))


def test_readme_runs_an_existing_model_in_three_lines_and_with_two_commands(tmp_path, house_prices):
    shutil.copytree(house_prices, tmp_path, dirs_exist_ok=True)
    readme = (ROOT / "README.md").read_text()
    code = BLOCK.findall(readme)[0]
    assert run_python(code, prelude="", cwd=tmp_path).stdout == code.partition("  # ")[2]

    show, score = re.findall(r"^tfcffi (?:show|score) .*", readme, re.MULTILINE)
    assert "output  price" in output_of(show, tmp_path)
    output_of(score, tmp_path)
    assert (tmp_path / "prices.csv").read_text() == '"id","price"\n"007",170\n"008",270\n'


@pytest.mark.parametrize("name", ["command-line.md", "scoring.md"])
def test_commands_print_what_the_page_shows(name, house_prices):
    blocks = CONSOLE.findall((ROOT / "docs" / name).read_text())
    commands = COMMAND_AND_OUTPUT.findall("".join(blocks))
    assert commands
    for command, shown in commands:
        shown = shown.replace("/home/me", str(house_prices))
        shown = re.sub(r"(?<=TensorFlow )[\d.]+", tfc.tf_version(), shown)
        assert output_of(command, house_prices) == shown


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
