"""Plausible calls of the array functions, `linalg`, `fft`, `random` and `nn`.

Each argument is chosen by its parameter's name, so that most calls get past the checks. A result is
compared with NumPy's, and sometimes with that of the same call in a trace with unknown sizes.
"""

import argparse
import collections
import contextlib
import functools
import inspect
import operator
import random
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import array_api_compat.numpy as reference
import numpy as np
from numpy import inf, nan

import tfcffi as tfc
from fuzzing.answers import WrongAnswerError, is_inexact, leaves, require_equal, tolerance
from fuzzing.calls import EXTREME_INTEGERS, SIZES, SMALL_INTEGERS
from tfcffi.core import dtypes
from tfcffi.graph import nest

FLOATS = ["float32"] * 6 + ["float64", "float64", "float16", "bfloat16"]
DTYPES = [*FLOATS, "int32", "int32", "int64", "int8", "uint8", "uint16", "uint64", "bool"]
DTYPES += ["complex64", "complex128", "string"]
WORDS = {
    "indexing": ["xy", "ij"],
    "linalg.qr.mode": ["reduced", "complete"],
    "mode": ["constant", "edge", "reflect", "symmetric", "wrap"],
    "norm": ["backward", "ortho", "forward"],
    "ord": ["fro", "nuc", 0, 1, 2, -1, -2, 0.5, 3, inf, -inf],
    "padding": ["valid", "same", "same", 0, 1, 2, [(1, 0)], [(0, 1), (2, 1)]],
    "side": ["left", "right"],
    "subscripts": [
        "ij,jk",
        "ii",
        "ii->i",
        "...i,...i",
        "i...->...",
        "ij,ij,j->i",
        "...,...",
        "i,j",
    ],
}
NUMBERS = {"alpha", "correction", "d", "epsilon", "momentum", "rate", "rtol", "std", "fill_value"}
NUMBERS |= {"constant_values", "start", "stop", "step", "low", "high", "random.normal.mean"}
NUMBERS |= {"nn.attention.scale"}
INTEGERS = {"n", "k", "num", "depth", "n_rows", "n_cols", "linalg.diagonal.offset"}
INTEGERS |= {"linalg.trace.offset", "random.integers.low", "random.integers.high"}
AXES = {"axis", "axes", "source", "destination"}
COUNTS = {"repeats", "repetitions", "shift", "s", "window", "strides", "dilations"}
# These take no arrays and run no ops.
LEFT_OUT = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
# Their values are arbitrary, random, or unique only up to order and sign.
ONLY_SHAPES_MATCH = ("empty", "random.", "nn.dropout", "linalg.eig", "linalg.qr", "linalg.svd")


def array(shape: tuple[int, ...], dtype: str, seed: int) -> np.ndarray:
    """Return small random values. With one seed in four, some are the extremes of the dtype."""
    generator = np.random.default_rng(seed)
    if dtype == "string":
        return np.array(generator.choice([b"", b"a", b"bc"], shape), object)
    numpy_dtype = dtypes.as_dtype(dtype).numpy
    if dtype == "bool":
        return np.asarray(generator.random(shape) < 0.5)
    if "int" in dtype:
        limits = np.iinfo(numpy_dtype)
        values = generator.integers(max(limits.min, -2 * (seed % 2)), 3, shape, numpy_dtype)
        extremes = np.array([limits.min, limits.max], numpy_dtype)
    else:
        values, extremes = generator.normal(size=shape), [nan, inf, -inf, 0.0, -0.0, 1.0]
        if "complex" in dtype:
            values, extremes = values + 1j * generator.normal(size=shape), [0, 1j]
    if seed % 4 == 0:
        values = np.where(generator.random(shape) < 0.3, generator.choice(extremes, shape), values)
    return np.asarray(values).astype(numpy_dtype)


class Arguments:
    """Chooses the source of each argument of one call, around one shape and dtype."""

    def __init__(self, name: str, random: random.Random, extreme: bool) -> None:
        self.name, self.random, self.extreme = name, random, extreme
        is_spatial = name.endswith(("conv", "_pool", "conv_transpose", "attention"))
        least_rank = 3 if is_spatial else 2 if name.startswith("linalg.") else 0
        rank = random.choice(
            [least_rank + more for more in (0, 1, 1, 2, 2, 3)] + [random.randrange(9)]
        )
        self.shape = tuple(random.choices(SIZES, k=rank))
        if name.startswith("linalg.") and rank > 1 and random.random() < 0.6:
            self.shape = (*self.shape[:-1], self.shape[-2])
        self.dtype = random.choice(FLOATS if "." in name and random.random() < 0.6 else DTYPES)

    def integer(self) -> int:
        is_extreme = self.extreme and self.random.random() < 0.1
        return self.random.choice(EXTREME_INTEGERS if is_extreme else SMALL_INTEGERS)

    def related_shape(self) -> tuple[int, ...]:
        shape, random = self.shape, self.random
        broadcast = tuple(random.choice([size, 1]) for size in shape[random.randint(0, 2) :])
        transposed = (*shape[:-2], *shape[:-3:-1])
        fresh = tuple(random.choices(SIZES, k=random.randint(0, 3)))
        return random.choice([*[shape] * 4, broadcast, transposed, shape[-1:], shape[:-1], fresh])

    def array(self, shape: tuple[int, ...] | None = None, dtype: str = "") -> str:
        dtype = dtype or (self.dtype if self.random.random() < 0.9 else self.random.choice(DTYPES))
        shape = self.related_shape() if shape is None else shape
        return f"array({shape}, {dtype!r}, {self.random.randrange(100)})"

    def one_or_several(self, choose: Callable[[], Any]) -> Any:
        rank = len(self.shape)
        count = self.random.choice([0, 1, 2, rank, max(rank - 2, 0)])
        return choose() if self.random.random() < 0.6 else tuple(choose() for _ in range(count))

    def value(self, parameter: inspect.Parameter, is_first: bool) -> str:
        random, rank, name = self.random, len(self.shape), parameter.name
        names = {name, f"{self.name}.{name}"}
        if words := WORDS.get(f"{self.name}.{name}") or WORDS.get(name):
            return repr(random.choice(words))
        if isinstance(parameter.default, bool):
            return repr(random.random() < 0.5)
        if name == "dtype":
            return f"tfc.{random.choice(DTYPES)}"
        if names & INTEGERS:
            return repr(self.integer())
        if names & NUMBERS:
            return repr(
                random.choice([self.integer(), self.integer() / 4, random.choice([nan, inf, 0.1])])
            )
        if name in AXES:
            if name == "axes" and random.random() < 0.4:
                return repr(tuple(random.sample(range(rank), rank)))
            return repr(self.one_or_several(lambda: random.randint(-rank, max(rank - 1, 0))))
        if name in COUNTS:
            return repr(self.one_or_several(self.integer))
        if name == "shape":
            sizes = self.related_shape()
            return repr(random.choice([sizes, sizes, (self.integer(), *sizes), (-1, *sizes[1:])]))
        if name == "pad_width":
            return repr(self.one_or_several(lambda: (self.integer(), self.integer())))
        if name in ("arrays", "operands"):
            several = ", ".join(self.array() for _ in range(random.choice([1, 2, 2, 3])))
            return several if parameter.kind is parameter.VAR_POSITIONAL else f"[{several}]"
        if name == "kernel":
            window = random.choices(SIZES, k=max(rank - 2, 0))
            channels = [random.choice([*self.shape[-1:] * 3, 1, 2]) for _ in range(2)]
            return self.array((*window, *channels))
        if self.name == "searchsorted" and is_first:
            return f"np.sort({self.array(self.shape[:1])})"
        if name in ("condition", "mask"):
            return self.array(dtype="bool")
        if name == "indices" or (name == "labels" and random.random() < 0.5):
            return self.array(dtype=random.choice(["int32", "int64", "uint8"]))
        if name in ("mean", "variance", "scale", "offset") and random.random() < 0.8:
            return self.array(self.shape[-1:])
        return self.array(self.shape if is_first else None)

    def source(self) -> str:
        parts = []
        for parameter in inspect.signature(function(self.name)).parameters.values():
            is_required = parameter.default is parameter.empty
            if parameter.name in ("device", "copy", "sorter"):
                continue
            if is_required and parameter.kind is not parameter.KEYWORD_ONLY:
                parts.append(self.value(parameter, is_first=not parts))
            elif is_required or self.random.random() < 0.5:
                parts.append(f"{parameter.name}={self.value(parameter, is_first=False)}")
        return ", ".join(parts)


def function(name: str, namespace: Any = tfc) -> Callable[..., Any]:
    return operator.attrgetter(name)(namespace)


def is_like_numpy(name: str, arguments: list[Any], named: dict[str, Any]) -> bool:
    """Return whether the standard and the manual promise NumPy's result for this call."""
    flat = nest.flatten(arguments)[0]
    values = [np.asarray(x) for x in flat if isinstance(x, np.ndarray | float)]
    asked = [x for x in flat if isinstance(x, tfc.DType)]
    if (
        name.startswith(("random.", "shape"))
        or named.get("stable") is False
        or "correction" in named
    ):
        return False
    if tfc.string in asked or any(x.dtype == object for x in values):
        return False
    if any(type(x) is int and abs(x) >= 10**6 for x in flat) or (name, named.get("n")) == (
        "diff",
        0,
    ):
        return False  # NumPy loops or wraps on a huge count, and drops `prepend` if `n` is 0.
    if name in ("clip", "nextafter") and len({x.dtype for x in values}) > 1:
        return False  # These show that the kinds promote in another way.
    if asked and name in ("mean", "sum", "prod", "cumulative_sum", "cumulative_prod"):
        return False  # In a narrower dtype, the result depends on the order of the additions.
    floats = [x.astype(complex) for x in values if is_inexact(x)]
    if floats and not all(dtype.is_floating or dtype.is_complex for dtype in asked):
        return False  # A float that is out of an integer's range has no defined value.
    if function(name).__module__.endswith(("linalg", "fft", "products", "creation", "sets")):
        # What extreme values give depends on the algorithm, and LAPACK can loop on an infinity.
        return all((abs(x.astype(complex)) < 100).all() for x in values) and "rtol" not in named
    # Integers become float32 here, and NumPy keeps them exact.
    return bool(floats) or name not in ("reciprocal", "sin", "cos", "tan")


def numpy_result(name: str, positional: Any, named: dict[str, Any]) -> Any:
    """Return what NumPy gives, or None if it has no answer."""

    def for_numpy(value: Any) -> Any:
        return value.numpy if isinstance(value, tfc.DType) else value

    if not is_like_numpy(name, [*positional, *named.values()], named):
        return None
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        named = {key: for_numpy(value) for key, value in named.items()}
        return function(name, reference)(*map(for_numpy, positional), **named)
    return None


def traced_shape(name: str, shape: tuple[int, ...]) -> list[int | None]:
    """Leave every size unknown, except for the functions that the manual says need some."""
    return (
        list(shape) if name in ("unstack", "nn.conv", "nn.depthwise_conv") else [None] * len(shape)
    )


def check(is_traced: bool, name: str, /, *positional: Any, **named: Any) -> None:
    """Call a function, and raise WrongAnswerError unless other ways to get the result agree."""
    flat, structure = nest.flatten([positional, named])
    arrays = [leaf for leaf in flat if isinstance(leaf, np.ndarray)]

    def call(*tensors: Any) -> Any:
        remaining = iter(tensors)
        given = [next(remaining) if isinstance(leaf, np.ndarray) else leaf for leaf in flat]
        arguments, keywords = nest.pack(structure, given)
        return function(name)(*arguments, **keywords)

    def compare(result: Any, expected: Any, source: str) -> None:
        if name.startswith(ONLY_SHAPES_MATCH):
            result, expected = ([np.zeros(x.shape) for x in leaves(y)] for y in (result, expected))
        require_equal(result, expected, source, tolerance(*arrays))

    tensors = [tfc.tensor(value) for value in arrays]
    watched = [tensor for tensor in tensors if tensor.dtype.is_floating]
    with tfc.GradientTape() as tape:
        tape.watch(watched)
        result = call(*tensors)
    if sum(leaf.size for leaf in nest.flatten(result)[0]) > 10**6:
        return
    if (expected := numpy_result(name, positional, named)) is not None:
        compare(result, expected, "NumPy")
    if is_traced:
        specs = [tfc.Spec(traced_shape(name, tensor.shape), tensor.dtype) for tensor in tensors]
        try:
            in_trace = tfc.function(call, signature=specs)(*tensors)
        except Exception as error:
            raise WrongAnswerError(f"only a trace raises {error!r}") from error
        compare(in_trace, result, "the eager call, unlike a trace,")
        if [x.dtype for x in leaves(in_trace)] != [x.dtype for x in leaves(result)]:
            raise WrongAnswerError("a trace gives another dtype")
    targets = [leaf for leaf in nest.flatten(result)[0] if leaf.dtype.is_floating]
    if watched and targets:
        for tensor, gradient in zip(watched, tape.gradient(targets, watched), strict=True):
            if gradient is not None and (gradient.shape, gradient.dtype) != (
                tensor.shape,
                tensor.dtype,
            ):
                raise WrongAnswerError(f"a gradient is {gradient.dtype} {gradient.shape}")


def run(source: str) -> None:
    eval(source, globals())


def explore(names: list[str], random: random.Random, options: argparse.Namespace) -> Iterator[Any]:
    """Yield calls of any of these functions."""
    while True:
        name = random.choice(names)
        arguments = Arguments(name, random, options.extreme).source()
        yield f"check({options.traced and random.random() < 0.15}, {name!r}, {arguments})"


def targets() -> dict[str, Any]:
    """The functions of each module as one target, by a name such as "array.linalg"."""
    modules = collections.defaultdict(list)
    for prefix in ("", "linalg.", "fft.", "random.", "nn."):
        for name in (function(prefix[:-1]) if prefix else tfc).__all__:
            module = getattr(member := function(prefix + name), "__module__", "")
            is_ours = module.startswith(("tfcffi.array.", "tfcffi.nn."))
            if inspect.isfunction(member) and is_ours and name not in LEFT_OUT and name[0] != "_":
                modules[module.removeprefix("tfcffi.")].append(prefix + name)
    return {key: (functools.partial(explore, names), run) for key, names in modules.items()}
