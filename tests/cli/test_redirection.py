"""`tfcffi score` never writes to a file that it reads, however the shell connects the two."""

import os
import subprocess
import sys

import pytest
from support import default_environment

import tfcffi as tfc

pytestmark = pytest.mark.slow

ROWS = "x\n1\n2\n"


@pytest.fixture
def score(tmp_path):
    double = tfc.function(lambda x: {"y": x * 2}, signature=[tfc.Spec((None,))])
    tfc.SavedModel.export(tmp_path / "model", double)
    (tmp_path / "a.csv").write_text(ROWS)
    os.link(tmp_path / "a.csv", tmp_path / "link.csv")

    def run(arguments):
        command = ["sh", "-c", f'"$0" -m tfcffi score model {arguments}', sys.executable]
        return subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
            env=default_environment(),
        )

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        "- -o a.csv < a.csv",
        "- --bad-rows a.csv < a.csv",
        "/dev/stdin --format csv -o a.csv < a.csv",
        "a.csv >> a.csv",
        "- < a.csv >> link.csv",
    ],
)
def test_an_output_that_is_the_input_is_refused(score, tmp_path, arguments):
    result = score(arguments)
    assert result.returncode == 1 and "both an input and an output" in result.stderr
    assert (tmp_path / "a.csv").read_text() == ROWS


def test_bad_rows_cannot_replace_the_redirected_output(score):
    assert "a file of its own" in score("a.csv --bad-rows b.jsonl > b.jsonl").stderr


def test_other_redirections_work(score, tmp_path):
    assert score("- < a.csv > b.csv").returncode == 0
    assert (tmp_path / "b.csv").read_text() == '"y"\n2\n4\n'
