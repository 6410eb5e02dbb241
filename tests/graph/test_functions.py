import gc

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import Function, errors, ops
from tfcffi.capi import lib


def integers(count):
    with tfc.Graph().as_default():
        return [ops.Placeholder(tfc.int32, name=name) for name in "abc"[:count]]


def results(function, *inputs):
    """What it gives eagerly, which a graph, a replay and an exported copy must all repeat."""
    eager = [each.tolist() for each in function.call([tfc.tensor(each) for each in inputs])]
    copy = Function.from_function_def(function.to_function_def(), function.functions)
    for each in (function, copy):
        assert [value.tolist() for value in each.replay(inputs)] == eager
        with tfc.Graph().as_default() as graph:
            fetches = each.call([ops.Identity(value) for value in inputs])
        assert [value.tolist() for value in tfc.Session(graph).run(fetches)] == eager
    return eager


def knows(context, name):
    return bool(lib.TFE_ContextHasFunction(context.pointer, name.encode()))


@pytest.fixture(autouse=True)
def _own_context(context):
    """Tests use the same names for different functions."""


def test_it_returns_none_one_or_several_values():
    a, b, c = integers(3)
    with a.graph.as_default():
        ten = ops.Identity(10)
    assert results(Function.from_graph("Ten", [], [ten])) == [10]
    assert Function.from_graph("Negate", [a], [-a])(3).item() == -3
    assert results(Function.from_graph("Sums", [a, b, c], [a + b, a + b + c]), 2, 10, 3) == [12, 15]
    assert Function.from_graph("Nothing", [a], [])(1) is None


def test_inputs_may_pass_through_and_outputs_repeat():
    a, b = integers(2)
    assert results(Function.from_graph("Swap", [a, b], [b, a]), 2, 3) == [3, 2]
    total = ops.AddV2(a, b, name="add")
    twice = Function.from_graph("Twice", [a, b], [total, total])
    assert results(twice, 2, 3) == [5, 5]
    assert [each.name for each in twice.schema.outputs] == ["add", "add_0"]


def test_output_names_win_clashes():
    [a] = integers(1)
    function = Function.from_graph("Named", [a], [-a], output_names=["a"])
    assert (function.schema.inputs[0].name, function.schema.outputs[0].name) == ("a_0", "a")


def test_the_body_may_start_inside_the_graph():
    [a] = integers(1)
    parts = ops.Split(0, a, 3)
    assert results(Function.from_graph("Middle", [a], parts[1]), [1, 2, 3, 4, 5, 6]) == [[3, 4]]
    assert results(Function.from_graph("Ends", [a], parts[::2]), [1, 2, 3]) == [[1], [3]]
    total = parts[0] + parts[2]
    assert results(Function.from_graph("After", parts[::2], [total]), 1, 2) == [3]
    chosen = Function.from_graph("Chosen", parts[::2], [total], operations=[total.operation])
    assert results(chosen, 3, 4) == [7]


def test_a_loop_in_the_body_brings_its_functions():
    a, b = integers(2)
    last, _ = tfc.while_loop(lambda a, b: a < b, lambda a, b: (a + b + 1, b), (a, b))
    assert results(Function.from_graph("Loop", [a, b], [last]), 2, 5) == [8]


def test_targets_run_for_their_effects():
    with tfc.Graph().as_default():
        handle = ops.Placeholder(tfc.resource, ())
        bump = Function.from_graph("Bump", handle, [], targets=ops.AssignAddVariableOp(handle, 1))
    variable = tfc.Variable(1)
    bump(variable)
    assert variable.item() == 2 and bump.is_stateful


def test_mistaken_bodies_are_refused():
    a, b = integers(2)
    total, gate = a + b, -b
    with a.graph.control_dependencies([gate]):
        gated = -a
    for name, inputs, outputs, options, message in [
        ("F", [a, a], [a], {}, "more than once"),
        ("F", [a, b], [a, b], {"output_names": ["x", "x"]}, "duplicate"),
        ("F", [a, b], [a, b], {"output_names": ["x"]}, "2 outputs but 1 names"),
        ("F", [a], [total], {}, "'b' is not among the inputs"),
        ("F", [a], [total], {"operations": [total.operation]}, "not available"),
        ("F", [a, b], [total], {"operations": []}, "neither in the function body"),
        ("F", [a], [gated], {"operations": [gated.operation]}, "control edge"),
        ("F", [a], integers(1), {}, "another graph"),
        ("F", [a], [None], {}, "NoneType"),
        ("F", [a], ["a:3"], {}, "1 outputs"),
        ("", [a], [a], {}, "needs a name"),
        ("MatMul", [a], [a], {}, "name of an op"),
    ]:
        with pytest.raises(errors.Error, match=message):
            Function.from_graph(name, inputs, outputs, **options)


def test_calls_check_their_inputs():
    with tfc.Graph().as_default():
        x = ops.Placeholder(tfc.float32, (None, 2), name="x")
    size = Function.from_graph("Width", [x], [ops.Shape(x)[1]])
    assert (size.inputs, size.outputs) == ([tfc.Spec((None, 2), name="x")], [tfc.Spec((), "int32")])
    for inputs in ([], [[1.0]], [tfc.tensor([[1, 2]])]):
        with pytest.raises(errors.InvalidArgumentError, match="Width"):
            size(*inputs)
    with tfc.Graph().as_default() as graph:
        vague = ops.Placeholder(tfc.float32)
        with pytest.raises(errors.InvalidArgumentError, match="not compatible"):
            tfc.Session(graph).run(size(vague), {vague: [[1, 2, 3]]})
    with pytest.raises(errors.InvalidArgumentError, match="not compatible"):
        tfc.function(lambda x: size(x) + 1, signature=[tfc.Spec(None)])([[1.0, 2.0, 3.0]])


def test_name_description_state_and_attrs_survive_export():
    [a] = integers(1)
    function = Function.from_graph("Plain", [a], [-a], description="Negates.", append_hash=True)
    function.set_attr("_noinline", True)
    copy = Function.from_function_def(function.to_function_def().SerializeToString())
    assert copy.name == function.name and len(copy.name) > len("Plain_")
    assert (copy.schema.op_def.description, copy.attrs) == ("Negates.", {"_noinline": True})
    assert not copy.is_stateful
    assert Function.from_graph("Random", [a], [ops.RandomUniform(a, tfc.float32)]).is_stateful
    function(1)
    with pytest.raises(errors.FailedPreconditionError, match="cannot change"):
        function.set_attr("_noinline", False)
    for damaged in (b"\0\0\0\0", b""):
        with pytest.raises(errors.InvalidArgumentError):
            Function.from_function_def(damaged)


def test_a_function_with_attr_parameters_is_called_as_an_op():
    definition = tfc.protos.FunctionDef(
        signature={
            "name": "Generic",
            "input_arg": [{"name": "x", "type_attr": "T"}],
            "output_arg": [{"name": "y", "type_attr": "T"}],
            "attr": [{"name": "T", "type": "type"}],
        },
        ret={"y": "n:y:0"},
    )
    definition.node_def.add(name="n", op="Neg", input=["x"]).attr["T"].placeholder = "T"
    op = tfc.Op(Function.from_function_def(definition).schema)
    assert (op(2).item(), op(0.5).item()) == (-2, -0.5)
    with tfc.Graph().as_default() as graph:
        assert tfc.Session(graph).run(op(2)) == -2


def test_a_paired_gradient_is_recorded_and_used(graph):
    x, seed = ops.Placeholder(tfc.float32), ops.Placeholder(tfc.float32)
    gradient = Function.from_graph("Triple", [x, seed], [seed * 3])
    functions = [Function.from_graph(name, [x], [-x]) for name in ("First", "Second")]
    for function in functions * 2:
        if function.gradient is None:
            function.gradient = gradient
        function.add_to(graph)
    pairs = graph.to_graph_def().library.gradient
    assert {each.function_name: each.gradient_func for each in pairs} == {
        "First": "Triple",
        "Second": "Triple",
    }
    assert tfc.Graph.from_graph_def(graph).functions["First"].gradient.name == "Triple"
    slope = ops.SymbolicGradient([1.0, 2.0], [tfc.float32], functions[0])
    assert tfc.Session(graph).run(slope) == [6]
    rival = Function.from_graph("First", [x], [-x])
    rival.gradient = functions[1]
    with pytest.raises(errors.InvalidArgumentError):
        rival.add_to(graph)


def test_graphs_list_and_remove_functions(graph):
    x = ops.Placeholder(tfc.float32)
    idle, used = (Function.from_graph(name, [x], [-x]) for name in ("Idle", "Used"))
    idle.add_to(graph)
    used(x)
    assert sorted(tfc.Graph.from_graph_def(graph.to_graph_def()).functions) == ["Idle", "Used"]
    idle.remove_from(graph)
    assert list(graph.functions) == ["Used"]
    with pytest.raises(errors.InvalidArgumentError):
        idle.remove_from(graph)
    with pytest.raises(errors.FailedPreconditionError, match="still calls"):
        used.remove_from(graph)


def test_contexts_keep_a_function_across_cache_clears_until_it_is_removed(either_context):
    with tfc.Graph().as_default():
        x = ops.Placeholder(tfc.float32)
    square, matrix = Function.from_graph("Squared", [x], [ops.MatMul(x, x)]), [[1.0, 2], [3, 4]]
    for _ in range(2):
        assert_same(square(matrix), np.float32([[7, 10], [15, 22]]))
        either_context.clear_caches()
    with Function.from_context("Squared") as fetched:
        assert fetched.to_function_def() == square.to_function_def()
        assert_same(fetched(matrix), square(matrix))
    assert square.debug_info().DESCRIPTOR.name == "GraphDebugInfo"
    square.remove_from(either_context)
    assert not knows(either_context, "Squared")
    with pytest.raises(errors.NotFoundError):
        Function.from_context("Squared")
    assert square(matrix).shape == (2, 2)
    square.close()
    assert not knows(either_context, "Squared")
    with pytest.raises(errors.ClosedError):
        square(matrix)


def test_a_dropped_function_leaves_its_context(context):
    [a] = integers(1)
    assert Function.from_graph("Brief", [a], [-a])(1).item() == -1
    gc.collect()
    assert not knows(context, "Brief")


def test_a_name_can_be_used_again_as_soon_as_its_function_is_dropped():
    [a] = integers(1)
    assert [Function.from_graph("Again", [a], [a + n])(1).item() for n in (1, 2)] == [2, 3]
    kept = Function.from_graph("Again", [a], [a])
    kept(1)
    with pytest.raises(errors.AlreadyExistsError):
        Function.from_graph("Again", [a], [-a])(1)


def test_a_function_made_by_tensorflow_runs(tf):
    theirs = tf.function(lambda x: tf.split(x, 2)[1] * 2, autograph=False)
    definition = theirs.get_concrete_function(tf.TensorSpec((4,), tf.int32)).function_def
    assert results(Function.from_function_def(definition), [1, 2, 3, 4]) == [[6, 8]]
