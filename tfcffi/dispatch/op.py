"""Op: an op with its attrs prepared once."""

import copy
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tfcffi.core import attrs as attr_values
from tfcffi.core import dtypes, registry
from tfcffi.core.attrs import FunctionLike
from tfcffi.core.caching import cache_put, evict_long_lists
from tfcffi.core.dtypes import DType
from tfcffi.core.registry import OpSchema
from tfcffi.core.text import c_string, suggestion
from tfcffi.dispatch.scope import Scope, active_scope, current_scope
from tfcffi.dispatch.typed_op import TypedOp
from tfcffi.dispatch.validation.workarounds import guards_for
from tfcffi.dispatch.values import Operand, Value, as_value, natural_dtype
from tfcffi.errors import DTypeError, Error

_CONSTANTS = ("Const", "HostConst")

# The dtypes that Python values take when no tensor decides, from narrow to wide.
_PYTHON_DTYPES = (
    dtypes.bool_,
    dtypes.int32,
    dtypes.int64,
    dtypes.float32,
    dtypes.float64,
    dtypes.complex64,
    dtypes.complex128,
    dtypes.string,
)


def with_op_name(op: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, and put the op's name on an error that has none."""
    try:
        return function(*arguments)
    except Error as error:
        error.op = error.op or op
        raise


class Op:
    """An op with fixed attrs, which are checked and encoded once so that calls are cheap.

    Args:
        op: The name of a registered op.
        **attrs: The op's attrs, with the names that they have in `tfcffi.ops`. None selects an
            attr's default.

    Raises:
        NotFoundError: No op has that name.
        InvalidArgumentError: An attr is unknown, or has a value that the op does not allow.

    Example:
        >>> running_total = tfc.Op("Cumsum", exclusive=True)
        >>> running_total([1, 2, 3], axis=0).tolist()
        [0, 1, 3]
    """

    def __init__(self, op: str | OpSchema, /, **attrs: Any) -> None:
        self.schema = op if isinstance(op, OpSchema) else registry.schema(op)
        self.name = self.schema.name
        self.attrs: dict[str, Any] = {}
        self.encoded: dict[str, bytes] = {}
        self.functions: list[FunctionLike] = [self.schema.function] if self.schema.function else []
        # False for an op made for one call, which no cache should keep alive.
        self.is_reused = True
        self._guards = () if self.schema.function else guards_for(self.name)
        self.takes_inputs_as_given = not (self.schema.has_list_inputs or self._guards)
        if self.name in _CONSTANTS and attrs.get("dtype") is not None and "value" in attrs:
            attrs["value"] = with_op_name(
                self.name, attr_values.tensor_proto, attrs["value"], attrs["dtype"]
            )
        for parameter, value in attrs.items():
            with_op_name(self.name, self._set_attr, parameter, value)
        self._prepare(())

    def _set_attr(self, parameter: str, value: Any) -> None:
        name = self.schema.attrs_by_parameter.get(parameter, parameter)
        attr_def = self.schema.attr_defs.get(name)
        if attr_def is None and not name.startswith("_"):
            hint = suggestion(parameter, self.schema.attrs_by_parameter)
            raise DTypeError(f"There is no attr named {parameter!r}.{hint}")
        if value is None and (
            name in self.schema.defaults or getattr(attr_def, "type", "") != "shape"
        ):
            return
        c_string(name)
        encoded = attr_values.encode(parameter, attr_def and attr_def.type, value)
        self.attrs[name] = attr_values.decode(encoded)
        self.encoded[name] = encoded.SerializeToString(deterministic=True)
        if attr_def is not None:
            attr_values.check_constraints(attr_def, self.attrs[name])
        if encoded.HasField("func") or encoded.list.func:
            given = value if isinstance(value, list | tuple) else [value]
            self.functions += [each for each in given if isinstance(each, FunctionLike)]

    def _prepare(self, lengths: tuple[int, ...]) -> None:
        """Prepare for list inputs of these lengths.

        Each flat input gets a type variable. That is a DType if the dtype is fixed, and otherwise a
        key that the inputs which must have the same dtype share.
        """
        self.lengths = lengths
        self._by_lengths: dict[tuple[int, ...], Op] = {}
        self._typed: dict[tuple[DType, ...], TypedOp] = {}
        self._chosen_dtypes: dict[Any, DType] = {}
        self.type_variables: list[Any] = []
        list_lengths = iter(lengths)
        for argument in self.schema.inputs:
            count = next(list_lengths, 0) if argument.is_list else 1
            if argument.type_list_attr:
                given = self.attrs.get(argument.type_list_attr, ())
                keys = [(argument.type_list_attr, position) for position in range(count)]
                self.type_variables += given if len(given) == count else keys
            else:
                fixed = argument.dtype or self.attrs.get(argument.type_attr)
                self.type_variables += [fixed or sys.intern(argument.type_attr)] * count

    def __call__(self, *inputs: Any, name: str | None = None, **named: Any) -> Any:
        """Apply the op.

        Args:
            *inputs: A tensor, array or Python value for each input, or a list for a list input.
            name: The name of the node, if the op is added to a graph.
            **named: Inputs given by name.

        Returns:
            One output, a list of outputs, or a named tuple of those, as from `tfcffi.ops`.
        """
        if named or len(inputs) != len(self.schema.inputs):
            inputs = self._in_order(inputs, named)
        if self.takes_inputs_as_given:
            return (active_scope() or current_scope()).apply(self, inputs, name)
        return self.dispatch(inputs, name)

    def _in_order(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        parameters = [self.schema.parameter(each.name) for each in self.schema.inputs]
        rest = parameters[len(inputs) :]
        if len(inputs) > len(parameters) or named.keys() != set(rest):
            got = f"{len(inputs)} by position" + (f" and {sorted(named)}" if named else "")
            raise DTypeError(f"The inputs are {parameters}; got {got}", self.name)
        return *inputs, *(named[parameter] for parameter in rest)

    def dispatch(self, inputs: Sequence[Any], name: str | None) -> Any:
        """Run the op's guards on a value or list for each declared input, and then apply it.

        :meta private:
        """
        # Iterators can be read only once, and a tensor's rows would be freed before the op ran.
        inputs = tuple(inputs)
        if not self._guards:
            return self._flatten_and_apply(inputs, name)
        if self.schema.has_list_inputs:
            inputs = [
                self.as_list(argument.name, value) if argument.is_list else value
                for argument, value in zip(self.schema.inputs, inputs, strict=True)
            ]
        apply: Callable[..., Any] = functools.partial(Op._flatten_and_apply, name=name)
        for guard in reversed(self._guards):
            apply = functools.partial(guard, apply=apply)  # type: ignore[call-arg]
        return with_op_name(self.name, apply, self, inputs)

    def _flatten_and_apply(self, inputs: Sequence[Any], name: str | None) -> Any:
        op = self
        if self.schema.has_list_inputs:
            flat: list[Any] = []
            lengths = []
            for argument, value in zip(self.schema.inputs, inputs):  # noqa: B905 (same length)
                if not argument.is_list:
                    flat.append(value)
                    continue
                if type(value) is not list:
                    value = self.as_list(argument.name, value)
                flat += value
                lengths.append(len(value))
            op = self._by_lengths.get(tuple(lengths)) or self.with_lengths(tuple(lengths))
            inputs = flat
        return (active_scope() or current_scope()).apply(op, inputs, name)

    def as_list(self, argument: str, value: Any) -> list[Any]:
        """Return the value given for a list input as a list, or raise if it is no such thing.

        :meta private:
        """
        if isinstance(value, str | bytes | dict | set | Operand) or not isinstance(value, Iterable):
            message = f"Input {argument!r} takes a list of tensors, got {type(value).__name__}"
            raise DTypeError(message, self.name)
        return list(value)

    def with_lengths(self, lengths: tuple[int, ...]) -> "Op":
        """Return this op for list inputs of these lengths. A scope takes that with flat inputs.

        :meta private:
        """
        op = copy.copy(self)
        op._prepare(lengths)
        evict_long_lists(self._by_lengths, lengths, sum)
        cache_put(self._by_lengths, lengths, op)
        return op

    def with_attrs(self, **attrs: Any) -> "Op":
        """Copy this op with some attrs added or replaced.

        Args:
            **attrs: The attrs to set.

        Returns:
            A new Op.

        Example:
            >>> tfc.Op("MatMul").with_attrs(transpose_a=True)
            Op('MatMul', transpose_a=True)
        """
        op = copy.copy(self)
        op.attrs, op.encoded, op.functions = dict(op.attrs), dict(op.encoded), list(op.functions)
        for parameter, value in attrs.items():
            with_op_name(self.name, op._set_attr, parameter, value)
        op._prepare(self.lengths)
        return op

    def convert(self, inputs: Sequence[Any], scope: Scope) -> list[Any]:
        """Turn flat inputs into Values: read variables, and make constants of the right dtypes.

        :meta private:
        """
        values = list(inputs)
        variables = self.type_variables
        bound: dict[Any, DType] = {}
        unconverted = []
        like = None
        for position, value in enumerate(values):
            if isinstance(value, Operand):
                variable = variables[position]
                if not isinstance(value, Value):
                    values[position] = value.as_input(variable if type(variable) is DType else None)
                bound[variable] = value.dtype
                like = value
            else:
                unconverted.append(position)
        try:
            for position in unconverted:
                variable = variables[position]
                if type(variable) is DType:
                    dtype = variable
                elif variable in bound:
                    dtype = bound[variable]
                elif type(variable) is tuple:
                    dtype = bound[variable] = self._infer_dtype(variable[0], values, [position])
                else:
                    peers = [each for each in unconverted if variables[each] is variable]
                    dtype = bound[variable] = self._infer_dtype(variable, values, peers)
                values[position] = as_value(values[position], dtype, scope, like)
        except Error as error:
            error.op = error.op or self.name
            raise
        return values

    def _infer_dtype(self, attr: str, values: list[Any], peers: list[int]) -> DType:
        """Choose the dtype of the inputs at positions `peers`, when no tensor decides it."""
        naturals = [natural_dtype(values[position]) for position in peers]
        key = attr, *{each[:2]: None for each in naturals}
        dtype = self._chosen_dtypes.get(key) or cache_put(
            self._chosen_dtypes, key, self._choose_dtype(attr, key[1:])
        )
        for position, (natural, _, converted) in zip(peers, naturals):  # noqa: B905 (same length)
            if natural is dtype:
                values[position] = converted
        return dtype

    def _choose_dtype(self, attr: str, naturals: tuple[Any, ...]) -> DType:
        """An array keeps its dtype. Python values take the narrowest one that the attr allows."""
        for dtype, is_own_dtype in naturals:
            if is_own_dtype:
                return dtype  # type: ignore[no-any-return]
        numbers = self.schema.attr_defs[attr].allowed_values.list.type
        allowed = [each for each in dtypes.ALL if each.number in numbers] or dtypes.ALL
        default = self.schema.defaults.get(attr)
        default = default if isinstance(default, DType) else None
        found = [dtype for dtype, _ in naturals if dtype is not None]
        if not found:
            return default or next(
                each for each in (dtypes.float32, dtypes.int32, *allowed) if each in allowed
            )
        widest = max(found, key=_PYTHON_DTYPES.index)
        if default is dtypes.int64 and widest is dtypes.int32:
            return dtypes.int64
        wider = _PYTHON_DTYPES[_PYTHON_DTYPES.index(widest) : -1]
        candidates = (widest, *filter(None, [default]), *wider, *allowed)
        return next(each for each in candidates if each in allowed)

    def typed(self, input_dtypes: tuple[DType, ...]) -> TypedOp:
        """Infer the other attrs and the output dtypes, or raise if the input dtypes do not suit.

        :meta private:
        """
        typed = self._typed.get(input_dtypes)
        if typed is None:
            arguments = self.schema, self.attrs, self.encoded, self.lengths, input_dtypes
            typed = cache_put(
                self._typed, input_dtypes, with_op_name(self.name, TypedOp, *arguments)
            )
        return typed

    def __reduce__(self) -> tuple[Any, ...]:
        if self.functions:
            raise TypeError("An Op that calls a function cannot be pickled")
        return functools.partial(Op, self.name, **self.attrs), ()

    def __copy__(self) -> "Op":
        op = object.__new__(type(self))
        vars(op).update(vars(self))
        return op

    def __repr__(self) -> str:
        attrs = "".join(f", {name}={value!r}" for name, value in self.attrs.items())
        return f"Op({self.name!r}{attrs})"
