"""`set_seed` governs the random ops of a loaded model, as it does those of a trace."""

import pytest

import tfcffi as tfc

pytestmark = pytest.mark.slow


@pytest.fixture
def noisy(tmp_path):
    """A loaded function of 64 values, with random ops in two calls, a branch and a loop."""
    drop = tfc.function(lambda x: tfc.nn.dropout(x, 0.1))

    def function(x):
        x = tfc.cond(x[0] < 9, lambda: drop(x), lambda: x) + 2 * drop(x)
        return tfc.while_loop(lambda n, _: n < 2, lambda n, x: (n + 1, drop(x)), (0, x))[1]

    tfc.SavedModel.export(tmp_path / "model", tfc.function(function, signature=[tfc.Spec((64,))]))
    signature = tfc.load(tmp_path / "model").signatures["serving_default"]
    yield lambda x: signature(x=x)["output_0"]
    tfc.set_seed(None)


def gradient(function, x):
    with tfc.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def two_epochs(function, x):
    data = tfc.Dataset.from_slices(x[None]).map(function)
    return [element for _ in range(2) for element in data]


@pytest.mark.parametrize("way", ["eager", "gradient", "traced", "dataset"])
def test_a_loaded_functions_numbers_differ_by_call_and_repeat_by_seed(noisy, way):
    traced = tfc.function(lambda x: [noisy(x), noisy(x)])
    twice = {
        "eager": lambda x: [noisy(x), noisy(x)],
        "gradient": lambda x: [gradient(noisy, x), gradient(noisy, x)],
        "traced": traced,
        "dataset": lambda x: two_epochs(noisy, x),
    }[way]

    def draws(seed):
        tfc.set_seed(seed)
        return [tuple(each.tolist()) for each in twice(tfc.ones(64))]

    unseeded, first, other, again = map(draws, (None, 0, 1, 0))
    assert first == again
    assert len({*unseeded, *first, *other, *draws(None)}) == 8
