"""SavedModels, checkpoints and the command line.

Set TFCFFI_SHARED to a folder whose `models` holds SavedModels and frozen graphs to time those too.
"""

import base64
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from harness import Row, compare, compare_processes

import tfcffi as tfc

SHARED = Path(os.environ.get("TFCFFI_SHARED", Path(__file__).resolve().parents[3] / "shared"))
Call = Callable[[], object]


def export(model: keras.Model, path: Path) -> str:
    model(np.zeros((1, *model.input_shape[1:]), np.float32))
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec(model.input_shape, name="x")
    archive.add_endpoint("serving_default", lambda x: {"y": model(x, training=False)}, [spec])
    archive.write_out(str(path), verbose=False)
    return str(path)


def tensorflow_call(path: str, key: str, inputs: dict[str, Any]) -> Call:
    """NumPy in and out, through the TF2 loader, or a session for models that it rejects."""
    try:
        loaded = tf.saved_model.load(path)
    except (ValueError, TypeError, KeyError, tf.errors.OpError):
        session = tf.compat.v1.Session(graph=tf.Graph())
        with session.graph.as_default():
            signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def[key]
        fetches = {name: info.name for name, info in signature.outputs.items()}
        return partial(session.run, fetches, {signature.inputs[k].name: inputs[k] for k in inputs})
    function = loaded.signatures[key]

    def call(keep: object = loaded) -> object:
        results = function(**{name: tf.constant(value) for name, value in inputs.items()})
        return {name: value.numpy() for name, value in results.items()}

    return call


def our_call(path: str, key: str, inputs: dict[str, Any], optimize: bool = False) -> Call:
    model = tfc.SavedModel(path, optimize=optimize)
    return partial(model if key == "serving_default" else model.signatures[key], **inputs)


def start_up(load: Callable[[], Call]) -> tuple[float, float]:
    """The seconds that loading takes, and those of the first call."""
    start = time.perf_counter()
    call = load()
    loaded = time.perf_counter()
    call()
    return loaded - start, time.perf_counter() - loaded


def life_cycle(name: str, ours: Callable[[], Call], theirs: Callable[[], Call]) -> Iterator[Row]:
    runs = [(*start_up(ours), *start_up(theirs)) for _ in range(4)]
    our_load, our_first, their_load, their_first = map(min, zip(*runs, strict=True))
    yield Row(f"load: {name}", our_load, their_load)
    yield Row(f"first call: {name}", our_first, their_first)
    calls = ours(), theirs()
    yield compare(f"steady call: {name}", *calls)
    with ThreadPoolExecutor(2) as pool:

        def in_two_threads(call: Call) -> None:
            list(pool.map(lambda _: [call() for _ in range(10)], range(2)))

        both = [partial(in_two_threads, call) for call in calls]
        yield compare(f"20 calls in two threads: {name}", *both, rounds=5)


def sample(name: str, spec: Any) -> np.ndarray:
    shape = [size or 1 for size in spec.shape or ()]
    if spec.dtype is not tfc.string:
        return np.ones(shape, spec.dtype.numpy)
    jpeg = tfc.ops.EncodeJpeg(np.full((32, 32, 3), 128, np.uint8)).item()
    return np.full(shape, base64.urlsafe_b64encode(jpeg) if name == "images" else b"a/b", object)


def published_models() -> Iterator[Row]:
    """For each measure, the model on which tfcffi does worst."""
    for kind, found in ("SavedModels", saved_models()), ("frozen graphs", frozen_graphs()):
        models = [list(each) for each in found]
        for measured in zip(*models, strict=True):
            worst = min(measured, key=lambda row: row.ratio)
            yield worst._replace(case=f"Worst of {len(models)} {kind}, {worst.case}")


def saved_models() -> Iterator[Iterator[Row]]:
    for file in sorted(SHARED.glob("models/*/saved_model.pb")):
        path = str(file.parent)
        signatures = tfc.SavedModel(path, lazy=True).signatures
        key = "serving_default" if "serving_default" in signatures else next(iter(signatures))
        inputs = {name: sample(name, spec) for name, spec in signatures[key].inputs.items()}
        loaders = [partial(each, path, key, inputs) for each in (our_call, tensorflow_call)]
        yield life_cycle(file.parent.name, *loaders)


def frozen_graphs() -> Iterator[Iterator[Row]]:
    for file in sorted([*SHARED.glob("models/*/frozen*.pb"), *SHARED.glob("models/*/*.pbtxt")]):
        yield frozen_graph(file)


def frozen_graph(file: Path) -> Iterator[Row]:
    graph = tfc.Graph.load(file)
    placeholders = [each.outputs[0] for each in graph if each.type == "Placeholder"]
    feeds = {each.name: sample(each.name, each) for each in placeholders}
    fetch = graph.operations[-1].outputs[0].name

    def theirs() -> Call:
        from google.protobuf import text_format

        graph_def, contents = tf.compat.v1.GraphDef(), file.read_bytes()
        if file.suffix == ".pbtxt":
            text_format.Parse(contents, graph_def)
        else:
            graph_def.ParseFromString(contents)
        with tf.Graph().as_default():
            tf.graph_util.import_graph_def(graph_def, name="")
            return partial(tf.compat.v1.Session().run, fetch, feeds)

    def ours() -> Call:
        return partial(tfc.Session(tfc.Graph.load(file)).run, fetch, feeds)

    yield from life_cycle(file.parent.name, ours, theirs)


def checkpoints(folder: Path) -> Iterator[Row]:
    for name, count, size in ("100 small variables", 100, 64), ("64 MB", 4, 2**22):
        ours = {f"v{n}": tfc.Variable(np.ones(size, np.float32)) for n in range(count)}
        theirs = tf.train.Checkpoint(**{k: tf.Variable(v.numpy()) for k, v in ours.items()})
        a, b = str(folder / "ours"), str(folder / "theirs")
        saves = partial(tfc.Checkpoint.save, a, ours), partial(theirs.write, b)
        yield compare(f"Checkpoint save, {name}", *saves, rounds=5)
        restores = lambda a=a, ours=ours: tfc.Checkpoint(a).restore(ours), partial(theirs.read, b)
        yield compare(f"Checkpoint restore, {name}", *restores, rounds=5)


def show(path: str) -> Row:
    ours = [sys.executable, "-m", "tfcffi", "show", path]
    theirs = [Path(sys.executable).with_name("saved_model_cli"), "show", "--all", "--dir", path]
    runs = [
        partial(subprocess.run, each, capture_output=True, check=True) for each in (ours, theirs)
    ]
    return compare("`tfcffi show` against `saved_model_cli show --all`", *runs, rounds=2)


def speed_table(folder: Path) -> Iterator[Row]:
    layers = [keras.layers.Dense(size, "relu") for size in (64, 64, 10)]
    mlp = export(keras.Sequential([keras.Input((32,)), *layers]), folder / "mlp")
    start = "import numpy as np; x = np.ones((1, 32), np.float32)\n"
    yield from compare_processes(
        "Process start to first prediction, small SavedModel",
        f"{start}import tfcffi as tfc; tfc.SavedModel({mlp!r})(x=x)",
        f"{start}import tensorflow as tf; model = tf.saved_model.load({mlp!r})\n"
        "model.signatures['serving_default'](x=tf.constant(x))['y'].numpy()",
        target=5,
        rounds=3,
    )
    mobilenet = export(keras.applications.MobileNetV2(weights=None), folder / "mobilenet")
    for name, path, shape, optimize, target in [
        ("3-layer MLP, batch 1, NumPy in and out", mlp, (1, 32), False, 5),
        ("3-layer MLP, batch 4096", mlp, (4096, 32), False, 0.95),
        ("MobileNetV2, batch 1", mobilenet, (1, 224, 224, 3), False, 0.95),
        ("MobileNetV2, batch 1, `optimize=True`", mobilenet, (1, 224, 224, 3), True, 1.4),
    ]:
        arguments = path, "serving_default", {"x": np.ones(shape, np.float32)}
        calls = our_call(*arguments, optimize), tensorflow_call(*arguments)
        yield compare(f"SavedModel call, {name}", *calls, target)
    yield show(mlp)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from speed_table(Path(folder))
        yield from checkpoints(Path(folder))
    yield from published_models()
