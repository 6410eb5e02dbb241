"""Branches, loops and input pipelines."""

import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from harness import Growth, Row, growth
from suites.training import OURS, Library, Work, normal, side_by_side

import tfcffi as tfc


def counting(library: Library) -> Work:
    return lambda n: library.api.while_loop(lambda i, s: i < n, lambda i, s: (i + 1, s + i), (0, 0))


def up_to_a_tensor(library: Library, **traced: bool) -> Work:
    loop, n = counting(library), library.tensor(1000)
    return functools.partial(library.function(loop, **traced) if traced else loop, n)


def averaging(library: Library, start: Any) -> Work:
    def step(i: Any, mean: Any) -> Any:
        return i + 1, mean * 0.5 + 1.0

    return lambda: library.api.while_loop(lambda i, _: i < 1000, step, (0, start))


def tracing_a_loop(library: Library) -> Work:
    n = library.tensor(1000)
    return lambda: library.concrete(library.function(counting(library)), n)


def branching(library: Library, is_traced: bool = False) -> Work:
    def choose(pred: Any, x: Any) -> Any:
        return library.api.cond(pred, lambda: x + 1, lambda: x * 2)

    function = library.function(choose) if is_traced else choose
    return functools.partial(function, library.tensor(True), library.tensor(normal(4)))


def tracing_branches(library: Library, count: int = 10) -> Work:
    def choose(x: Any) -> Any:
        for _ in range(count):
            x = library.api.cond(x[0] > 0, lambda x=x: x + 1, lambda x=x: x * 2)
        return x

    return lambda: library.concrete(library.function(choose), library.tensor(normal(4)))


def iterating(library: Library, count: int = 1000) -> Work:
    if library is not OURS:
        return functools.partial(list, tf.data.Dataset.range(count))
    numbers = tfc.ops.RangeDataset(0, count, 1, [tfc.int64], [()])
    return lambda: list(tfc.iterate(numbers))


CASES = {
    "Eager branch": branching,
    "Traced branch": functools.partial(branching, is_traced=True),
    "Eager loop, 1,000 steps": up_to_a_tensor,
    "Eager loop over Python ints alone": lambda library: functools.partial(counting(library), 1000),
    "Eager loop over Python floats alone": functools.partial(averaging, start=0.0),
    "Eager loop over a vector": lambda library: averaging(library, library.tensor(normal(4))),
    "Traced loop, 1,000 steps": functools.partial(up_to_a_tensor, jit_compile=False),
    "Compiled loop, 1,000 steps": functools.partial(up_to_a_tensor, jit_compile=True),
    "Iterating one element": functools.partial(iterating, count=1),
}


def rows() -> Iterator[Row | Growth]:
    yield from (side_by_side(*case) for case in CASES.items())
    yield side_by_side("Tracing a loop", tracing_a_loop, 3)
    yield side_by_side("Tracing ten branches", tracing_branches, rounds=3)
    yield side_by_side("Iterating 1,000 elements", iterating, rounds=3)
    yield growth("Tracing, branches", functools.partial(tracing_branches, OURS), 10)
    yield growth("Iterating, elements", functools.partial(iterating, OURS), 1000)
