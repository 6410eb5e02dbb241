"""The ways to take one gradient, which must all agree."""

import tfcffi as tfc
from tfcffi import ops


def eagerly(f, *inputs, also=()):
    inputs = [tfc.tensor(each) for each in inputs]
    with tfc.GradientTape() as tape:
        tape.watch(inputs)
        result = f(*inputs)
    return tape.gradient(result, [*inputs, *also])


def inside_a_trace(f, *inputs, also=()):
    return tfc.function(lambda *xs: eagerly(f, *xs, also=also))(*map(tfc.tensor, inputs))


def across_a_call(f, *inputs, also=()):
    return eagerly(tfc.function(f), *inputs, also=also)


def across_nested_calls(f, *inputs, also=()):
    inner = tfc.function(f)
    return inside_a_trace(tfc.function(lambda *xs: inner(*xs)), *inputs, also=also)


def with_unknown_sizes(f, *inputs, also=()):
    specs = [tfc.Spec([None] * each.ndim, each.dtype) for each in map(tfc.tensor, inputs)]
    return eagerly(tfc.function(f, signature=specs), *inputs, also=also)


def in_an_imported_graph(f, *inputs):
    inputs = [tfc.tensor(each) for each in inputs]
    with tfc.Graph().as_default() as built:
        xs = [ops.Placeholder(each.dtype, each.shape) for each in inputs]
        result = f(*xs)
        ys = [ops.Identity(y) for y in (result if isinstance(result, list | tuple) else [result])]
    graph = tfc.Graph.from_graph_def(built.to_graph_def())
    found = tfc.gradients([graph[y.name] for y in ys], [graph[x.name] for x in xs])
    feeds = {x.name: value.numpy() for x, value in zip(xs, inputs, strict=True)}
    with tfc.Session(graph) as session:
        return [g if g is None else tfc.tensor(session.run(g, feeds)) for g in found]


WITH_A_TAPE = [eagerly, inside_a_trace, across_a_call, across_nested_calls, with_unknown_sizes]
EVERY_WAY = [*WITH_A_TAPE, in_an_imported_graph]


def values(gradients):
    return [g if g is None else g.tolist() for g in gradients]
