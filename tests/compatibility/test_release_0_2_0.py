"""Programs from the manual of release 0.2.0 still run, and the files that it wrote still open.

`write_0_2_0.py` shows what is in those files.
"""

import dataclasses
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, run_python

import tfcffi as tfc
from tfcffi.capi.library import release

FOLDER = Path(__file__).with_name("0.2.0")
PAGES = [
    *("README", "clusters", "devices", "extending", "filesystems", "from-tensorflow", "functions"),
    *("gradients", "graphs", "models", "monitoring", "runtime", "tensors"),
]

CHECKPOINT = {
    "a.b/c": np.int64(2**40),
    "by_id/3/0": np.array([True, False]),
    "by_id/3/1": np.ones((0, 2), np.int8),
    "layers/0/bias": np.array([0.5, 1.5], ml_dtypes.bfloat16),
    "layers/0/kernel": np.float32([[1, 2], [3, 4]]),
    "moments/mean": np.float64([0.1, 0.2]),
    "moments/variance": np.complex64([1 + 2j]),
    "step": np.int32(10),
    "words": np.array(["café".encode(), b"", b"\xff\x00"], object),
}
TITLE = np.array("café".encode(), object)
# Each signature's inputs and outputs.
CALLS = {
    "serving_default": (
        {"x": [[1.0, 0.0, 1.0]]},
        {
            "scores": np.float32([[6.5, 7.5]]),
            "shifted": np.float32([[16.5, 27.5]]),
            "both_0": np.float32(2),
            "both_1": TITLE,
        },
    ),
    "look_up": (
        {"words": ["blue", "red", "green", "pink"]},
        {
            "ids": np.int64([2, 0, 1, 9]),
            "vectors": np.float32([[3, 4], [1, 2], [0, 0], [0, 0]]),
            "prices": np.float32([2.5, 0, 1.5, 0]),
            "large": np.uint8([6, 1, 0, 6]),
        },
    ),
    "loop": ({"steps": 3}, {"output_0": np.int32(3), "output_1": np.float32([3.5, 0.5])}),
    "count": ({}, {"calls": np.int64(8)}),
}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_every_block_of_its_manual_runs_unchanged(page, tmp_path):
    (tmp_path / "page.py").write_text((FOLDER / "manual" / f"{page}.txt").read_text())
    code = "import runpy; runpy.run_path('page.py', run_name='__main__')"
    printed = run_python(code, prelude="", cwd=tmp_path).stderr
    # Nothing can silence the distributed runtime of older releases.
    assert printed == "" or (page == "clusters" and release() < (2, 20))


def exported_again(path, folder):
    return tfc.SavedModel(tfc.SavedModel.export(folder, dict(tfc.load(path).signatures)))


@pytest.mark.parametrize(
    "open_model",
    [
        lambda path, _: tfc.SavedModel(path),
        lambda path, _: tfc.SavedModel(path, optimize=True),
        lambda path, _: tfc.load(path),
        exported_again,
    ],
    ids=["served", "optimized", "loaded", "exported again"],
)
def test_every_signature_of_its_model_gives_the_same_results(open_model, tmp_path):
    model = open_model(FOLDER / "model", tmp_path)
    assert model.signatures.keys() == CALLS.keys()
    for key, (inputs, expected) in CALLS.items():
        results = model.signatures[key](**inputs)
        assert results.keys() == expected.keys()
        for name, value in expected.items():
            assert_same(results[name], value)
    assert model.signatures["count"]()["calls"] == 9


def test_its_model_has_its_variables_and_can_be_fine_tuned():
    net = tfc.load(FOLDER / "model")
    kernel, bias, title, large, calls = net.variables
    assert kernel.tolist() == [[1, 2], [3, 4], [5, 6]] and bias.tolist() == [0.5, -0.5]
    assert (title.item(), calls.item()) == (TITLE.item(), 7)
    assert_same(large.numpy(), (np.arange(2**18 + 1) % 7).astype(np.uint8))
    assert list(map(id, net.trainable_variables)) == [id(kernel), id(bias)]
    with tfc.GradientTape() as tape:
        total = net.signatures["loop"](steps=3)["output_1"].sum()
    tfc.optimizers.SGD([bias], learning_rate=1).apply(tape.gradient(total, [bias]))
    assert net.signatures["serving_default"](x=[[0, 0, 0]])["scores"].tolist() == [[-2.5, -3.5]]


def test_its_model_opens_as_a_checkpoint_with_its_tables():
    saved = tfc.Checkpoint(FOLDER / "model")
    assert saved["variable_0"].tolist() == [[1, 2], [3, 4], [5, 6]]
    vocabulary = zip(saved["table_4-keys"], saved["table_4-values"], strict=True)
    assert dict(vocabulary) == {b"red": 0, b"green": 1, b"blue": 2}


def test_its_checkpoint_has_every_value():
    checkpoint = tfc.Checkpoint(FOLDER / "training")
    assert list(checkpoint) == list(CHECKPOINT)
    for key, value in CHECKPOINT.items():
        assert_same(checkpoint[key], value)
    assert tfc.Checkpoint(FOLDER / "training/step-9")["step"] == 9


def test_its_checkpoint_restores_nested_variables():
    @dataclasses.dataclass
    class Layer:
        kernel: tfc.Variable
        bias: tfc.Variable

    blank = {
        key: tfc.Variable(np.full_like(value, b"?" if value.dtype == object else 0))
        for key, value in CHECKPOINT.items()
    }
    state = {
        "layers": [Layer(blank["layers/0/kernel"], blank["layers/0/bias"])],
        "moments": {"mean": blank["moments/mean"], "variance": blank["moments/variance"]},
        "by_id": {3: (blank["by_id/3/0"], blank["by_id/3/1"])},
        **{key: blank[key] for key in ("words", "a.b/c", "step")},
    }
    tfc.Checkpoint(FOLDER / "training").restore(state)
    for key, value in CHECKPOINT.items():
        assert_same(blank[key].numpy(), value)


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
def test_its_graph_runs_with_its_functions_and_loop(name):
    with tfc.Session(tfc.Graph.load(FOLDER / name)) as session:
        assert_same(session.run("layer/y:0", {"x": [[2, 1]]}), np.float32([[4, 0]]))
        assert_same(session.run("power:0", {"x": [[2, 1]]}), np.float32([[64, 0]]))
        assert session.run("power:0", {"x": [[0, 1]], "exponent": 5}).tolist() == [[32, 1]]
    assert tfc.SavedModel(FOLDER / name)(x=[[2, 1]])["power"].tolist() == [[64, 0]]
    loaded = tfc.load(FOLDER / name).signatures["serving_default"]
    assert loaded(x=[[2, 1]])["power"].tolist() == [[64, 0]]
