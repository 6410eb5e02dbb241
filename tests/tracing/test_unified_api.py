"""The runtime's own tracing API, through `capi`."""

import contextlib

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import errors
from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import own
from tfcffi.core import host_tensors
from tfcffi.core.status import checked

# The runtime keeps the pointers to these.
ADD, MATMUL, T = (ffi.new("char[]", each) for each in (b"Add", b"MatMul", b"T"))
NAMES = [ffi.new("char[]", b"node%d" % number) for number in range(2)]


@pytest.fixture
def eager():
    options = own(lib.TFE_NewContextOptions(), lib.TFE_DeleteContextOptions)
    return own(checked(lib.TF_NewEagerExecutionContext, options), lib.TF_DeleteExecutionContext)


@contextlib.contextmanager
def tracing():
    context = checked(lib.TF_CreateFunction, b"unfinished")
    yield context
    lib.TF_DeleteExecutionContext(context)


def abstract(value):
    host = host_tensors.copy_of(np.asarray(value, np.float32), tfc.float32)
    handle = checked(lib.TFE_NewTensorHandle, host)
    made = checked(lib.TF_CreateAbstractTensorFromEagerTensor, handle)
    return own(made, lib.TF_DeleteAbstractTensor)


def value_of(tensor):
    handle = checked(lib.TF_AbstractTensorGetEagerTensor, tensor)
    return host_tensors.view(own(checked(lib.TFE_TensorHandleResolve, handle), lib.TF_DeleteTensor))


def parameter(context, dims=()):
    sizes = ffi.new("int64_t[]", dims or ())
    shape = -1 if dims is None else len(dims), sizes
    made = checked(lib.TF_AddFunctionParameter, context, tfc.float32.number, shape)
    return own(made, lib.TF_DeleteAbstractTensor)


def new_op(context):
    return own(lib.TF_NewAbstractOp(context), lib.TF_DeleteAbstractOp, context)


def new_list():
    return own(lib.TF_NewOutputList(), lib.TF_DeleteOutputList)


def execute(context, kind, inputs, name=None, count=1):
    op, outputs = new_op(context), new_list()
    checked(lib.TF_AbstractOpSetOpType, op, kind)
    if name:
        checked(lib.TF_AbstractOpSetOpName, op, name)
    checked(lib.TF_OutputListSetNumOutputs, outputs, count)
    checked(lib.TF_ExecuteOperation, op, len(inputs), inputs, outputs)
    found = range(lib.TF_OutputListNumOutputs(outputs))
    return [
        own(lib.TF_OutputListGet(outputs, at), lib.TF_DeleteAbstractTensor, context) for at in found
    ]


def finalize(context, results):
    outputs = new_list()
    for each in results:
        checked(lib.TF_OutputListPushBack, outputs, each)
    return own(checked(lib.TF_FinalizeFunction, context, outputs), lib.TF_DeleteAbstractFunction)


def test_eager_ops_run_at_once(eager):
    two, zeros = abstract(2), abstract(np.zeros((2, 2)))
    assert [*map(value_of, execute(eager, ADD, [two, two]))] == [4]
    assert_same(value_of(*execute(eager, MATMUL, [zeros, zeros])), np.zeros((2, 2), np.float32))


def test_a_trace_runs_once_registered_as_a_traced_function_does(eager):
    name = ffi.new("char[]", b"two_sums")
    context = checked(lib.TF_CreateFunction, name)
    a, b = parameter(context), parameter(context)
    sums = execute(context, ADD, [a, b], NAMES[0]) + execute(context, ADD, [b, b], NAMES[1])
    checked(lib.TF_ExecutionContextRegisterFunction, eager, finalize(context, sums))
    results = execute(eager, name, [abstract(2), abstract(3)], count=2)
    ours = tfc.function(lambda a, b: [a + b, b + b])(np.float32(2), np.float32(3))
    assert [*map(value_of, results)] == [5, 6] == [each.item() for each in ours]


def test_an_eager_context_cannot_be_finalized(eager):
    with pytest.raises(errors.InvalidArgumentError):
        finalize(eager, [])


def test_a_traced_op_takes_its_type_then_its_name_then_attrs():
    with tracing() as context:
        op = new_op(context)
        steps = [
            lambda: checked(lib.TF_AbstractOpSetOpType, op, ADD),
            lambda: checked(lib.TF_AbstractOpSetOpName, op, NAMES[0]),
            lambda: checked(lib.TF_AbstractOpSetAttrType, op, T, tfc.float32.number),
        ]
        for step, too_soon_or_late in zip(steps, [steps[1:], steps[2:], steps[:2]], strict=True):
            for each in too_soon_or_late:
                with pytest.raises(errors.FailedPreconditionError):
                    each()
            step()
        inputs, outputs = [parameter(context)] * 2, new_list()
        checked(lib.TF_OutputListSetNumOutputs, outputs, 1)
        checked(lib.TF_ExecuteOperation, op, 2, inputs, outputs)
        lib.TF_DeleteAbstractTensor(lib.TF_OutputListGet(outputs, 0))


@pytest.mark.parametrize("shape", [(), (2, 4), (2, None), None])
def test_parameters_keep_their_shapes(eager, shape):
    name = ffi.new("char[]", b"shaped")
    context = checked(lib.TF_CreateFunction, name)
    x = parameter(context, shape and [-1 if size is None else size for size in shape])
    checked(lib.TF_ExecutionContextRegisterFunction, eager, finalize(context, [x]))
    pointer = checked(lib.TF_ExecutionContextGetTFEContext, eager)
    found = own(checked(lib.TFE_ContextGetFunction, pointer, name), lib.TF_DeleteFunction)
    assert tfc.Function(found).inputs[0].shape == shape
    assert tfc.function(lambda x: x).concrete(tfc.Spec(shape)).outputs[0].shape == shape


def test_a_trace_and_eager_values_do_not_mix():
    function = finalize(checked(lib.TF_CreateFunction, b"empty"), [])
    with tracing() as context:
        with pytest.raises(errors.InvalidArgumentError):
            execute(context, ADD, [abstract(1)] * 2, NAMES[0])
        with pytest.raises(errors.InvalidArgumentError, match="Not an eager"):
            value_of(parameter(context))
        with pytest.raises(errors.UnimplementedError):
            checked(lib.TF_ExecutionContextRegisterFunction, context, function)
