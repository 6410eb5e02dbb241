"""Compiled functions refuse the indices and divisors that kernels refuse."""

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import errors, ops
from tfcffi.graph import nest

pytestmark = pytest.mark.slow

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def in_loop(x, i):
    return tfc.while_loop(lambda n, y: n < 2, lambda n, y: (n + 1, y + x[0, 0, i]), (0, 0.0))[1]


def in_condition(x, i):
    return tfc.while_loop(lambda n: x[0, 0, n] < 2, lambda n: n + 1, i)


# Each takes GRID and an index, and accepts 3 but not 4.
INDEXING = {
    "last axis": lambda x, i: x[1, :, i],
    "after an ellipsis": lambda x, i: x[None, ..., i, None],
    "negative": lambda x, i: x[0, None, 0, -1 - i],
    "array": lambda x, i: x[:, :, ops.Pack([i, 0])],
    "two arrays": lambda x, i: x[0][[0, 1], ops.Pack([i, 0])],
    "scatter": lambda x, i: ops.TensorScatterAdd(x[0, 0], [[i]], [1.0]),
    "labels": lambda x, i: ops.SparseSoftmaxCrossEntropyWithLogits(x[0, :1], [i])[0],
    "branch": lambda x, i: tfc.cond(i > 0, lambda: x[0, 0, i], lambda: x[0, 0, 0]),
    "call": lambda x, i: tfc.function(lambda x, i: x[0, 0, i])(x, i),
    "loop": in_loop,
    "condition": in_condition,
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_is_checked(name):
    function = INDEXING[name]
    compiled = tfc.function(function, jit_compile=True)
    expected = function(tfc.tensor(GRID), tfc.tensor(3))
    assert_same(compiled(GRID, np.int32(3)), expected, rtol=1e-5)
    with pytest.raises(IndexError):
        compiled(GRID, np.int32(4))


def test_a_branch_that_is_not_taken_is_not_checked():
    choose = lambda x, i: tfc.cond(i < 4, lambda: x[0, 0, ops.Pack([i])].sum(), lambda: -1.0)  # noqa: E731
    assert tfc.function(choose, jit_compile=True)(GRID, np.int32(9)).item() == -1


@pytest.mark.parametrize("divide", [lambda a, b: a // b, lambda a, b: a % b])
def test_integer_division_by_zero_raises(divide):
    compiled = tfc.function(divide, jit_compile=True)
    assert compiled(np.int32([7]), np.int32([4])).tolist() == [divide(7, 4)]
    with pytest.raises(errors.InvalidArgumentError, match="Integer division by zero"):
        compiled(np.int32([7]), np.int32([0]))


def test_a_compiled_call_is_checked_in_a_trace_and_in_a_model(tmp_path):
    table = tfc.Variable(GRID[0])
    compiled = tfc.function(lambda i: table[i], jit_compile=True)
    outer = tfc.function(lambda i: compiled(i) + 1, signature=[tfc.Spec((1,), tfc.int32)])
    model = tfc.SavedModel(tfc.SavedModel.export(tmp_path / "model", outer))
    for call in outer, lambda i: model(i)["output_0"]:
        assert_same(call([2]), GRID[0, 2:] + 1)
        with pytest.raises(IndexError):
            call([3])


def test_an_integer_to_a_negative_power_raises():
    compiled = tfc.function(lambda exponents: 2**exponents, jit_compile=True)
    assert compiled(np.int32([0, 2])).tolist() == [1, 4]
    with pytest.raises(errors.InvalidArgumentError, match="negative power"):
        compiled(np.int32([-1, 2]))


@pytest.mark.parametrize(
    "reduce",
    [
        lambda x: x.max(axis=1),
        lambda x: ops.Maximum(x, x * 0.0),
        lambda x: tfc.cond(x[0, 1] > 0, lambda: x.min(axis=1), lambda: x[0]),
    ],
)
def test_reductions_keep_nan(reduce):
    x = np.float32([[np.nan, 1, 2], [np.inf, -np.inf, 0], [1, 2, 3]])
    compiled = tfc.function(reduce, jit_compile=True)
    for function in compiled, tfc.function(lambda x: compiled(x) + 0):
        assert_same(function(x), reduce(tfc.tensor(x)))


def test_a_segment_maximum_keeps_nan():
    compiled = tfc.function(lambda x: ops.UnsortedSegmentMax(x, [0, 0, 1], 2), jit_compile=True)
    assert_same(compiled(np.float32([np.nan, 1, 2])), np.float32([np.nan, 2]))


def test_random_ops_follow_the_seed_and_differ_in_each_call_and_iteration():
    draw = tfc.function(lambda: ops.RandomUniform([1], tfc.float32))

    @tfc.function(jit_compile=True)
    def last_two():
        return tfc.while_loop(
            lambda n, *_: n < 2, lambda n, _, b: (n + 1, b, draw()), (0, *np.zeros((2, 1), "f4"))
        )

    def numbers(seed):
        tfc.set_seed(seed)
        return [part[0].item() for _ in range(2) for part in last_two()[1:]]

    try:
        assert numbers(1) == numbers(1) != numbers(2)
        assert len(set(numbers(1))) == 4
    finally:
        tfc.set_seed(None)


def nested(update):
    return lambda v, x: tfc.function(update)(v, x)


def looped(update):
    return lambda v, x: tfc.while_loop(lambda n: n < 2, lambda n: (update(v, x), n + 1)[1], 0)


def branched(update):
    return lambda v, x: tfc.cond(x > -1, lambda: (update(v, x), 1)[1], lambda: 0)


UPDATES = {
    "assign": lambda v, x: v.assign(v * 0.0 + x),
    "add": lambda v, x: v.assign_add(v * x),
    "unrelated": lambda v, x: v.assign_sub([1.0, 1.0]),
    "scatter": lambda v, x: ops.ResourceScatterAdd(v.handle, [1], x[None]),
    "scatter nd": lambda v, x: ops.ResourceScatterNdUpdate(v.handle, [[1]], x[None]),
    "apply": lambda v, x: ops.ResourceApplyGradientDescent(v.handle, x, [1.0, 2.0]),
}


@pytest.mark.parametrize(
    "name, wrap",
    [(name, None) for name in UPDATES] + [("add", each) for each in (nested, looped, branched)],
)
def test_a_failed_check_leaves_the_variables_as_they_were(name, wrap):
    update = wrap(UPDATES[name]) if wrap else UPDATES[name]

    def step(v, i):
        x = tfc.tensor(GRID)[0, 0, ops.Pack([i])][0]
        update(v, x)
        return v + x

    variable, reference = tfc.Variable([1.0, 2.0]), tfc.Variable([1.0, 2.0])
    compiled = tfc.function(lambda i: step(variable, i), jit_compile=True)
    with pytest.raises(IndexError):
        compiled(np.int32(4))
    assert variable.numpy().tolist() == [1, 2]
    assert_same(compiled(np.int32(3)), step(reference, tfc.tensor(3)))
    assert variable.numpy().tolist() == reference.numpy().tolist() != [1, 2]


@pytest.mark.parametrize("order", [1, -1])
def test_a_failed_check_stops_an_update_that_a_later_check_reads(order):
    variable = tfc.Variable([1.0, 2.0])

    @tfc.function(jit_compile=True)
    def step(i, j):
        before = tfc.tensor([1.0, 2.0])[i]
        variable.assign_add([1.0, 1.0])
        return [before, variable[j]][::order]

    with pytest.raises(IndexError):
        step(np.int32([2]), np.int32([0]))
    assert variable.tolist() == [1, 2]


def test_a_bad_label_does_not_spoil_a_compiled_training_step():
    weights = tfc.Variable(GRID[0] / 24)
    adam = tfc.optimizers.Adam([weights])

    @tfc.function(jit_compile=True)
    def step(labels):
        with tfc.GradientTape() as tape:
            loss = tfc.nn.cross_entropy(weights * 1.0, labels).sum()
        adam.apply(tape.gradient(loss, [weights]))

    def state():
        return [each.numpy().tolist() for each in [weights, *nest.flatten(adam.state)[0]]]

    step(np.int32([0, 1, 2]))
    before = state()
    with pytest.raises(errors.InvalidArgumentError):
        step(np.int32([0, 1, 4]))
    assert state() == before


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("factor", [1.0, 0.25])
def test_a_batch_norm_keeps_its_variance_beside_a_large_mean(data_format, factor):
    x = np.random.default_rng(0).normal(3000, 1, (4, 3, 3, 3)).astype(np.float32)
    ones = np.ones(3, np.float32)

    def normalize(x):
        with tfc.GradientTape() as tape:
            tape.watch(x)
            y, mean, variance, *_ = ops.FusedBatchNormV3(
                x, ones, ones, ones, ones, data_format=data_format, exponential_avg_factor=factor
            )
            loss = (y**3).sum()
        return y, mean, variance, tape.gradient(loss, x)

    compiled = tfc.function(normalize, jit_compile=True)(x)
    for actual, expected in zip(compiled, normalize(tfc.tensor(x)), strict=True):
        assert_same(actual, expected, rtol=1e-2, atol=2e-2)
