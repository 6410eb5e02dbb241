"""A Session gives the eager results, and leaves its graph as the user built it."""

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import errors, ops

IMAGE = np.random.default_rng(0).normal(size=(2, 5, 6, 1)).astype(np.float32)
FILTER = np.random.default_rng(1).normal(size=(3, 3, 2, 4)).astype(np.float32)


def pad(x):
    return ops.Pad(x, [[1, 0], [1, 1], [1, 1], [0, 1]])


def convolve(x):
    return ops.Conv2D(x, FILTER, [1, 1, 1, 1], "VALID")


PROGRAMS = {
    "pad before a convolution": lambda x: convolve(pad(x)),
    "one channel": lambda x: ops.Conv2D(x, FILTER[:, :, :1], [1, 2, 2, 1], "SAME"),
    "softmax of NaN": lambda x: ops.Softmax(ops.Sqrt(x.reshape(10, 6) + 1.0)),
    "negative zeros": lambda x: 1.0 / ops.Mul(abs(x.reshape(60, 1)), np.full(64, -0.0, "f4")),
}


@pytest.mark.parametrize("is_called", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_run_gives_the_eager_result(name, is_called):
    program = PROGRAMS[name]
    with tfc.Graph().as_default() as graph:
        x = ops.Placeholder(tfc.float32, IMAGE.shape)
        y = (tfc.function(program) if is_called else program)(x)
    built = graph.to_graph_def()
    assert_same(tfc.Session(graph).run(y, {x: IMAGE}), program(tfc.tensor(IMAGE)), atol=1e-5)
    assert graph.to_graph_def() == built


def test_a_graph_may_grow_between_runs_and_any_value_may_be_fed():
    with tfc.Graph().as_default() as graph, tfc.Session(graph) as session:
        x = ops.Placeholder(tfc.float32, (None, None, None, 1))
        padded = pad(x)
        values = session.run(padded, {x: IMAGE})
        y = convolve(padded)
        results = session.run(y, {x: IMAGE}), session.run(y, {padded: values})
    for result in results:
        assert_same(result, convolve(pad(IMAGE)), atol=1e-5)


def test_a_short_input_to_an_imported_convolution_raises():
    with tfc.Graph().as_default() as graph:
        ops.Identity(FILTER, name="filter")
        ops.Placeholder(tfc.float32, (1, None, None, 2), name="x")
    graph_def = graph.to_graph_def()
    node = graph_def.node.add(name="y", op="Conv2D", input=["x", "filter"])
    node.attr["T"].type, node.attr["padding"].s = tfc.float32.number, b"VALID"
    node.attr["strides"].list.i[:] = [1] * 4
    session = tfc.Session(tfc.Graph.from_graph_def(graph_def))
    with pytest.raises(errors.InvalidArgumentError, match="at least as large as the filter"):
        session.run("y:0", {"x:0": np.ones((1, 2, 9, 2), np.float32)})


@pytest.mark.slow
def test_a_compiled_call_checks_its_indices():
    pick = tfc.function(lambda i: tfc.tensor([1.0, 2.0])[i], jit_compile=True)
    with tfc.Graph().as_default() as graph:
        index = ops.Placeholder(tfc.int32, (1,))
        picked = pick(index)
    session = tfc.Session(graph)
    assert session.run(picked, {index: [1]}).tolist() == [2]
    with pytest.raises(IndexError):
        session.run(picked, {index: [2]})
