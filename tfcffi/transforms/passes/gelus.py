"""Recognises a GELU that is written out by erf, erfc or tanh."""

import functools
import math
from collections.abc import Iterator

from tfcffi.core.dtypes import bool_, float32
from tfcffi.transforms.dataflow import Dataflow, Edge, Node
from tfcffi.transforms.library import Library
from tfcffi.transforms.new_functions import define_function, new_arguments
from tfcffi.transforms.patterns import Pattern, matches

_LINEAR_FROM = 10  # From here on, a float32 GELU equals its input.
_SATURATED = 1000.0


def _gated(gate: Pattern) -> Pattern:
    """Return the ways to write `x * gate / 2`."""
    return [
        ("Mul", [("Mul", "x", 0.5), ("RealDiv", "x", 2.0)], gate),
        ("Mul", "x", [("Mul", gate, 0.5), ("RealDiv", gate, 2.0)]),
        ("Mul", ("Mul", "x", gate), 0.5),
    ]


def _over_root_two(operand: Pattern, sign: float = 1.0) -> list[Pattern]:
    return [("RealDiv", operand, sign * math.sqrt(2)), ("Mul", operand, sign * math.sqrt(0.5))]


_ERF = ("Erf", _over_root_two("x"))
# `nn.gelu` clips its gate's input, which matters only to the gradient.
_GATE_INPUT = ["x", ("Minimum", _SATURATED, "x")]
_ERFC = ("Erfc", [*_over_root_two(("Neg", "x")), *_over_root_two(_GATE_INPUT, -1.0)])
_CUBE = [("Pow", "x", 3.0), ("Mul", [("Square", "x"), ("Mul", "x", "x")], "x")]
_TANH = ("Tanh", ("Mul", ("AddV2", "x", ("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi)))
_FORMULAS: dict[str, Pattern] = {
    "GeluExact": [
        _gated([("AddV2", _ERF, 1.0), _ERFC]),
        ("Mul", "x", ("AddV2", ("Mul", _ERF, 0.5), 0.5)),
    ],
    "GeluApproximate": _gated(("AddV2", _TANH, 1.0)),
}


def standardize_gelus(graph: Dataflow) -> None:
    """Write each exact float32 GELU by erf, which is the spelling that engines fuse."""
    for node, activation, x, _ in _find(graph):
        if activation == "GeluExact":
            op = functools.partial(node.derive, T=float32)
            numbers = 0.5, 1, math.sqrt(2)
            half, one, root = (graph.constant_beside(node, each, float32) for each in numbers)
            gate = op("AddV2", [op("Erf", [op("RealDiv", [x, root])]), one])
            node.become("Mul", [op("Mul", [x, half]), gate], T=float32)


def fuse_gelus(graph: Dataflow, library: Library) -> None:
    """Fuse each GELU that is the only use of a matmul with a bias. A reshape may come between."""
    uses = None
    for node, activation, x, is_sole_use in _find(graph):
        uses = uses or graph.count_uses(graph.nodes())
        # `nn.gelu` raises negative infinity to a finite value, so that the result is zero.
        floors = matches(("Maximum", -_SATURATED, "x"), x.node, uses)
        if floor := next(floors, None) if activation == "GeluExact" else None:
            x = floor.values["x"]
            is_sole_use &= uses[x.node] == 1
        producer = x.node
        if producer.op == "Reshape" and not producer.is_fed:
            producer = producer.inputs[0].node
            is_sole_use &= uses[producer] <= 1
        is_biased = producer.op == "_FusedMatMul" and producer.attr("fused_ops") == [b"BiasAdd"]
        if is_sole_use and is_biased:
            producer.update(fused_ops=["BiasAdd", activation])
            node.become("Identity", [x], T=float32)
            if activation == "GeluExact":
                _keep_infinity(graph, producer, library, has_floor=floor is not None)


def _find(graph: Dataflow) -> Iterator[tuple[Node, str, Edge, bool]]:
    """Yield each GELU's last node, its form, its input, and whether it alone uses that."""
    nodes = graph.nodes()
    if not any(node.op in ("Erf", "Erfc", "Tanh") for node in nodes):
        return
    uses = graph.count_uses(nodes)
    for node in nodes:
        is_candidate = node.op == "Mul" and node.attr("T") is float32
        for activation, formula in _FORMULAS.items() if is_candidate else ():
            if match := next(matches(formula, node, uses), None):
                x = match.values["x"]
                is_sole_use = uses[x.node] == sum(n.inputs.count(x) for n in set(match.nodes))
                yield node, activation, x, is_sole_use
                break


def _keep_infinity(graph: Dataflow, fused: Node, library: Library, has_floor: bool) -> None:
    """The kernel turns infinity into NaN, so a result with a NaN is checked against its input."""
    op, types = functools.partial(fused.derive, T=float32), [float32] * 4
    arguments = result, x, weights, bias = new_arguments(types)
    products = op("MatMul", [x, weights], transpose_b=fused.attr("transpose_b"))
    features = op("BiasAdd", [products, bias])
    is_linear = op("Greater", [features, fused.derive_constant(_LINEAR_FROM, float32)])
    mended = op("SelectV2", [is_linear, features, result])
    if has_floor:
        is_zero = op("Less", [features, fused.derive_constant(-_SATURATED, float32)])
        mended = op("SelectV2", [is_zero, fused.derive_constant(-0.0, float32), mended])
    branches = {
        f"{branch}_branch": define_function(library, "gelu", arguments, [(value, float32)])
        for branch, value in (("then", mended), ("else", op("Identity", [result])))
    }
    unchecked = fused.detach()
    total = op("Sum", [unchecked, graph.constant_beside(fused, [0, 1])])
    inputs = [op("IsNan", [total]), unchecked, *fused.inputs]
    attrs = {"Tcond": bool_, "Tin": types, "Tout": [float32], "_lower_using_switch_merge": True}
    fused.become("StatelessIf", inputs, **attrs, **branches)
