"""`tfc.load` beside `tf.saved_model.load`: loading, small calls and fine-tuning."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from harness import Growth, Row, compare, growth

import tfcffi as tfc

SIDES = (tfc, tfc.load, tfc.tensor), (tf, tf.saved_model.load, tf.constant)


def write_module(folder: Path, variables: int, functions: int) -> str:
    """Write a model whose functions `f0`, `f1` and so on each use one variable."""
    module = tf.Module()
    module.weights = [tf.Variable(np.eye(4, dtype=np.float32)) for _ in range(variables)]

    def layer(weights: tf.Variable) -> Any:
        return tf.function(lambda x: x @ weights, [tf.TensorSpec([None, 4])], autograph=False)

    for index in range(functions):
        setattr(module, f"f{index}", layer(module.weights[index % variables]))
    path = str(folder / f"module-{variables}-{functions}")
    tf.saved_model.save(module, path, signatures={})
    return path


def first_call(load: Callable[[str], Any], path: str, name: str, x: Any) -> object:
    net = load(path)  # TensorFlow's functions do not keep their variables alive.
    return getattr(net, name)(x)


def training_step(api: Any, net: Any, x: Any) -> Callable[[], object]:
    variables = list(net.trainable_variables)

    @api.function
    def step(x: Any) -> Any:
        with api.GradientTape() as tape:
            y = net.serve(x)
            squares = y * y
        for variable, gradient in zip(variables, tape.gradient(squares, variables), strict=True):
            variable.assign_sub(gradient * 1e-6)
        return y

    return lambda: step(x).numpy()


def keras_rows(folder: Path, name: str, model: keras.Model) -> Iterator[Row]:
    path, x = str(folder / name), np.ones((4, *model.input_shape[1:]), np.float32)
    model.export(path, verbose=False)
    firsts = [partial(first_call, load, path, "serve", to(x[:1])) for _, load, to in SIDES]
    yield compare(f"`tfc.load` and first call, {name}", *firsts, target=2, rounds=2)
    steps = [training_step(api, load(path), to(x)) for api, load, to in SIDES]
    yield compare(f"Traced fine-tuning step, {name}, batch 4", *steps, rounds=5)


def rows() -> Iterator[Row | Growth]:
    with tempfile.TemporaryDirectory() as temporary:
        folder, x = Path(temporary), np.ones((1, 4), np.float32)
        path = write_module(folder, 5, 3)
        firsts = [partial(first_call, load, path, "f0", to(x)) for _, load, to in SIDES]
        yield compare("`tfc.load` and first call, a small model", *firsts, target=2, rounds=5)
        nets = [(load(path), to(x)) for _, load, to in SIDES]
        calls = [partial(net.f0, value) for net, value in nets]
        yield compare("Call of a small loaded function", *calls, target=5)
        yield from keras_rows(folder, "MobileNetV2", keras.applications.MobileNetV2(weights=None))
        layers = keras.layers.LSTM(128, return_sequences=True), keras.layers.LSTM(128)
        yield from keras_rows(folder, "LSTM", keras.Sequential([keras.Input((100, 32)), *layers]))

        def loading(variables: int, functions: int) -> Callable[[], object]:
            return partial(tfc.load, write_module(folder, variables, functions))

        yield growth("load, by variables", partial(loading, functions=1), 200)
        yield growth("load, by functions", partial(loading, 1), 50)
