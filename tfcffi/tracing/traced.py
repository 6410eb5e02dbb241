"""`function`: a Python function that runs as a graph."""

from __future__ import annotations

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, overload

from tfcffi.dispatch.scope import active_scope, current_scope
from tfcffi.dispatch.values import Value, as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError
from tfcffi.graph import nest
from tfcffi.graph.function_call import checked_inputs
from tfcffi.graph.operation import Output
from tfcffi.graph.spec import Spec
from tfcffi.tracing.arguments import can_refer_weakly, is_tensor_like, python_key
from tfcffi.tracing.cache import TraceCache
from tfcffi.tracing.concrete import ConcreteFunction
from tfcffi.tracing.reseeding import reseed_each_epoch
from tfcffi.tracing.trace import spec_of, trace

_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
_Result = TypeVar("_Result")
_Result_co = TypeVar("_Result_co", covariant=True)
_ADVICE = {
    "input_signature": "Write `signature=[tfcffi.Spec(shape, dtype), ...]`",
    "reduce_retracing": "Give a `signature` whose Specs have None for the sizes that vary",
    "autograph": "Python control flow is never converted; use `tfcffi.cond` and `while_loop`",
}
_INSTANCE_TYPES = {"self": object, "cls": type}


class TracedFunction(Generic[_Result_co]):
    """A Python function that runs as a graph. `tfcffi.function` returns one.

    Attributes:
        python_function: The function that it traces.
        signature: The Specs that it was given, or None.
        jit_compile: Whether XLA compiles it.
    """

    def __init__(
        self,
        python_function: Callable[..., _Result_co],
        signature: Sequence[Any] | None,
        jit_compile: bool,
    ) -> None:
        if not callable(python_function):
            raise DTypeError(f"Expected a function, got {type(python_function).__name__}")
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self.jit_compile = python_function, jit_compile
        self.signature = None if signature is None else _checked_signature(signature)
        self._signature_structure = nest.flatten(self.signature)[1]
        self._name = getattr(python_function, "__name__", type(python_function).__name__)
        self._traces = TraceCache()
        self._traces_by_instance: dict[int, TraceCache] = {}
        self._signature_key: object = None
        # A signature leaves out the instance, which a call through the class passes first.
        first = _parameters(python_function)[:1] if signature is not None else ()
        self._owner: type | tuple[()] = _INSTANCE_TYPES.get(first[0], ()) if first else ()

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner = self._owner or owner

    def __get__(self, instance: Any, owner: type | None = None) -> TracedFunction[_Result_co]:
        """Bind it as a method. Each instance has its own traces, which are freed with it."""
        if instance is None:
            return self
        method, key = types.MethodType(self.python_function, instance), None
        caches = self._traces_by_instance
        traces = caches.get(id(instance))
        if traces is None and can_refer_weakly(instance):
            traces = caches[id(instance)] = TraceCache()
            weakref.finalize(instance, caches.pop, id(instance), None).atexit = False
        elif traces is None and self.signature is None:
            return types.MethodType(self, instance)  # type: ignore[return-value]
        elif traces is None:  # It takes no weak reference, so the trace's key keeps it alive.
            traces, key = self._traces, method
        return _TracedMethod(self, method, traces, key)

    def __call__(self, /, *arguments: Any, **named: Any) -> _Result_co:
        if self.signature is None:
            key, inputs, _ = _trace_key(arguments, named)
            concrete = self._cached(key) or self._trace(arguments, named)
        elif arguments and isinstance(arguments[0], self._owner):
            return self.__get__(arguments[0])(*arguments[1:], **named)
        else:
            concrete = self._for_signature()
            inputs = checked_inputs(concrete, self._flat_for_signature(arguments, named))
        return concrete.pack(concrete.call(inputs))  # type: ignore[no-any-return]

    def concrete(self, /, *arguments: Any, **named: Any) -> ConcreteFunction:
        """Return the trace for these arguments, without running it.

        Args:
            *arguments: Example arguments, in which a `Spec` may replace any tensor. A function with
                a `signature` needs none.
            **named: Example keyword arguments.

        Returns:
            A `Function` whose inputs are the tensors among the arguments, as a flat list.

        Example:
            >>> scale = tfc.function(lambda x, factor: x * factor)
            >>> scale.concrete(tfc.Spec((None,)), 3.0)([1.0, 2.0]).tolist()
            [3.0, 6.0]
        """
        if self.signature is None:
            key = _trace_key(arguments, named)[0]
            return self._cached(key) or self._trace(arguments, named)
        if arguments and isinstance(arguments[0], self._owner):
            return self.__get__(arguments[0]).concrete(*arguments[1:], **named)
        concrete = self._for_signature()
        if arguments or named:
            checked_inputs(concrete, self._flat_for_signature(arguments, named), Spec)
        return concrete

    def _cached(self, key: Any) -> ConcreteFunction | None:
        concrete = self._traces.get(key)
        if concrete is None or concrete.closed:
            return None
        for context in concrete.capture_contexts:
            if context.closed:  # Trace again, since the Python code may make new tensors.
                return None
        # Two calls in one graph would each start the same sequence of random numbers.
        if concrete.is_seeded and not (active_scope() or current_scope()).is_eager:
            return None
        return concrete

    def _for_signature(self) -> ConcreteFunction:
        concrete = self._cached(self._signature_key)
        return concrete or self._trace(self.signature or (), {})

    def _flat_for_signature(self, arguments: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        specs, structure = self.signature or (), self._signature_structure
        if named or len(arguments) < len(specs):
            bound = inspect.signature(self.python_function).bind(*arguments, **named)
            bound.apply_defaults()
            covered = list(bound.arguments)[: min(len(specs), len(bound.args))]
            if outside := [name for name in named if name not in covered]:
                raise DTypeError(f"The signature of {self._name} has no spec for {outside[0]!r}")
            arguments = bound.args[: max(len(arguments), len(specs))]
        if len(arguments) == len(specs) and not any(structure[2]):
            return arguments
        return nest.flatten_as(structure, tuple(arguments), f"The arguments of {self._name}")

    def _trace(self, arguments: Sequence[Any], named: dict[str, Any]) -> ConcreteFunction:
        key, inputs, weak_referents = _trace_key(arguments, named)
        leaves, structure = nest.flatten((tuple(arguments), named))
        names = [
            name
            for name, leaf in zip(self._leaf_names(arguments, named), leaves, strict=True)
            if is_tensor_like(leaf)
        ]
        specs = [each if type(each) is Spec else spec_of(each) for each in inputs]

        def with_flat_inputs(*placeholders: Output) -> Any:
            supply = iter(placeholders)
            filled = [next(supply) if is_tensor_like(leaf) else leaf for leaf in leaves]
            positional, keywords = nest.pack(structure, filled)
            return self.python_function(*positional, **keywords)

        concrete = trace(
            with_flat_inputs,
            [spec.named(spec.name or name) for spec, name in zip(specs, names, strict=True)],
            self._name,
            jit_compile=self.jit_compile,
        )
        if concrete.is_seeded and not self.jit_compile:
            concrete.reseed_each_epoch = reseed_each_epoch
        key = key if self.signature is None else self._signature_key
        # A captured symbolic value is valid only in the graph that is being built now.
        is_local = any(type(each) is Output for each in concrete.captures)
        if not is_local and (current_scope().is_eager or not concrete.is_seeded):
            self._traces.add(key, concrete, weak_referents)
        return concrete

    def _leaf_names(self, arguments: Sequence[Any], named: dict[str, Any]) -> list[str]:
        """Name each leaf by its dict key, or else by its parameter and its position."""
        known = _parameters(self.python_function)
        known += [f"input_{position}" for position in range(len(known), len(arguments))]
        pairs = [*zip(known, arguments, strict=False), *named.items()]
        return [each for name, value in pairs for each in nest.names(nest.flatten(value)[1], name)]

    def __reduce__(self) -> Any:
        """Pickled by name, or as an attribute of its instance, as plain functions are."""
        function = self.python_function
        if isinstance(function, types.MethodType):
            return getattr, (function.__self__, self._name)
        return getattr(self, "__qualname__", self._name)

    def __repr__(self) -> str:
        return f"<traced function {self._name}>"


class _TracedMethod(TracedFunction[Any]):
    """A traced function that is bound to an instance. One is made at each attribute access."""

    def __init__(
        self,
        unbound: TracedFunction[Any],
        method: types.MethodType,
        traces: TraceCache,
        key: object,
    ) -> None:
        self._unbound = unbound
        self.python_function = self.__wrapped__ = method
        self.__doc__, self.__module__ = unbound.__doc__, unbound.__module__
        self._traces, self._signature_key, self._owner = traces, key, ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._unbound, name)


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Return the names of a function's positional parameters."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions do not tell.
        return []
    return [each.name for each in parameters if each.kind in _POSITIONAL]


def _checked_signature(signature: Sequence[Any]) -> tuple[Any, ...]:
    if not isinstance(signature, list | tuple):
        raise DTypeError("A signature is a list with a Spec, or nested Specs, for each argument")
    for leaf in nest.flatten(tuple(signature))[0]:
        if type(leaf) is not Spec:
            raise DTypeError(f"A signature holds Specs, got {type(leaf).__name__}")
    return tuple(signature)


def _trace_key(arguments: Sequence[Any], named: dict[str, Any]) -> tuple[Any, list[Any], list[Any]]:
    """Return a call's cache key, its tensor inputs, and the objects keyed by identity."""
    key: list[Any] = []
    inputs: list[Any] = []
    weak_referents: list[Any] = []
    leaves = arguments
    if named or any(map(nest.is_container, map(type, arguments))):
        leaves, structure = nest.flatten((tuple(arguments), named))
        key.append((structure,))
    for leaf in leaves:
        if type(leaf) is not Tensor:
            if not is_tensor_like(leaf):
                key.append(python_key(leaf, weak_referents))
                continue
            if not isinstance(leaf, Value | Spec):
                leaf = as_value(leaf)
        inputs.append(leaf)
        dtype = leaf.dtype
        key.append((dtype, leaf.shape))
        if dtype.category == "opaque":
            key.append((leaf if type(leaf) is Spec else spec_of(leaf)).handle_data)
        if type(leaf) is Spec and leaf.name:
            key.append(leaf.name)
    return tuple(key), inputs, weak_referents


@overload
def function(
    python_function: Callable[..., _Result],
    *,
    signature: Sequence[Any] | None = None,
    jit_compile: bool = False,
) -> TracedFunction[_Result]: ...
@overload
def function(
    *, signature: Sequence[Any] | None = None, jit_compile: bool = False
) -> Callable[[Callable[..., _Result]], TracedFunction[_Result]]: ...
def function(
    python_function: Callable[..., Any] | None = None,
    *,
    signature: Sequence[Any] | None = None,
    jit_compile: bool = False,
    **unknown: Any,
) -> Any:
    """Trace a Python function into a graph, so that later calls run without Python.

    This is the counterpart of `tf.function`. Use it as a decorator, with or without arguments.

    The Python code runs only while it is traced, which happens once for each new combination of
    dtypes, shapes and Python arguments. Tensors and arrays become inputs of the graph, and
    variables are passed by reference. Any other argument is fixed in the trace. For control flow
    that depends on a tensor, use `cond` and `while_loop`.

    Args:
        python_function: A function or method that computes with tfcffi's ops.
        signature: A list with a `Spec`, or nested Specs, for each argument. One trace then serves
            every call, and a size of None accepts any size.
        jit_compile: Whether to compile the graph with XLA.
        **unknown: Any other option raises an error. For an option of `tf.function`, the message
            says what to use instead.

    Returns:
        A `TracedFunction`, which takes the same arguments and returns tensors.

    Raises:
        DTypeError: If `python_function` is not callable, or `signature` holds anything but Specs.

    Example:
        >>> @tfc.function
        ... def squared_norm(x):
        ...     return (x * x).sum()
        >>> squared_norm(tfc.tensor([3.0, 4.0])).item()
        25.0
    """
    for name in unknown:
        advice = _ADVICE.get(name, "It takes `signature` and `jit_compile`")
        raise DTypeError(f"`function` has no parameter {name!r}. {advice}")
    if python_function is None:
        return functools.partial(function, signature=signature, jit_compile=jit_compile)
    return TracedFunction(python_function, signature, jit_compile)
