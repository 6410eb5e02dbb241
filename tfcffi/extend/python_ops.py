"""define_op: a real op, with a Python function as its CPU kernel."""

import inspect
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tfcffi import ops
from tfcffi.autodiff.registry import forget_gradient
from tfcffi.capi import lib
from tfcffi.capi.ownership import Pointer
from tfcffi.core.registry import OpSchema
from tfcffi.core.status import checked
from tfcffi.errors import AlreadyExistsError
from tfcffi.extend import op_specs
from tfcffi.extend.kernels import Implementation, PythonOp, python_ops
from tfcffi.extend.op_names import require_free
from tfcffi.extend.shape_functions import c_shape_function
from tfcffi.extend.user_functions import UserFunction
from tfcffi.graph import rewriting
from tfcffi.session import scheduling

_lock = threading.RLock()
# An op cannot be unregistered, so its callback must live as long as the process.
_c_shape_functions: list[Pointer] = []


def define_op(
    name: str,
    *,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    attrs: Iterable[str] = (),
    shape: Callable[..., Sequence[Any]] | None = None,
    stateful: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define a new op, `tfcffi.ops.<name>`, whose kernel is a Python function on NumPy arrays.

    Use it as a decorator, which returns the op. The function receives read-only arrays for the
    inputs, and returns one value for each output. If it has a parameter with the name of an attr,
    it receives that attr's value too. Running the same definition again replaces the kernel and the
    shape function.

    Args:
        name: The op's name, in CamelCase.
        inputs: A spec for each input, as in TensorFlow's `REGISTER_OP`: `"x: float"`, `"x: T"` or
            `"xs: N * T"`.
        outputs: A spec for each output, in the same form.
        attrs: Specs such as "T: {float, double}", "N: int >= 2" or "scale: float = 1.0".
        shape: A shape function. It takes the shape of each input, and any attrs by name as the
            kernel does, and returns a list with the shape of each output. Without one, the outputs'
            shapes are unknown in a graph.
        stateful: Whether the kernel has effects, or results that depend on more than its inputs.
            Otherwise the optimiser may merge, drop or precompute calls. An op with no outputs is
            always stateful.

    Returns:
        The decorator.

    Raises:
        InvalidArgumentError: The name or a spec is malformed.
        AlreadyExistsError: The name belongs to a native op, or to a Python op with other specs.

    Example:
        >>> @tfc.define_op("RowMedian", inputs=["x: float"], outputs=["y: float"])
        ... def row_median(x):
        ...     return np.median(x, axis=-1)
        >>> ops.RowMedian([[1.0, 2.0, 9.0]]).tolist()
        [2.0]
    """
    op_def = op_specs.parse_op(name, inputs, outputs, attrs)
    op_def.is_stateful = bool(stateful) or not op_def.output_arg
    schema = OpSchema(op_def)
    shape_function = None if shape is None else UserFunction(shape, "shape function", schema)

    def define(kernel: Callable[..., Any]) -> Callable[..., Any]:
        implementation = Implementation(UserFunction(kernel, "kernel", schema), shape_function)
        with _lock:
            if name in python_ops:
                _replace(python_ops[name], schema, implementation)
            else:
                _register(PythonOp(schema, implementation))
        op: Callable[..., Any] = getattr(ops, name)
        if inspect.isfunction(kernel) and kernel.__doc__:
            op.__doc__ = kernel.__doc__
        return op

    return define


def is_python_op(name: str) -> bool:
    """Return whether `define_op` made this op, so that it exists only in this process."""
    return name in python_ops


def _replace(op: PythonOp, schema: OpSchema, implementation: Implementation) -> None:
    if schema.op_def.SerializeToString() != op.schema.op_def.SerializeToString():
        raise AlreadyExistsError(
            f"{schema.name} is already defined with other inputs, outputs, attrs or statefulness. "
            "The runtime cannot forget an op, so choose another name or restart the process"
        )
    op.implementation = implementation
    forget_gradient(schema.name)
    rewriting.changed()  # The optimiser may have precomputed results with the old kernel.


def _register(op: PythonOp) -> None:
    op_def, name = op.schema.op_def, op.schema.name
    require_free(name)
    _c_shape_functions.append(c_shape_function(lambda: op.implementation.shape))
    builder = lib.TF_NewOpDefinitionBuilder(name.encode())
    for attr in op_def.attr:
        lib.TF_OpDefinitionBuilderAddAttr(builder, op_specs.attr_spec(attr).encode())
    for argument in op_def.input_arg:
        lib.TF_OpDefinitionBuilderAddInput(builder, op_specs.argument_spec(argument).encode())
    for argument in op_def.output_arg:
        lib.TF_OpDefinitionBuilderAddOutput(builder, op_specs.argument_spec(argument).encode())
    if op_def.is_stateful:  # The runtime ignores the second argument.
        lib.TF_OpDefinitionBuilderSetIsStateful(builder, True)
    lib.TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, _c_shape_functions[-1])
    python_ops[name] = op
    scheduling.python_op_names.add(name)
    checked(lib.TF_RegisterOpDefinition, builder)
    checked(
        lib.TF_RegisterKernelBuilder, name.encode(), lib.tfcffi_new_kernel_builder(name.encode())
    )
