"""Each guard refuses the call that would abort, and lets the valid one beside it through."""

import json
import re

import numpy as np
import pytest
from assumed_calls import CALLS, EAGER_CALLS
from support import ROOT, run_python

import tfcffi as tfc
from tfcffi import ops
from tfcffi.dispatch.validation import checks

SCRIPT = """
    import functools, json
    from fuzzing import ops as fuzzing
    from fuzzing.ops import function

    c = tfc.tensor
    f = lambda *shape: c(np.ones(shape, "f4"))
    i = lambda *values: c(np.int32(values))
    q = lambda *values: c(np.int64(values))
    variable = lambda *shape: tfc.Variable(f(*shape)).handle
    numbers = lambda: ops.RangeDataset(0, 3, 1, ["int64"], [()])
    texts = lambda: ops.TensorDataset([[""]], [(1,)])
    ragged = lambda: ops.RaggedTensorToVariant([q(0, 1, 2)], f(2), True)
    identity = lambda: ops.DenseToCSRSparseMatrix(f(2, 2), np.int64([[0, 0], [1, 1]]))
    items = lambda: ops.TensorListReserve(-1, 2, "float32")
    add = lambda dtype: tfc.function(lambda x, y: x + y).concrete(c(0, dtype), c(0, dtype))

    def outcome(source, known):
        name, arguments = source.split("(", 1)
        call = getattr(ops, name)
        if known:
            level = "ranks" if name == "Dequantize" else known  # Its shape function needs one.
            count = len(tfc.Op(name).schema.inputs)
            names = [each for each in call.__code__.co_varnames[count:]]
            def call(*given, op=call, **attrs):
                attrs |= zip(names, given[count:])
                return fuzzing.traced(level, True, op, *given[:count], **attrs)
        try:
            eval(f"call({arguments}")
        except tfc.errors.Error as error:
            return str(error)

    for source, ways in SOURCES.items():
        print(json.dumps([source, [outcome(source, known) for known in ways]]))
"""


def variants(call):
    return [re.sub(r"<([^<]*?)\|(.*?)>", side, call) for side in (r"\1", r"\2")]


@pytest.fixture(scope="module")
def errors():
    """For each call, its error when eager and when traced with no shape or value known."""
    sources = {each: ["", "nothing"] for call in CALLS for each in variants(call)}
    sources |= {each: [""] for call in EAGER_CALLS for each in variants(call)}
    result = run_python(SCRIPT.replace("SOURCES", repr(sources)), cwd=ROOT / "tools")
    return dict(map(json.loads, result.stdout.splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS + EAGER_CALLS)
def test_only_the_broken_call_is_refused(errors, call):
    kept, broken = variants(call)
    assert set(errors[kept]) == {None}
    assert all(errors[broken])


@pytest.mark.slow
def test_every_condition_is_what_refuses_some_call(errors):
    messages = {each.message for name in dir(ops) for each in checks.kernel_conditions(name)}
    seen = "\n".join(eager or "" for eager, *_ in errors.values())
    # A valid call of these needs a compiled module or a TFLite interpreter.
    untested = re.compile("^Input |^Sout|^subgraph_key")
    assert [each for each in messages if each not in seen and not untested.search(each)] == []


@pytest.mark.parametrize(
    ("splits", "is_batched"),
    [([[0, 1, 3]], False), ([[0, 1, 2], [0, 2, 3]], True), ([], True)],
)
def test_any_ragged_tensor_has_its_gradient_decoded(splits, is_batched):
    values = np.float32([1, 2, 3])
    encoded = ops.RaggedTensorToVariant([*map(np.int64, splits)], values, is_batched)
    outermost = np.int64(splits[0] if splits else 0)
    decoded = ops.RaggedTensorToVariantGradient(encoded, outermost, [3], "float32")
    assert decoded.tolist() == [1, 2, 3]


@pytest.mark.slow
def test_variants_with_no_gradient_are_decoded_as_zeros():
    run_python(
        """
        none = ops.OptionalNone()
        pair = ops.Pack([none] * 2)
        for variants, splits in (none, [0]), (none, [0, 1, 2]), (pair, 0), (pair, [0, 5, 9]):
            decoded = ops.RaggedTensorToVariantGradient(variants, splits, [2, 1], "float32")
            assert decoded.tolist() == [[0], [0]]
        one = ops.RaggedTensorToVariant([], [7.0], False)
        mixed = ops.Pack([none, one])
        decoded = ops.RaggedTensorToVariantGradient(mixed, [0, 2, 3], [3], "float32")
        assert decoded.tolist() == [0, 0, 7]
        """
    )


def test_a_dataset_taken_out_of_another_has_its_own_dtypes():
    described = ["int64"], [()]
    windows = ops.WindowDataset(
        ops.RangeDataset(0, 2, 1, *described), 2, 2, 1, False, ["variant"], [()]
    )
    (window,) = ops.DatasetToSingleElement(windows, ["variant"], [()])
    add_one = tfc.function(lambda x: x + 1).concrete(np.int64(0))
    mapped = ops.MapDataset(window, [], add_one, *described, use_inter_op_parallelism=False)
    assert [*map(int, tfc.iterate(mapped))] == [1, 2]


@pytest.mark.slow
def test_the_keys_of_a_large_batch_are_checked_in_little_memory():
    run_python(
        """
        import pytest, tracemalloc
        index = np.zeros((5000, 3), np.int64)
        tracemalloc.start()
        with pytest.raises(tfc.errors.InvalidArgumentError, match="must differ"):
            ops.Unbatch(np.ones(1, "f4"), index, 0, 0)
        assert tracemalloc.get_traced_memory()[1] < 20e6
        """
    )


@pytest.mark.slow
def test_each_component_of_a_parallel_tensor_is_checked():
    run_python(
        """
        import pytest
        with tfc.Context(cpu_devices=2):
            both = tfc.ParallelDevice(["CPU:0", "CPU:1"])
            lengths = ops.TensorListLength(ops.TensorListReserve(-1, both.pack([1, 2]), "int32"))
            assert [*map(int, both.unpack(lengths))] == [1, 2]
            spectra = ops.RFFT(np.ones(2, "f4"), both.pack([[1], [2]]))
            assert [each.tolist() for each in both.unpack(spectra)] == [[1], [2, 0]]
            for length in both.pack([[2], [0]]), [both.pack([2, 0])]:
                with pytest.raises(tfc.errors.InvalidArgumentError, match="must be positive"):
                    ops.RFFT(np.ones(2, "f4"), length)
        """
    )


@pytest.mark.slow
def test_a_gradient_of_another_dtype_or_size_is_not_decoded():
    run_python(
        """
        encoded = ops.RaggedTensorToVariant([np.int64([0, 2, 3])], np.float32([1, 2, 3]), True)
        for size, dtype in (3, "float64"), (300_000, "float32"), (1, "float32"):
            try:
                ops.RaggedTensorToVariantGradient(encoded, [0, 2, 3], [size], dtype).numpy()
            except tfc.errors.Error:
                continue
            raise AssertionError((size, dtype))
        """
    )


def test_a_graph_refuses_a_pooling_sequence_that_is_one_too_short():
    x, y = np.ones((1, 4, 4, 1), "f4"), np.ones((1, 2, 2, 1), "f4")
    gradient = tfc.function(lambda edges: ops.FractionalMaxPoolGrad(x, y, y, edges, edges))
    assert gradient(np.int64([0, 2, 4])).sum() == 4
    with pytest.raises(tfc.errors.InvalidArgumentError, match="must have the shape that pooling"):
        gradient(np.int64([0, 2]))
