import io
import json
import os
import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same, run_python

import tfcffi as tfc
from tfcffi import Spec, ops
from tfcffi.cli.main import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    w = tfc.Variable([[1.0], [10.0]])
    signatures = {
        "serving_default": tfc.function(lambda x: {"y": x @ w}, signature=[Spec([None, 2])]),
        "pair": tfc.function(
            lambda a, b: {"sum": a + b, "file": a.astype(tfc.bfloat16)},
            signature=[Spec([None], tfc.int32), Spec([], tfc.int32)],
        ),
        "echo": tfc.function(lambda text: {"same": text}, signature=[Spec([None], tfc.string)]),
    }
    tfc.SavedModel.export(folder / "model" / "1", signatures)
    with tfc.Graph().as_default() as graph:
        x = ops.Placeholder(tfc.float32, (None,), name="x")
        ops.Neg(ops.Square(x, name="squared"), name="y")
    graph.save(folder / "graph.pbtxt")
    tfc.Checkpoint.save(folder / "saved" / "c", {"w": w, "odd\x1b[2J\n": 1})
    return folder


@pytest.fixture
def tfcffi(folder, capsys, monkeypatch):
    """Runs the command in this process, and gives its output, or with `fails`, its one error."""
    monkeypatch.chdir(folder)

    def run(*arguments, fails=False):
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        if fails:
            assert status and not out and err.startswith("tfcffi: error: ") and err.count("\n") == 1
            return err
        assert (status, err) == (0, "")
        return json.loads(out) if "--json" in arguments else out

    return run


def test_info_names_the_library_version_and_devices(tfcffi):
    facts = tfcffi("info", "--json")
    assert facts["tensorflow"] == tfc.tf_version() and Path(facts["library"]).is_file()
    assert all(each in tfcffi("info") for each in (facts["library"], "device:CPU:0"))


def test_show_describes_a_model(tfcffi, folder):
    assert "signature serving_default\n  input   x  float32  [?, 2]\n" in tfcffi("show", "model")
    facts = tfcffi("show", "model", "--json")
    assert (facts["kind"], facts["path"]) == ("saved_model", f"{folder}/model/1")
    (graph,) = facts["graphs"]
    assert graph["tags"] == ["serve"] and len(graph["signatures"]) == 3
    assert graph["signatures"]["serving_default"]["outputs"]["y"]["shape"] == [None, 1]


@pytest.mark.parametrize("path", ["model", "graph.pbtxt"])
def test_show_says_what_runs_where(tfcffi, path):
    explanation = tfc.SavedModel(path, optimize=True, engine="tensorflow").explain()
    command = "show", path, "--optimize", "--engine", "tensorflow"
    assert tfcffi(*command) == f"{tfcffi('show', path)}\n{explanation}\n"
    assert tfcffi(*command, "--json")["placement"] == explanation


def test_show_describes_a_graph(tfcffi):
    facts = tfcffi("show", "graph.pbtxt", "--json")
    vector = {"dtype": "float32", "shape": [None]}
    assert (facts["inputs"], facts["outputs"]) == ({"x": vector}, {"y": vector})
    assert "3 operations" in tfcffi("show", "graph.pbtxt")


@pytest.mark.parametrize("path", ["saved", "saved/c", "saved/c.index"])
def test_show_describes_a_checkpoint_and_keeps_its_keys_as_text(tfcffi, path):
    assert tfcffi("show", path, "--json")["values"]["w"] == {"dtype": "float32", "shape": [2, 1]}
    assert "\n  odd\\x1b[2J\\n  int32    []\n" in tfcffi("show", path)


@pytest.mark.parametrize(("path", "op"), [("model", "VarHandleOp"), ("graph.pbtxt", "Square")])
def test_show_draws(tfcffi, path, op):
    picture = tfcffi("show", "--dot", path)
    assert picture.startswith("digraph") and op in picture


def test_run_prints_arrays(tfcffi):
    assert tfcffi("run", "model", "x=[[1, 2]]") == "y: float32 [1, 1]\n[[21.]]\n"


@pytest.mark.parametrize(
    "argument",
    ["x=[[1,2]]", "[[1, 2]]", "x = [[1., 2.,]] ", "x=((1, 2),)", '{"x": [[1, 2e0]]}', "-", "x=-"],
)
def test_run_takes_inline_values(tfcffi, monkeypatch, argument):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"x": [[1, 2]]}')))
    assert tfcffi("run", "model", "--optimize", argument, "--json") == {"y": [[21]]}


def test_run_takes_files(tfcffi, tmp_path):
    x = np.array([[1, 2]], ">f8")
    np.save(tmp_path / "a=1.npy", x)
    np.savez(tmp_path / "unnamed.npz", x)
    np.savez_compressed(tmp_path / "named.npz", x=x)
    np.savez(tmp_path / "several.npz", other=x * 2, wanted=x)
    (tmp_path / "bare.json").write_text("[[1, 2]]\r\n", encoding="utf-8-sig")
    (tmp_path / "object.JSON").write_text('{"x": [[1, 2]]}', encoding="utf-16")
    names = ["a=1.npy", "unnamed.npz", "named.npz", "several.npz[wanted]"]
    names += ["bare.json", "object.JSON"]
    for name in names:
        for argument in (f"{tmp_path}/{name}", f"x={tmp_path}/{name}"):
            assert tfcffi("run", "model", argument, "--json") == {"y": [[21]]}
    assert "choose one" in tfcffi("run", "model", f"x={tmp_path}/several.npz", fails=True)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("text=héllo = 1", ["héllo = 1"]),
        ("text=123", ["123"]),
        ("text=", [""]),
        ('text="data.json"', ["data.json"]),
        ("text=['a', \"b\"]", ["a", "b"]),
        ('text=[{"b64": "/wA="}]', [{"b64": "/wA="}]),
    ],
)
def test_run_takes_text(tfcffi, argument, expected):
    assert tfcffi("run", "model", "-s", "echo", argument, "--json") == {"same": expected}


@pytest.mark.parametrize("key", ["", "text="])
@pytest.mark.parametrize("name", ["reviews.csv", "my reviews", "folder/", "mistyped.TXT"])
def test_a_path_is_not_taken_for_text(tfcffi, folder, tmp_path, monkeypatch, key, name):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    for file in ("reviews.csv", "my reviews"):
        Path(file).write_text("good")
    command = "run", folder / "model", "-s", "echo", "--json"
    words = shlex.split(tfcffi(*command, key + name, fails=True))
    as_bytes, _, as_text = (word for word in words if word.startswith("text="))
    assert tfcffi(*command, as_text) == {"same": [name]}
    if Path(name).is_file():
        assert tfcffi(*command, as_bytes) == {"same": ["good"]}


def test_a_value_named_for_one_input_does_not_feed_another(tfcffi, tmp_path):
    (tmp_path / "in.json").write_text('{"a": 5}')
    np.savez(tmp_path / "in.npz", a=5)
    command = "run", "model", "-s", "pair", "--json", "a=[1]"
    for path in (tmp_path / "in.json", tmp_path / "in.npz"):
        assert f"type 'b={path}[a]'" in tfcffi(*command, f"b={path}", fails=True)
        assert tfcffi(*command, f"b={path}[a]")["sum"] == [6]
    assert "nothing named 'b'" in tfcffi(*command, 'b={"other": 5}', fails=True)


def test_run_takes_raw_bytes_and_never_drops_any(tfcffi, tmp_path):
    (tmp_path / "image").write_bytes(b"\xff\0")
    arguments = "run", "model", "-s", "echo", f"@{tmp_path}/image"
    assert tfcffi(*arguments, "--json") == {"same": [{"b64": "/wA="}]}
    assert "ends in a NUL" in tfcffi(*arguments, "-o", tmp_path / "out.npz", fails=True)


def test_run_writes_npz_that_needs_no_pickle(tfcffi, tmp_path):
    out = tmp_path / "out.npz"
    assert tfcffi("run", "model", "a=[1,2]", "-s", "pair", "b=-5", "-o", out) == ""
    with np.load(out) as saved:
        assert_same(saved["sum"], np.array([-4, -3], np.int32))
        assert_same(saved["file"], np.array([1, 2], np.float32))
    tfcffi("run", "model", "-s", "echo", "hi", "-o", out)
    assert tfcffi("run", "model", "-s", "echo", f"text={out}", "--json") == {"same": ["hi"]}


def test_small_integers_stay_integers(tfcffi, tmp_path):
    same = tfc.function(lambda x: {"y": x}, signature=[Spec([None], tfc.int4)])
    tfcffi("run", tfc.SavedModel.export(tmp_path / "m", same), "[-3]", "-o", tmp_path / "y.npz")
    with np.load(tmp_path / "y.npz") as saved:
        assert_same(saved["y"], np.array([-3], np.int8))


def test_run_feeds_and_fetches_a_graph(tfcffi):
    assert tfcffi("run", "graph.pbtxt", "3", "--json") == {"y": [-9]}
    fetches = "--fetch", "squared", "--fetch", "y:0"
    assert tfcffi("run", "graph.pbtxt", "x:0=[2]", *fetches, "--json") == {
        "squared": [4],
        "y:0": [-4],
    }


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_input_is_run_as_code_or_unpickled(tfcffi, tmp_path):
    sprung = str(tmp_path / "sprung")
    np.save(tmp_path / "objects.npy", np.array([Trap(sprung)]))
    np.savez(tmp_path / "objects.npz", x=np.array([Trap(sprung)]))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(Trap(sprung)))
    for value in (*tmp_path.iterdir(), f"[__import__('os').mkdir({sprung!r})]"):
        tfcffi("run", "model", f"x={value}", fails=True)
    assert not os.path.exists(sprung)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("dance", "invalid choice"),
        ("show nowhere", "nowhere does not exist"),
        ("show saved --dot", "no graph to draw"),
        ("show model --tags train", "choose the tags ['serve']"),
        ("show model --json --dot", "not allowed"),
        ("run saved", "cannot run"),
        ("run model", "needs 'x' (float32 of shape (None, 2))"),
        ("run model x=[1,2]", "got shape (2,)"),
        ("run model x=1,5", "'1,5' for 'x' is not a number"),
        ("run model x=[[1,2],[3]]", "differ in length"),
        ("run model x=@cat.JPG", "such as cat.JPG, use `tfcffi score`"),
        ("run model rows.csv", "such as rows.csv, use `tfcffi score`"),
        ("run model x=absent.npy", "absent.npy"),
        ("run model x=[[1,2]] x=[[1,2]]", "given twice"),
        ('run model {"x":1,"x":2}', "repeats"),
        ("run model -s pair [1]", "Say which input"),
        ("run model -s pair a=[1.5] b=1", "would change its value"),
        ("run model -s echo txt=hello", "no input 'txt', only 'text'"),
        ("run model -s nope", "only 'echo', 'pair'"),
        ("run model --fetch z", "no output 'z'"),
        ("run model --timeout -1", "positive"),
        ("run model [[1,2]] -o out.csv", "must end in .npz"),
        ("run model [[1,2]] -o absent/out.npz", "absent does not exist"),
        ("run graph.pbtxt", "must feed"),
        ("run graph.pbtxt z=1", "no operation named 'z'"),
        ("run model x=" + "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:40],
)
def test_errors_are_one_line(tfcffi, arguments, message):
    assert message in tfcffi(*arguments.split(), fails=True)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.json"])
def test_a_truncated_input_file_is_named(tfcffi, tmp_path, name):
    path, x = tmp_path / name, np.ones((1, 2))
    {"npy": np.save, "npz": np.savez}.get(name[2:], lambda *_: path.write_text("[[1, 2]]"))(path, x)
    whole = path.read_bytes()
    for size in (0, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert name in tfcffi("run", "model", path, fails=True)


@pytest.mark.slow
def test_as_a_program_it_is_silent_and_survives_a_closed_pipe(folder):
    command = [sys.executable, "-m", "tfcffi", "run", folder / "model", "[[1, 2]]", "--json"]
    quiet = {name: value for name, value in os.environ.items() if not name.startswith("TF_CPP_")}
    result = subprocess.run(command, capture_output=True, env=quiet, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, b'{"y": [[21.0]]}\n', b"")
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=quiet, timeout=120)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_help_lists_every_command_without_loading_the_runtime(tfcffi):
    result = run_python(
        """
        import sys
        from tfcffi.cli.main import main
        try:
            main(["--help"])
        finally:
            assert "tfcffi.capi" not in sys.modules
        """,
        prelude="",
    )
    for command in ("info", "show", "convert", "run", "worker"):
        assert command in result.stdout and f"usage: tfcffi {command}" in tfcffi(command, "--help")


@pytest.mark.slow
def test_every_published_artefact_is_shown_and_the_graphs_run(tfcffi, tmp_path):
    published = Path(os.environ.get("TFCFFI_SHARED", ROOT.parent / "shared")) / "models"
    if not published.is_dir():
        pytest.skip("The third-party models are absent")
    for model in published.glob("*/saved_model.pb"):
        assert tfcffi("show", model.parent, "--json")["graphs"][0]["signatures"]
    assert list(tfcffi("show", published / "regression_checkpoint", "--json")["values"]) == [*"Wb"]
    for path, shapes, expected in [
        ("cifar_frozen/frozen_model.pb", {"Input": (1, 32, 32, 3)}, [-0.02729, -0.0671, 0.00796]),
        ("lstm_frozen/frozen.pb", {"X": (1, 784), "keep_prob": ()}, [4.99584, 3.00055, -1.91531]),
        ("axpy_pbtxt/test_axpy.pbtxt", {"x": (2, 3), "y": (2, 3)}, [6, 6, 6]),
    ]:
        np.savez(tmp_path / "ones.npz", **{key: np.ones(shape) for key, shape in shapes.items()})
        (scores,) = tfcffi("run", published / path, tmp_path / "ones.npz", "--json").values()
        assert scores[0][:3] == pytest.approx(expected, abs=1e-4)
