"""An eager loop's Python numbers must act exactly as the tensors that they stand for."""

import copy
import itertools
import operator
import pickle

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import ops

INTS = [0, 1, -7, 3, 2**31 - 1, -(2**31), 2**40]
FLOATS = [0.0, -0.0, 0.1, -3.0, 16777217.0, 1e-38, 1e-42, 1e30, 3e38, float("inf"), float("nan")]
NAMES = ["add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "or_"]
NAMES += ["lt", "le", "gt", "ge", "eq", "ne"]


def inside(use, *numbers):
    """What `use` gives for the values that a loop's condition gets."""
    results = []
    tfc.while_loop(lambda *values: bool(results.append(use(*values))), lambda *x: x, numbers)
    return results[0]


def outcome(function, *operands):
    try:
        result = function(*operands)
    except tfc.errors.Error as error:
        return type(error)
    return result.dtype, result.shape, repr(result.item()), repr(result.numpy().item())


@pytest.mark.parametrize("name", NAMES)
def test_operators_give_what_kernels_give(name):
    function = getattr(operator, name)
    pairs = [*itertools.product(INTS, INTS), *itertools.product(FLOATS, [*FLOATS, 3, 2**24 + 1])]
    for a, b in [*pairs, (True, False), (2, 0.5), (2, True)]:
        x, y = tfc.tensor(a), tfc.tensor(b)
        uses = [
            (lambda p, q: outcome(function, p, q)),
            (lambda p, q, b=b: outcome(function, p, b)),
            (lambda p, q, b=b: outcome(function, b, p)),
            (lambda p, q, y=y: outcome(function, p, y)),
            (lambda p, q, y=y: outcome(function, y, p)),
        ]
        assert [inside(use, a, b) for use in uses] == [use(x, y) for use in uses], (a, b)


@pytest.mark.parametrize(
    "use",
    [
        lambda i: tfc.tensor([5, 6, 7, 8])[i],
        lambda i: tfc.tensor([5, 6, 7, 8])[i:],
        lambda i: ops.Pack([i, i + 1, i + 2]),
        lambda i: tfc.tensor([i, 1]),
        lambda i: i.astype(tfc.float64),
        lambda i: np.arange(3, dtype=np.int32) + i,
        lambda i: i.to("CPU:0"),
        lambda i: tfc.Variable(0).assign_add(i),
        lambda i: tfc.function(lambda x: x * i)(i + 1),
        lambda i: pickle.loads(pickle.dumps(copy.deepcopy(i))),
        lambda i: [isinstance(i, tfc.Tensor), i in {i}, i.shape == ()],
        lambda i: [repr(i), f"{i:03}", i.device, "abc"[i]],
    ],
)
def test_a_number_works_wherever_a_tensor_does(use):
    assert_same(inside(lambda i: use(i + 1), 1), use(tfc.tensor(2)))


def test_a_tape_in_the_body_follows_a_number():
    def slope(x):
        with tfc.GradientTape() as tape:
            tape.watch(x)
            y = x * x + x
        return tape.gradient(y, x)

    assert inside(slope, 3.0).item() == 7


def test_numbers_follow_the_device_and_outlive_the_context():
    def placed(i):
        with tfc.device("CPU:1"):
            return i + 1

    with tfc.Context(cpu_devices=2):
        assert inside(placed, 1).device.endswith("CPU:1")
        kept = inside(lambda i: i + 1, 1)
    assert_same(kept.numpy(), np.int32(2))


def test_an_op_takes_thousands_of_numbers():
    assert inside(lambda i: ops.AddN([i + 1 for _ in range(3000)]), 1).item() == 6000


def test_cancelling_ends_a_loop_of_numbers():
    manager = tfc.CancellationManager()

    def step(i):
        if i.item() == 5:
            manager.cancel()
        return i + 1

    with pytest.raises(tfc.errors.CancelledError), manager:
        tfc.while_loop(lambda i: i < 100, step, [0])


def test_the_results_are_plain_tensors():
    results = tfc.while_loop(lambda i, s: i < 10, lambda i, s: (i + 1, s + 0.1), (0, 0.0))
    assert [*map(type, results)] == [tfc.Tensor] * 2
    assert_same(results[1], np.cumsum(np.full(10, 0.1, np.float32))[-1])


def test_halfway_sums_round_to_even():
    random = np.random.default_rng(0)
    wholes = [2**24 - 1, 2**23, *random.integers(2**23, 2**24, 2000)]
    for scale in (1.0, -(2.0**-90), 2.0**70):
        halves = [float(whole) * scale for whole in wholes]
        sums = inside(lambda *xs, scale=scale: [(x + scale / 2).item() for x in xs], *halves)
        assert sums == (np.float32(halves) + np.float32(scale / 2)).tolist()
