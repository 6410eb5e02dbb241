import os
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run_python

import tfcffi as tfc
from tfcffi import errors, ops

MODELS = Path(os.environ.get("TFCFFI_SHARED", ROOT.parent / "shared")) / "models"


@pytest.fixture
def source():
    with tfc.Graph().as_default() as graph:
        feed = ops.Placeholder(tfc.int32, name="feed")
        scalar = ops.Const(3, tfc.int32, name="scalar")
        with graph.control_dependencies([feed]):
            ops.Neg(scalar, name="neg")
    return graph


def test_a_prefix_names_the_new_nodes_and_keeps_their_wiring(source, graph):
    graph.import_graph_def(source.to_graph_def(), prefix="imported")
    graph.import_graph_def(source, prefix="imported")
    assert graph["imported/neg"].inputs[0] is graph["imported/scalar:0"]
    assert graph["imported_1/neg"].control_inputs == (graph["imported_1/feed"],)


def test_inputs_are_mapped_and_elements_returned(source, graph):
    seven, gate = ops.Identity(7), ops.NoOp()
    output, node, result = graph.import_graph_def(
        source,
        input_map={"scalar:0": seven, "^feed": gate},
        return_elements=["scalar:0", "scalar", "neg:0"],
    )
    assert output is seven and node is graph["scalar"]
    assert result.operation.control_inputs == (gate,)
    assert tfc.Session(graph).run(result) == -7


def test_enclosing_blocks_apply_to_imported_nodes(source, graph):
    gates = {ops.NoOp(), ops.NoOp()}
    with graph.name_scope("a"), graph.control_dependencies(gates), tfc.device("CPU:0"):
        graph.import_graph_def(source)
    assert set(graph["a/scalar"].control_inputs) == gates
    assert graph["a/neg"].device == "/device:CPU:0"


def test_mistaken_names_are_reported(source, graph):
    with pytest.raises(errors.InvalidArgumentError, match="fake:0"):
        graph.import_graph_def(source, input_map={"fake:0": 1})
    for name in ("absent", "absent:0", "neg:5"):
        with pytest.raises(errors.Error, match=name[:3]):
            graph.import_graph_def(source, return_elements=[name])


def test_an_imported_operation_gives_an_op_that_does_the_same(graph):
    ops.ConcatV2([[[1.0]], [[2.0]], [[3.0]]], 1, name="joined")
    op = tfc.Graph.from_graph_def(graph.to_graph_def())["joined"].op
    assert op([ops.Identity([[4.0]]), [[5.0]]], 0).shape == (2, 1)
    assert ops.Neg(np.int8(3)).operation.inputs[0].operation.op().constant_value() == 3


@pytest.mark.parametrize("name", ["g.pb", "g.pbtxt"])
def test_a_saved_graph_loads_here_and_in_tensorflow(source, tmp_path, name, tf):
    source.save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"node {") == name.endswith("txt")
    loaded = tfc.Graph.load(tmp_path / name)
    assert loaded.to_graph_def().node == source.to_graph_def().node
    with tf.Graph().as_default() as theirs:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(loaded._serialized()), name="")
    assert len(tfc.Graph.from_graph_def(theirs.as_graph_def())) == 3


def test_text_loads_however_an_editor_saved_it(source, tmp_path):
    path = tmp_path / "graph.pb"
    source.save(path, text=True)
    path.write_bytes("\ufeff\n# naïve\n".encode() + path.read_bytes().replace(b"\n", b"\r\n"))
    assert len(tfc.Graph.load(path)) == 3


def test_a_tiny_binary_graph_is_not_taken_for_text(tmp_path, graph):
    ops.NoOp(name="n")
    graph.save(tmp_path / "g")
    assert len(tfc.Graph.load(tmp_path / "g")) == 1


@pytest.mark.parametrize(
    "contents",
    [b"", b"\n", b"hello", b"\xff\xfe", b"\0" * 9, b"node { name: 'x' op: 'Nope' }", b"node {"],
)
def test_a_bad_file_is_named(tmp_path, contents):
    (tmp_path / "bad.pb").write_bytes(contents)
    with pytest.raises(errors.Error, match=r"bad\.pb"):
        tfc.Graph.load(tmp_path / "bad.pb")


def test_missing_files_folders_and_saved_models_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        tfc.Graph.load(tmp_path / "absent")
    with pytest.raises(errors.InvalidArgumentError, match="is a folder"):
        tfc.Graph.load(tmp_path)
    model = tfc.protos.SavedModel(saved_model_schema_version=1, meta_graphs=[{}])
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(errors.InvalidArgumentError, match="part of a SavedModel"):
        tfc.Graph.load(tmp_path / "saved_model.pb")


def test_truncated_and_flipped_files_never_crash(tmp_path):
    run_python(
        """
        with tfc.Graph().as_default() as graph:
            x = ops.Placeholder(tfc.float32, (None, 2), name="x")
            tfc.cond(x.sum() > 0, lambda: x @ np.eye(2, dtype="f4"), lambda: -x)
        data, random, refused = graph._serialized(), np.random.default_rng(0), 0
        for at in range(0, len(data), 7):
            flipped = bytearray(data)
            flipped[at] ^= 1 << random.integers(8)
            for damaged in (data[:at], flipped):
                open("damaged.pb", "wb").write(damaged)
                try:
                    loaded = tfc.Graph.load("damaged.pb")
                    loaded.to_dot()
                except tfc.errors.Error as error:
                    assert "damaged.pb" in str(error), error
                    refused += 1
        assert refused > len(data) // 7
        """,
        cwd=tmp_path,
    )


@pytest.mark.skipif(not MODELS.is_dir(), reason="The third-party models are absent")
@pytest.mark.parametrize(
    ("file", "fetch", "feeds", "start"),
    [
        (
            "cifar_frozen/frozen_model.pb",
            "Output:0",
            {"Input:0": np.ones((1, 32, 32, 3))},
            [-0.02729, -0.06710, 0.00796],
        ),
        (
            "lstm_frozen/frozen.pb",
            "output:0",
            {"X:0": np.ones((1, 784)), "keep_prob:0": 1},
            [4.99584, 3.00055, -1.91531],
        ),
        ("axpy_pbtxt/test_axpy.pbtxt", "add", dict.fromkeys("xy", np.ones((2, 3))), [6, 6, 6]),
    ],
)
def test_published_graphs_give_their_known_values(file, fetch, feeds, start):
    with tfc.Session(tfc.Graph.load(MODELS / file)) as session:
        for _ in range(2):
            np.testing.assert_allclose(session.run(fetch, feeds)[0, :3], start, atol=1e-4)
