"""Shapes whose unknown sizes have names, so that passes can tell when two of them are equal."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from tfcffi.core import dtypes, shapes
from tfcffi.transforms.dataflow import Dataflow, Edge, Node
from tfcffi.transforms.shape_inference import StaticShapes

_SAME_SHAPE = frozenset(
    """
    BiasAdd Cast Elu Erf Erfc Exp Identity LeakyRelu Neg Relu Relu6 Rsqrt Sigmoid Softmax Sqrt
    Square Tanh
    """.split()  # noqa: SIM905 (a list would take a line for each)
)
_BROADCASTS = frozenset(
    {"Add", "AddV2", "Maximum", "Minimum", "Mul", "Pow", "RealDiv", "SquaredDifference", "Sub"}
)
_EQUATION = re.compile(r"([A-Za-z]+),([A-Za-z]+)->([A-Za-z]+)")
# A product of more unknown sizes than this is not tracked, since repeated squaring has no bound.
_MOST_SYMBOLS = shapes.MAX_RANK


class Size(NamedTuple):
    """An integer that equals `factor` times some unknown sizes, whose numbers are in order."""

    factor: int
    symbols: tuple[int, ...] = ()

    @property
    def known(self) -> int | None:
        """The value, if it is the same in every run."""
        return None if self.symbols else self.factor


Sizes = tuple[Size, ...]


class Integers(NamedTuple):
    """The elements of an int32 scalar or vector."""

    elements: Sizes
    is_scalar: bool = False


def product(sizes: Iterable[Size]) -> Size:
    """Multiply sizes."""
    factor, symbols = 1, list[int]()
    for size in sizes:
        factor *= size.factor
        symbols += size.symbols
    return Size(factor, tuple(sorted(symbols)))


def reshape_target(sizes: Sizes) -> list[int] | None:
    """Return the constant with which a Reshape gives these sizes, if there is one."""
    target = [-1 if size.symbols else size.factor for size in sizes]
    return target if target.count(-1) <= 1 and all(size.factor > 0 for size in sizes) else None


def einsum_terms(node: Node) -> tuple[str, ...] | None:
    """Return the labels of an Einsum's two operands and of its result, if it has no ellipsis."""
    equation = _EQUATION.fullmatch(node.attr("equation").decode(errors="replace"))
    return equation.groups() if equation and len(node.inputs) == 2 else None


class SymbolicShapes:
    """Follows sizes through a graph, both as shapes and as the integers computed from shapes.

    Everything is worked out at the first question, so nodes that are added later are unknown.
    """

    def __init__(self, graph: Dataflow) -> None:
        self._graph, self._static = graph, StaticShapes(graph)
        self._symbols = itertools.count()
        self._shapes: dict[Edge, Sizes | None] = {}
        self._values: dict[Edge, Integers] = {}

    def of(self, edge: Edge) -> Sizes | None:
        """Return a value's shape, or None if its rank is unknown."""
        return self._analysed._shape(edge)

    def value(self, edge: Edge) -> Integers | None:
        """Return a value's elements, if it is computed from shapes and small constants alone."""
        return self._analysed._values.get(edge)

    @functools.cached_property
    def _analysed(self) -> SymbolicShapes:
        for node in self._graph.nodes():
            if node.is_fed or node.is_shared:
                continue
            if (sizes := self._propagate(node)) is not None:
                self._shapes[Edge(node)] = self._completed(Edge(node), sizes)
            value = self._evaluate(node)
            if value is not None and _is_tracked(value.elements):
                self._values[Edge(node)] = value
        return self

    def _shape(self, edge: Edge) -> Sizes | None:
        if edge not in self._shapes:
            static = self._static.of(edge)
            unknown = None if static is None else [None] * len(static)
            self._shapes[edge] = None if unknown is None else self._completed(edge, unknown)
        return self._shapes[edge]

    def _completed(self, edge: Edge, sizes: Iterable[Size | None]) -> Sizes:
        """Prefer the sizes that the runtime knows, and name those that nothing is known of."""
        static = itertools.chain(self._static.of(edge) or (), itertools.repeat(None))
        return tuple(
            Size(known) if known is not None else size or Size(1, (next(self._symbols),))
            for size, known in zip(sizes, static, strict=False)
        )

    def _propagate(self, node: Node) -> Iterable[Size | None] | None:
        """Return the shape of a node's result, where it follows from the shapes of the inputs."""
        op, inputs = node.op, node.inputs
        if op in _SAME_SHAPE:
            return self._shape(inputs[0])
        if op == "Reshape" and (target := self._values.get(inputs[1])):
            return _reshaped(self._shape(inputs[0]), target.elements)
        if op == "BroadcastTo" and (target := self._values.get(inputs[1])):
            return [size if size.factor >= 0 else None for size in target.elements]
        if op == "Transpose" and (order := self._constants(inputs[1])) is not None:
            sizes = self._shape(inputs[0]) or ()
            return [sizes[i] for i in order] if sorted(order) == [*range(len(sizes))] else None
        if op == "Mean" and node.attr("keep_dims") and (axes := self._constants(inputs[1])):
            sizes = self._shape(inputs[0]) or ()
            reduced = {axis + len(sizes) * (axis < 0) for axis in axes}
            return [Size(1) if i in reduced else size for i, size in enumerate(sizes)] or None
        if op == "Einsum" and (terms := einsum_terms(node)):
            shape = [*(self._shape(inputs[0]) or ()), *(self._shape(inputs[1]) or ())]
            labels = terms[0] + terms[1]
            by_label = dict(zip(labels, shape, strict=False))
            return map(by_label.get, terms[2]) if len(shape) == len(labels) else None
        if op not in _BROADCASTS and op not in ("MatMul", "BatchMatMulV2"):
            return None
        left, right = map(self._shape, inputs)
        if left is None or right is None:
            return None
        if op in _BROADCASTS:
            return _broadcast(left, right)
        if min(len(left), len(right)) < 2:
            return None
        flags = ("transpose_a", "transpose_b") if op == "MatMul" else ("adj_x", "adj_y")
        rows, columns = left[-1 if node.attr(flags[0]) else -2], right[-1 - node.attr(flags[1])]
        return [*_broadcast(left[:-2], right[:-2]), rows, columns]

    def _constants(self, edge: Edge) -> list[int] | None:
        value = self._values.get(edge)
        if value is None or any(size.symbols for size in value.elements):
            return None
        return [size.factor for size in value.elements]

    def _evaluate(self, node: Node) -> Integers | None:
        op, inputs = node.op, node.inputs
        if op == "Const" and node.attr("dtype") is dtypes.int32:
            array = Edge(node).constant
            if array is not None and array.ndim <= 1 and array.size <= shapes.MAX_RANK:
                return Integers(tuple(map(Size, array.reshape(-1).tolist())), not array.ndim)
        measures = op in ("Shape", "Size") and node.attr("out_type") is dtypes.int32
        if measures and (sizes := self._shape(inputs[0])) is not None:
            return Integers(sizes) if op == "Shape" else Integers((product(sizes),), True)
        if op == "Rank" and (sizes := self._shape(inputs[0])) is not None:
            return Integers((Size(len(sizes)),), True)
        if not inputs or not all(edge in self._values for edge in inputs):
            return None
        values = [self._values[edge] for edge in inputs]
        return _computed(node, values, [self._constants(edge) for edge in inputs])


def _computed(
    node: Node, values: list[Integers], constants: list[list[int] | None]
) -> Integers | None:
    """Apply an op to integers. Any use of it that could raise an error gives None."""
    first, scalars = values[0].elements, [value.is_scalar for value in values]
    positions = range(-len(first), len(first))
    match node.op, scalars, constants:
        case "Pack", _, _ if all(scalars) and node.attr("axis") in (0, -1):
            return Integers(tuple(value.elements[0] for value in values))
        case "ConcatV2", [*parts, True], [*_, [0] | [-1]] if not any(parts):
            return Integers(tuple(size for value in values[:-1] for size in value.elements))
        case "Mul", [True, True], _:
            return Integers((product([*first, *values[1].elements]),), True)
        case "BroadcastArgs", [False, False], _ if first == values[1].elements:
            return values[0] if all(size.factor >= 0 for size in first) else None
        case "Prod", [False, _], [_, [0] | [-1]]:
            return Integers((product(first),), not node.attr("keep_dims"))
        case "GatherV2", [False, is_scalar, True], [_, [*indices], [0]]:
            if not node.attr("batch_dims") and all(0 <= i < len(first) for i in indices):
                return Integers(tuple(first[i] for i in indices), is_scalar)
        case "Range", [True, True, True], [[0], [limit], [1]] if 0 <= limit <= shapes.MAX_RANK:
            return Integers(tuple(map(Size, range(limit))))
        case "StridedSlice", [False, False, False, False], [_, [begin], [end], [1]]:
            if node.attr("ellipsis_mask") or node.attr("new_axis_mask"):
                return None
            if node.attr("shrink_axis_mask") & 1:
                return Integers((first[begin],), True) if begin in positions else None
            start = None if node.attr("begin_mask") & 1 else begin
            return Integers(first[start : None if node.attr("end_mask") & 1 else end])
    return None


def _is_tracked(sizes: Sizes) -> bool:
    """Only sizes are multiplied by unknowns, so that no such product can be Reshape's -1."""
    return len(sizes) <= shapes.MAX_RANK and all(
        (0 if symbols else -(2**31)) <= factor < 2**31 and len(symbols) <= _MOST_SYMBOLS
        for factor, symbols in sizes
    )


def _broadcast(left: Sizes, right: Sizes) -> list[Size | None]:
    pairs = itertools.zip_longest(left[::-1], right[::-1], fillvalue=Size(1))
    return [b if a in (b, Size(1)) else a if b == Size(1) else None for a, b in pairs][::-1]


def _reshaped(source: Sizes | None, target: Sizes) -> list[Size | None]:
    given, rest = product(size for size in target if size.factor >= 0), None
    if source is not None and given.known:
        total = product(source)
        if not total.factor % given.factor:
            rest = Size(total.factor // given.factor, total.symbols)
    return [size if size.factor >= 0 else rest for size in target]
