"""The graph functions of the C API that the Python layer does not use, through `capi`."""

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import errors, ops
from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import own
from tfcffi.core.status import checked
from tfcffi.core.text import new_buffer


def endpoint(output):
    return output.operation.pointer, output.index


def plain(struct):
    return struct.oper, struct.index


def node(graph, kind, name, *inputs, **protos):
    """Add a node to a TF_Graph, and give its first output."""
    description = lib.TF_NewOperation(graph, kind.encode(), name.encode())
    for each in inputs:
        if isinstance(each, list):
            lib.TF_AddInputList(description, each, len(each))
        else:
            lib.TF_AddInput(description, each)
    for attr, fields in protos.items():
        data = tfc.protos.AttrValue(**fields).SerializeToString()
        checked(lib.TF_SetAttrValueProto, description, attr.encode(), data, len(data))
    return checked(lib.TF_FinishOperation, description), 0


def number(graph, name, value, dtype=tfc.int32):
    field = "int_val" if dtype is tfc.int32 else "float_val"
    tensor = {"dtype": dtype.number, field: [value]}
    return node(graph, "Const", name, dtype={"type": dtype.number}, value={"tensor": tensor})


def loop(graph, inputs, name, condition, body):
    inputs = ffi.new("TF_Output[]", inputs)  # The runtime keeps this pointer until the end.
    params = ffi.new("TF_WhileParams[]", [checked(lib.TF_NewWhile, graph, inputs, len(inputs))])
    values = range(len(inputs))
    params[0].name = text = ffi.new("char[]", name.encode()) if name else ffi.NULL
    if condition:
        tested = [plain(params[0].cond_inputs[at]) for at in values]
        params[0].cond_output = condition(params[0].cond_graph, *tested)
    if body:
        given = [plain(params[0].body_inputs[at]) for at in values]
        params[0].body_outputs[0 : len(inputs)] = body(params[0].body_graph, *given)
    outputs = ffi.new("TF_Output[]", len(inputs))
    checked(lambda status, _=text: lib.TF_FinishWhile(params, status, outputs))
    return [plain(each) for each in outputs]


def wrapped(graph, endpoints):
    return [graph._operation_at(oper).outputs[index] for oper, index in endpoints]


def less(graph, a, b):
    return node(graph, "Less", "less", a, b)


def advance(graph, a, b):
    total = node(graph, "Add", "sum", a, b)
    return [node(graph, "Add", "next", total, number(graph, "one", 1)), b]


@pytest.fixture
def pair(graph):
    return [ops.Placeholder(tfc.int32, name=name) for name in "ab"]


def test_a_loop_runs_in_a_session_and_as_a_function(graph, pair):
    def condition(inner, a, b):
        assert len(graph) == 2
        return less(inner, a, b)

    results = wrapped(graph, loop(graph.pointer, [*map(endpoint, pair)], "w", condition, advance))
    assert tfc.Session(graph).run(results, {"a": -9, "b": 2}) == [3, 2]
    function = tfc.Function.from_graph("OldLoop", pair, results[:1])
    with tfc.Graph().as_default() as caller:
        assert tfc.Session(caller).run(function(2, 5)) == 8


def test_loops_nest(graph, pair):
    def inner_body(g, i, b):
        return [
            node(g, "Add", "i", i, number(g, "two", 2)),
            node(g, "Add", "b", b, number(g, "one", 1)),
        ]

    def outer_body(g, a, b):
        _, b = loop(g, [a, b], "inner", lambda g, i, b: less(g, i, number(g, "x", 3)), inner_body)
        return [node(g, "Add", "a", a, b), b]

    def outer_condition(g, a, b):
        return less(g, a, number(g, "six", 6))

    ends = loop(graph.pointer, [*map(endpoint, pair)], "outer", outer_condition, outer_body)
    assert tfc.Session(graph).run(wrapped(graph, ends), {"a": 0, "b": 0}) == [8, 3]
    assert "outer/body/inner/cond/x" in graph


def test_unfinished_loops_are_refused(graph, pair):
    inputs = [*map(endpoint, pair)]
    for name, condition, body in [
        ("w", None, advance),
        ("w", less, None),
        ("", less, advance),
        ("w", less, lambda *_: inputs),
    ]:
        with pytest.raises(errors.InvalidArgumentError):
            loop(graph.pointer, inputs, name, condition, body)
    params = ffi.new("TF_WhileParams[]", [checked(lib.TF_NewWhile, graph.pointer, inputs, 2)])
    with pytest.raises(errors.InvalidArgumentError):
        node(params[0].body_graph, "Sigmoid", "mistyped", plain(params[0].body_inputs[0]))
    lib.TF_AbortWhile(params)


def add_gradients(ys, xs, seeds=None, prefix=None):
    graph, found = ys[0].graph, ffi.new("TF_Output[]", len(xs))
    lists = [*map(endpoint, ys)], len(ys), [*map(endpoint, xs)], len(xs)
    lists += ([*map(endpoint, seeds)] if seeds else ffi.NULL,)
    if prefix:
        add = lib.TF_AddGradientsWithPrefix
        checked(lambda status: add(graph.pointer, prefix.encode(), *lists, status, found))
    else:
        checked(lambda status: lib.TF_AddGradients(graph.pointer, *lists, status, found))
    return wrapped(graph, map(plain, found))


def test_a_loop_has_a_gradient(graph):
    i = ops.Placeholder(tfc.float32)
    ends = loop(
        graph.pointer,
        [endpoint(i)],
        "w",
        lambda g, i: less(g, i, number(g, "ten", 10, tfc.float32)),
        lambda g, i: [node(g, "AddN", "next", [i, number(g, "one", 1, tfc.float32)])],
    )
    assert tfc.Session(graph).run(add_gradients(wrapped(graph, ends), [i]), {i: 0}) == [1]


@pytest.mark.parametrize("seed", [None, np.float32([[1, 2], [0, -1]])])
def test_a_product_has_gradients(graph, seed):
    matrix, identity = np.float32([[1, 2], [3, 4]]), np.eye(2, dtype=np.float32)
    x, y = ops.Identity(matrix), ops.Identity(identity)
    found = add_gradients(
        [ops.MatMul(x, y)], [x, y], None if seed is None else [ops.Identity(seed)]
    )
    assert [each.name for each in found] == ["gradients/MatMul:0", "gradients/MatMul_1:0"]
    seed = np.ones_like(matrix) if seed is None else seed
    assert_same(tfc.Session(graph).run(found), np.stack([seed, matrix.T @ seed]))


def test_gradients_can_be_added_twice_and_name_an_op_without_one(graph):
    x, y = ops.Identity(3.0), ops.Identity(7.0)
    product = ops.Mul(x, y)
    found = add_gradients([product], [x]) + add_gradients([product], [y])
    assert tfc.Session(graph).run(found) == [7, 3]
    with pytest.raises(errors.Error, match="NextAfter"):
        add_gradients([ops.NextAfter(x, y)], [x])


@pytest.mark.parametrize(
    ("first", "second", "is_free"),
    [
        ("g", "h", True),
        ("g", "g/sub", True),
        ("g", "g", False),
        ("g/sub", "g", False),
        ("g", "g/MatMul", False),
    ],
)
def test_a_gradient_prefix_must_be_free(graph, first, second, is_free):
    x = ops.Identity([[1.0]])
    y = ops.MatMul(x, x)
    add_gradients([y], [x], prefix=first)
    if is_free:
        assert add_gradients([y], [x], prefix=second)[0].name.startswith(f"{second}/")
    else:
        with pytest.raises(errors.InvalidArgumentError):
            add_gradients([y], [x], prefix=second)


def test_list_lengths_ranks_and_definitions_are_checked(graph):
    x = ops.Placeholder(tfc.float32, (2, 3))
    status = tfc.Status()
    assert lib.TF_OperationOutputListLength(x.operation.pointer, b"bogus", status.pointer) == -1
    assert status.code is tfc.Code.INVALID_ARGUMENT
    with pytest.raises(errors.InvalidArgumentError):
        checked(lib.TF_GraphGetTensorShape, graph.pointer, endpoint(x), ffi.new("int64_t[5]"), 5)
    with pytest.raises(errors.NotFoundError):
        checked(lib.TF_GraphGetOpDef, graph.pointer, b"Absent", new_buffer())


def test_setting_the_class_attr_replaces_colocations(graph):
    first = ops.NoOp(name="first")
    with graph.colocate_with(first):
        assert tfc.Op("NoOp", _class=["loc:@other"])().attr("_class") == [b"loc:@other"]
        with pytest.raises(errors.InvalidArgumentError):
            tfc.Op("NoOp", _class=[])().attr("_class")


def test_attr_metadata_has_sizes(graph):
    queue = ops.FIFOQueueV2([tfc.int8] * 2, [(1, 3), (2, 4, 6)], container="bunny").operation
    for operation, attr, sizes in [
        (queue, "container", (-1, 5)),
        (queue, "capacity", (-1, -1)),
        (queue, "shapes", (2, 5)),
        (ops.FIFOQueueV2([tfc.int8]).operation, "shapes", (0, -1)),
        (ops.Placeholder(tfc.int8, (17, None)).operation, "shape", (-1, 2)),
        (ops.Placeholder(tfc.int8).operation, "shape", (-1, -1)),
    ]:
        found = checked(lib.TF_OperationGetAttrMetadata, operation.pointer, attr.encode())
        assert (found.list_size, found.total_size) == sizes
    with pytest.raises(errors.InvalidArgumentError):
        checked(lib.TF_OperationGetAttrString, queue.pointer, b"capacity", ffi.new("char[8]"), 8)


def to_function(graph, inputs, outputs):
    lists = len(inputs), inputs, len(outputs), outputs
    function = checked(
        lib.TF_GraphToFunction, graph.pointer, b"F", 0, -1, ffi.NULL, *lists, *[ffi.NULL] * 3
    )
    return tfc.Function(own(function, lib.TF_DeleteFunction))


def test_function_endpoints_are_checked(graph):
    x = ops.Placeholder(tfc.int32)
    good, beyond, absent = endpoint(x), (x.operation.pointer, 2), (ffi.NULL, 0)
    for bad, error in [(beyond, errors.OutOfRangeError), (absent, errors.InvalidArgumentError)]:
        for inputs, outputs in [([bad], [good]), ([good], [bad])]:
            with pytest.raises(error):
                to_function(graph, inputs, outputs)
    split = ops.Split(0, x, 2)
    with pytest.raises(errors.InvalidArgumentError, match="single output"):
        to_function(graph, [good, endpoint(split[0])], [])
    with pytest.raises(errors.InvalidArgumentError):
        checked(lib.TF_GraphCopyFunction, graph.pointer, ffi.NULL, ffi.NULL)


def test_placeholder_attrs_and_argument_attrs_reach_the_definition(graph):
    x = tfc.Op("Placeholder", dtype=tfc.int32, _test_attr="value")()
    for position, name in enumerate([b"v1", b"v1", b"v2"]):
        description = lib.TF_NewOperation(graph.pointer, b"Unique", b"n%d" % position)
        lib.TF_AddInput(description, endpoint(x))
        lib.TF_SetAttrPlaceholder(description, b"out_idx", name)
        checked(lib.TF_FinishOperation, description)
    function = to_function(graph, [endpoint(x)], [])
    definition = function.to_function_def()
    assert [each.name for each in definition.signature.attr] == ["v1", "v2"]
    assert definition.arg_attr[0].attr["_test_attr"].s == b"value"
    with pytest.raises(errors.InvalidArgumentError):
        checked(lib.TF_FunctionGetAttrValueProto, function.pointer, b"absent", new_buffer())


def test_listing_functions_stops_at_the_capacity(graph):
    for name in ("One", "Two"):
        tfc.Function.from_graph(name, [], []).add_to(graph)
    for capacity, count in [(0, 0), (1, 1), (5, 2)]:
        found = ffi.new("TF_Function *[5]")
        assert checked(lib.TF_GraphGetFunctions, graph.pointer, found, capacity) == count
        for each in found[0:count]:
            lib.TF_DeleteFunction(each)


@pytest.mark.parametrize(
    ("first", "second", "result"), [([3, 2], [2, 4], [3, 4]), ([3, 2], None, [3, -1])]
)
def test_the_eager_api_infers_shapes(context, first, second, result):
    op = own(checked(lib.TFE_NewOp, context.pointer, b"MatMul"), lib.TFE_DeleteOp, context.pointer)
    given = own(lib.TF_NewShapeAndTypeList(2), lib.TF_DeleteShapeAndTypeList)
    for at, shape in enumerate([first, second]):
        if shape is None:
            lib.TF_ShapeAndTypeListSetUnknownShape(given, at)
        else:
            lib.TF_ShapeAndTypeListSetShape(given, at, shape, len(shape))
    found = ffi.new("TF_ShapeAndTypeList **")
    checked(lib.TFE_InferShapes, op, given, *[ffi.NULL] * 3, found, ffi.NULL)
    shapes = own(found[0], lib.TF_DeleteShapeAndTypeList)
    assert ffi.unpack(shapes.items[0].dims, shapes.items[0].num_dims) == result
