"""Optimizers take Keras's steps, however they are run, and resume exactly."""

import copy
import functools

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi.errors import DTypeError, FailedPreconditionError, InvalidArgumentError
from tfcffi.optimizers import SGD, Adam, AdamW

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("SGD", {"clip_norm": 0.5}),
    ("SGD", {"clip_value": 0.1}),
    ("Adam", {}),
    ("Adam", {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01, "clip_norm": 0.5}),
    ("AdamW", {"weight_decay": 0.3}),
]
KERAS_NAMES = {"clip_norm": "global_clipnorm", "clip_value": "clipvalue"}
BATCHES = np.array([[3, 0, 3], [1, 2, 4], [4, 4, 4], [5, 0, 1]])
MODES = {
    "eager": lambda step: step,
    "traced": functools.partial(tfc.function, signature=[tfc.Spec((None,), tfc.int64)]),
    "compiled": functools.partial(tfc.function, jit_compile=True),
}
each_setting = pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)


def initial(dtype="float32"):
    random = np.random.default_rng(0)
    shapes = {"table": (7, 4), "kernel": (4, 2)}
    return {key: random.normal(size=shape).astype(dtype) for key, shape in shapes.items()}


def model(name, options, dtype="float32", lazy=False, rate=0.05, dense=False):
    """Return the weights of a tiny embedding model, their optimizer, and a training step."""
    weights = {key: tfc.Variable(value) for key, value in initial(dtype).items()}
    tables = [weights["table"]] * lazy
    optimizer = getattr(tfc.optimizers, name)(weights, rate, lazy=tables, **options)

    def step(ids):
        with tfc.GradientTape() as tape:
            rows = (weights["table"] + 0 if dense else weights["table"])[ids]
            loss = ((rows @ weights["kernel"]) ** 2).mean()
        optimizer.apply(tape.gradient(loss, weights))
        return {"loss": loss}

    return weights, optimizer, step


def assert_same_weights(actual, expected, tolerance=0.0):
    for key, value in actual.items():
        assert_same(value, expected[key].numpy(), rtol=tolerance, atol=tolerance)


@pytest.mark.slow
@each_setting
def test_steps_match_keras_as_the_learning_rate_changes(name, options, tf):
    expected = {key: tf.keras.Variable(value) for key, value in initial().items()}
    renamed = {KERAS_NAMES.get(key, key): value for key, value in options.items()}
    reference = getattr(tf.keras.optimizers, name)(0.05, **renamed)
    for number, ids in enumerate(BATCHES):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.gather(expected["table"], ids) @ expected["kernel"]) ** 2)
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, [*expected.values()]))
        reference.apply([*gradients], [*expected.values()])
        reference.learning_rate = 0.1 / (number + 1)
    for mode in MODES.values():
        weights, optimizer, step = model(name, options)
        step = mode(step)
        for number, ids in enumerate(BATCHES):
            step(tfc.tensor(ids))
            optimizer.learning_rate = 0.1 / (number + 1)
        assert_same_weights(weights, expected, 1e-5)
        assert optimizer.step.item() == 4


@each_setting
def test_the_formula_for_rows_matches_the_kernel_when_every_row_is_used(name, options):
    (expected, _, plain), (weights, _, lazy) = (
        model(name, options, "float64", lazy) for lazy in (False, True)
    )
    for _ in range(4):
        plain([*range(7), 3]), lazy([*range(7), 3])
    assert_same_weights(weights, expected, 1e-12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "options"), [SETTINGS[1], *SETTINGS[-2:]], ids=str)
def test_a_lazy_table_skips_unused_rows_whether_its_gradient_is_sparse_or_not(name, options, mode):
    expected, _, dense = model(name, options, lazy=True, dense=True)
    weights, _, sparse = model(name, options, lazy=True)
    sparse = MODES[mode](sparse)
    for ids in BATCHES:
        before = weights["table"].numpy()
        dense(ids), sparse(tfc.tensor(ids))
        assert set(np.flatnonzero((weights["table"].numpy() != before).any(1))) == set(ids)
    assert_same_weights(weights, expected, 1e-5)


@pytest.mark.parametrize("make", [SGD, lambda table: AdamW(table, clip_norm=1, lazy=table)])
def test_a_sparse_step_never_makes_the_dense_gradient(make):
    table = tfc.Variable(np.ones((100, 2), np.float32))
    with tfc.GradientTape() as tape:
        loss = table[[3, 5]].sum()
    gradient = tape.gradient(loss, table)
    make(table).apply(gradient)
    assert not gradient._dense and table[3, 0].item() < 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_variables_have_float32_slots(dtype):
    weight = tfc.Variable([1.0, 1.0], dtype)
    adam = Adam(weight, 0.125)
    for _ in range(3):
        adam.apply([1e-3, 0.0])
    assert weight.tolist() == pytest.approx([0.625, 1], abs=0.005)
    assert adam.state["v"].dtype is tfc.float32


@each_setting
@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_training_resumes_exactly(name, options, mode, tmp_path):
    weights, optimizer, step = model(name, options)
    step = MODES[mode](step)
    step(BATCHES[0]), step(BATCHES[1])
    optimizer.learning_rate = 0.02
    tfc.Checkpoint.save(tmp_path / "step-2", [weights, optimizer.state])
    new_weights, new_optimizer, new_step = model(name, options)
    new_step = MODES[mode](new_step)
    tfc.Checkpoint(tmp_path).restore([new_weights, new_optimizer.state])
    for ids in BATCHES[2:]:
        step(ids), new_step(ids)
    assert_same_weights(new_weights, weights)


@pytest.mark.parametrize("lazy", [False, True])
def test_an_exported_step_goes_on_training(lazy, tmp_path):
    _, _, step = model("AdamW", {"clip_norm": 1.0}, lazy=lazy)
    step = MODES["traced"](step)
    step(BATCHES[0])
    with tfc.SavedModel(tfc.SavedModel.export(tmp_path / "m", {"train": step})) as exported:
        for ids in BATCHES:
            assert_same(exported.signatures["train"](ids=ids)["loss"], step(ids)["loss"], rtol=1e-5)


@pytest.mark.parametrize("trace", [lambda step: step, tfc.function])
def test_a_schedule_is_given_the_steps_taken(trace):
    weight = tfc.Variable(0.0)
    sgd = SGD(weight, lambda step: 10.0**step)
    step = trace(lambda: sgd.apply(-1.0))
    step(), step(), step()
    assert (weight.item(), sgd.learning_rate.item(), list(sgd.state)) == (111, 1000, ["step"])
    with pytest.raises(FailedPreconditionError, match="schedule"):
        sgd.learning_rate = 1


def test_tied_variables_are_updated_once_and_none_is_skipped(tmp_path):
    tied, unused = tfc.Variable(1.0), tfc.Variable(1.0)
    adamw = AdamW({"in": tied, "out": tied, "unused": unused}, 0.5, weight_decay=1)
    adamw.apply({"unused": None, "out": 0.0, "in": 0.0})
    assert (tied.item(), unused.item()) == (0.5, 1)
    tfc.Checkpoint(tfc.Checkpoint.save(tmp_path / "tied", adamw.state)).restore(adamw.state)


def test_a_copy_keeps_its_settings_and_trains_its_own_variables():
    weights = [tfc.Variable(8.0), tfc.Variable(8.0)]
    copied, adamw = copy.deepcopy((weights, AdamW(weights, 1, weight_decay=1, no_decay=weights[1])))
    adamw.learning_rate *= 0.5
    adamw.apply([0.0, 0.0])
    assert [weight.item() for weight in weights + copied] == [8, 8, 4, 8]


def test_slots_live_with_their_variable():
    with tfc.Context(cpu_devices=2):
        weight = tfc.Variable([1.0], device="CPU:1")
        adam = Adam(weight, 0.5)
        adam.apply([1.0])
        assert adam.state["m"].device == weight.device
        assert weight.item() == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("gradients", "error", "message"),
    [
        ({"a": 1.0}, InvalidArgumentError, "expected keys"),
        ({"a": 1.0, "b": [1.0]}, InvalidArgumentError, r"of b has shape \(1,\)"),
        ({"a": 1.0, "b": tfc.tensor(1)}, DTypeError, "of b is int32"),
        ({"a": None, "b": None}, InvalidArgumentError, "Every gradient is None"),
    ],
)
def test_wrong_gradients_change_nothing(gradients, error, message):
    weights = {"a": tfc.Variable(1.0), "b": tfc.Variable(1.0)}
    adam = Adam(weights)
    with pytest.raises(error, match=message):
        adam.apply(gradients)
    assert (weights["a"].item(), adam.step.item()) == (1, 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w: SGD([]), "at least one"),
        (lambda w: SGD({"w": w.read()}), "w is a Tensor"),
        (lambda w: SGD(tfc.Variable(1)), "real floats"),
        (lambda w: SGD(w, -1), "learning_rate"),
        (lambda w: SGD(w, clip_norm=0), "clip_norm"),
        (lambda w: Adam(w, beta_2=1), "beta_2"),
        (lambda w: Adam(w, epsilon=0), "epsilon"),
        (lambda w: Adam(w, lazy=True), "`lazy` takes a list"),
        (lambda w: AdamW(w, no_decay=[tfc.Variable(1.0)]), "no_decay"),
        (lambda w: tfc.function(SGD)(w), "inside a trace"),
    ],
)
def test_wrong_settings_are_named(make, message):
    with pytest.raises(tfc.errors.Error, match=message):
        make(tfc.Variable(1.0))


def test_clipping_keeps_the_direction_of_a_gradient_whose_square_overflows():
    w = tfc.Variable([0.0, 0.0])
    SGD(w, 1.0, clip_norm=1.0).apply([3e20, 4e20])
    assert w.tolist() == pytest.approx([-0.6, -0.8])


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda adam: setattr(adam, "lr", 0.1), AttributeError, "Only `learning_rate`"),
        (lambda adam: setattr(adam, "clip_norm", 0.1), AttributeError, "when you create"),
        (lambda adam: setattr(adam, "learning_rate", abs), DTypeError, "schedule"),
        (lambda adam: adam.apply_gradients, AttributeError, r"`apply\(gradients\)`"),
        (lambda adam: adam.apply(zip([1.0], [1.0], strict=True)), InvalidArgumentError, "alone"),
    ],
)
def test_habits_from_keras_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(Adam([tfc.Variable(1.0)]))


def test_saving_an_optimizer_points_to_its_state(tmp_path):
    with pytest.raises(DTypeError, match="its `state`"):
        tfc.Checkpoint.save(tmp_path / "step-1", {"adam": Adam(tfc.Variable(1.0))})


@pytest.mark.parametrize(
    "mode", ["eager", "traced", pytest.param("compiled", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("factor", "rate"), [(2, 1), (np.nan, 1), (np.inf, 1), (1, np.inf)])
@pytest.mark.parametrize(("kind", "clip_norm"), [(SGD, None), (SGD, 1.0), (Adam, None)])
def test_a_factor_that_is_not_finite_reaches_every_row(mode, factor, rate, kind, clip_norm):
    def table_after_a_step(wrap, look_up):
        table, scale = tfc.Variable(np.ones((4, 2), "f4")), tfc.Variable(factor, "float32")
        lazy = [table] * (kind is Adam)
        optimizer = kind([table], tfc.Variable(rate, "float32"), clip_norm=clip_norm, lazy=lazy)

        def step(ids):
            with tfc.GradientTape() as tape:
                rows = look_up(table)[ids]
            optimizer.apply([tape.gradient(rows, table) * scale])

        wrap(step)(np.int64([2, 1, 2]))
        return table.numpy()

    expected = table_after_a_step(MODES["eager"], lambda table: table + 0)
    assert_same(table_after_a_step(MODES[mode], lambda table: table), expected, atol=1e-5)
