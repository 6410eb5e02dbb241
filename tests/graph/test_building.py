import copy
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, growth_mib

import tfcffi as tfc
from tfcffi import errors, ops


def test_a_placeholder_and_its_consumer_describe_themselves(graph):
    feed = ops.Placeholder(tfc.int32, name="feed")
    node = feed.operation
    assert (node.name, node.type, node.device, node.outputs[0]) == ("feed", "Placeholder", "", feed)
    assert not (node.inputs or node.control_inputs or node.control_outputs or feed.consumers)
    total = ops.AddN([feed, 3], name="add").operation
    assert total.attrs == {"N": 2, "T": tfc.int32}
    assert feed.consumers == [(total, 0)]
    assert total.inputs[1].consumers == [(total, 1)]
    assert graph["add"] is total and graph["feed:0"] is feed
    assert [each.name for each in graph] == ["feed", "Const", "add"]
    assert [each.name for each in graph.to_graph_def().node] == ["feed", "Const", "add"]
    with pytest.raises(errors.InvalidArgumentError, match=r"'add'.*'missing'"):
        total.attr("missing")


def test_names_are_looked_up_with_a_checked_index(graph):
    parts = ops.Split(0, [1, 2], 2, name="parts")
    assert graph["parts:1"] is parts[1] and graph.output("parts") is parts[0]
    assert graph.operation("parts:1") is graph["parts"]
    assert "parts:1" in graph and "parts:2" not in graph and "other" not in graph
    with pytest.raises(IndexError, match="has 2 outputs"):
        graph["parts:2"]
    with pytest.raises(errors.NotFoundError, match="Did you mean parts"):
        graph["prats"]
    for name in ("parts:-1", "parts:x", "parts\0"):
        with pytest.raises(errors.InvalidArgumentError):
            graph[name]


def test_names_are_scoped_and_made_unique(graph):
    with graph.name_scope("outer"), graph.name_scope("inner"):
        names = [ops.NoOp(name="step").name for _ in range(3)]
    assert names == ["outer/inner/step", "outer/inner/step_1", "outer/inner/step_2"]
    assert ops.NoOp().name == "NoOp"
    for name in ("", "a b", "x:0", "^x", "_x"):
        with pytest.raises(errors.InvalidArgumentError, match="not a valid name"):
            ops.NoOp(name=name)


def test_shapes_only_become_more_exact(graph):
    x = ops.Placeholder(tfc.float32)
    assert x.shape is None
    for given, known in [((2, None), (2, None)), ((None, 3), (2, 3)), (None, (2, 3))]:
        x.set_shape(given)
        assert x.shape == known
    for bad in [(2, 5), (2, 3, 1), (1,) * 255, (2**62, 4)]:
        with pytest.raises(errors.InvalidArgumentError):
            x.set_shape(bad)


def test_a_refused_op_leaves_no_trace(graph):
    two, three = (ops.Placeholder(tfc.float32, (size,)) for size in (2, 3))
    with pytest.raises(errors.InvalidArgumentError, match=r"AddV2.*2 and 3"):
        ops.AddV2(two, three, name="sum")
    with pytest.raises(errors.InvalidArgumentError):
        ops.AddN([])
    assert len(graph) == 2
    assert ops.AddV2(two, two, name="sum").name == "sum:0"


def test_devices_colocation_and_control_inputs_reach_the_node(graph):
    first, second = ops.NoOp(name="first"), ops.Placeholder(tfc.int32, name="second")
    with (
        tfc.device("CPU:1"),
        graph.colocate_with(first),
        graph.colocate_with(second),
        graph.control_dependencies([first]),
        graph.control_dependencies([second]),
    ):
        last = ops.NoOp()
        with graph.control_dependencies(None):
            free = ops.NoOp()
    assert last.device == "/device:CPU:1" == second.to("CPU:1").device
    assert last.attr("_class") == [b"loc:@first", b"loc:@second"]
    assert set(last.control_inputs) == {first, second.operation}
    assert first.control_outputs == (last,) and not free.control_inputs


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("bunny\0", b"bunny\0"),
        (2**40, 2**40),
        (0.5, 0.5),
        (True, True),
        (tfc.complex128, tfc.complex128),
        (["a", ""], [b"a", b""]),
        ([1, 2], [1, 2]),
        ([0.5], [0.5]),
        ([False, True], [False, True]),
        ([tfc.int8, tfc.string], [tfc.int8, tfc.string]),
        ([], []),
    ],
)
def test_attrs_read_back_as_python_values(graph, given, read):
    assert tfc.Op("NoOp", _value=given)().attr("_value") == read


def test_shape_tensor_and_function_attrs_read_back(graph):
    assert ops.Placeholder(tfc.int8, (17, None)).operation.attr("shape") == (17, None)
    assert ops.Placeholder(tfc.int8).operation.attr("shape") is None
    queue = ops.FIFOQueueV2([tfc.int8] * 2, [(1, 3), (2, 4, 6)])
    assert queue.operation.attr("shapes") == [(1, 3), (2, 4, 6)]
    arrays = [np.arange(3, dtype=np.int8), np.array([b"a\0"], object)]
    for read, given in zip(tfc.Op("NoOp", _all=arrays)().attr("_all"), arrays, strict=True):
        assert_same(read, given)
    x = ops.Placeholder(tfc.float32)
    function = tfc.Function.from_graph("Negate", [x], [-x])
    call = ops.PartitionedCall([x], [tfc.float32], function)[0].operation
    assert call.attr("f").name == "Negate" and call.functions == [function]


EXPRESSIONS = [
    lambda x: (x @ x.T + 1)[0, 1:].sum(),
    lambda x: np.float32(2) ** x // 3 - abs(-x).mean(axis=0),
    lambda x: x[x > 2].astype(tfc.int32) % 3 << 1,
    lambda x: x[[1, 0], ::-1].reshape(-1).max(),
    lambda x: x[[1, 0], [0, 2]] + tfc.tensor([1.0, 2.0]),
    lambda x: ops.ConcatV2([x, np.ones((2, 1), np.float32)], 1),
    lambda x: ops.Identity([x[0, 0], 1.0]),
    lambda x: ops.InplaceAdd(x, [0], x[:1]) + x,
]


@pytest.mark.parametrize("shape", [(2, 3), (None, None)])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions_match_eager_code_even_outside_the_block(expression, shape):
    with tfc.Graph().as_default() as graph:
        x = ops.Placeholder(tfc.float32, shape)
    value = np.arange(6, dtype=np.float32).reshape(2, 3)
    with tfc.Session(graph) as session:
        assert_same(session.run(expression(x), {x: value}), expression(tfc.tensor(value)))


def test_values_of_another_graph_or_context_are_refused():
    with tfc.Graph().as_default():
        stranger = ops.Placeholder(tfc.float32, name="stranger")
    variable = tfc.Variable(1.0)
    with tfc.Graph().as_default() as graph:
        x = ops.Placeholder(tfc.float32)
        with pytest.raises(errors.InvalidArgumentError, match="'stranger:0' belongs to another"):
            x + stranger
        with pytest.raises(errors.InvalidArgumentError, match="another graph"):
            graph.control_dependencies([stranger])
        with pytest.raises(TypeError, match=r"tfcffi\.function"):
            x * variable


def test_an_output_has_no_python_value(graph):
    x = ops.Placeholder(tfc.bool, ())
    with pytest.raises(TypeError, match=r"tfcffi\.cond"):
        bool(x)
    for read in (np.asarray, int, float, pickle.dumps):
        with pytest.raises(TypeError):
            read(x)
    with pytest.raises(AttributeError, match="is symbolic"):
        x.numpy()
    assert copy.deepcopy({x: 1})[x] == 1


def test_guards_see_what_is_known_of_symbolic_inputs(graph):
    sizes, kernel = ops.Placeholder(tfc.int32, (4,)), np.ones((1, 1, 1, 1), np.float32)
    assert ops.Conv2DBackpropInput(sizes, kernel, kernel, [1] * 4, "SAME").ndim == 4
    with pytest.raises(errors.InvalidArgumentError, match="must have rank 4"):
        ops.Conv2DBackpropInput(sizes, kernel, ops.Identity(1.0), [1] * 4, "SAME")
    update = ops.ResourceApplyGradientDescent(ops.VarHandleOp(tfc.float64, ()), 0.1, 1.0)
    assert update.attr("T") is tfc.float64


def test_constant_value_folds_what_needs_no_feed(graph):
    x = ops.Placeholder(tfc.float32, (2, 3))
    assert_same((ops.Shape(x) * 2).constant_value(), np.int32([4, 6]))
    assert (x + 1).constant_value() is None


def test_threads_build_one_graph_with_their_own_blocks():
    graph = tfc.Graph()

    def build(number):
        with graph.as_default(), graph.name_scope(f"t{number % 2}"):
            return [ops.NoOp().name for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        names = list(pool.map(build, range(4)))
    assert len(graph) == 800 and all(name.startswith("t1/") for name in names[3])


def test_a_closed_graph_refuses_use_and_frees_its_memory():
    def build():
        with tfc.Graph() as graph, graph.as_default():
            return ops.Identity(np.zeros(2**20, np.float32))

    x = build()
    for use in (lambda: x + 1, lambda: x.consumers, lambda: x.operation.attrs, lambda: x.device):
        with pytest.raises(errors.ClosedError):
            use()
    assert growth_mib(build, 40) < 40


def test_the_picture_has_every_edge_and_keeps_names_as_text(graph):
    x = ops.Placeholder(tfc.float32, (None, 3), name="x")
    with graph.control_dependencies([ops.NoOp()]):
        ops.Neg(x, name="a->b")
    picture = graph.to_dot()
    assert 'n0 -> n2 [label="float32[?, 3]"]' in picture and "n1 -> n2 [style=dashed]" in picture
    definition = graph.to_graph_def()
    definition.node[0].device = '"]; evil [label="&lt;\\N'
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    source = tfc.Graph.from_graph_def(definition).to_dot()
    drawn = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, text=True).stdout
    assert drawn.count('class="node"') == 3 and "&amp;lt;\\N" in drawn


def test_what_a_graph_has_been_asked_keeps_up_as_it_grows(graph):
    x = ops.Placeholder(tfc.float32, name="x")
    assert (graph.operations, x.consumers, "y" in graph) == ([x.operation], [], False)
    graph.operations.clear()
    with pytest.raises(errors.InvalidArgumentError):
        ops.MatMul(np.ones((1, 2), "f4"), np.ones((3, 1), "f4"))
    y = ops.Neg(x, name="y")
    assert [each.type for each in graph] == ["Placeholder", "Const", "Const", "Neg"]
    assert x.consumers == [(y.operation, 0)] and graph["y:0"] is y
