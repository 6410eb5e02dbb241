"""Exporting and loading models, and their first calls.

Set TFCFFI_SHARED to a folder whose `models` holds SavedModels and frozen graphs to time those too.
"""

import base64
import os
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Growth, Row, compare, growth
from suites.models import Call, our_call, tensorflow_call

import tfcffi as tfc

SHARED = Path(os.environ.get("TFCFFI_SHARED", Path(__file__).resolve().parents[3] / "shared"))
ROW = np.ones(4, np.float32)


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


def chain(variables: list[Any], factor: float, tanh: Any) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        x = x * factor
        for each in variables:
            x = tanh(x * each)
        return {"y": x}

    return function


def chains(library: Any, variables: int, signatures: int) -> tuple[Any, dict[str, Any]]:
    """Variables, and signatures that all use them, in tfcffi or TensorFlow."""
    made = [library.Variable(ROW) for _ in range(variables)]
    keys = ["serving_default", *(f"other{n}" for n in range(1, signatures))]
    if library is tf:
        trace = partial(tf.function, input_signature=[tf.TensorSpec([4])], autograph=False)
    else:
        trace = partial(tfc.function, signature=[tfc.Spec([4])])
    tanh = tf.tanh if library is tf else tfc.ops.Tanh
    return made, {key: trace(chain(made, n + 2.0, tanh)) for n, key in enumerate(keys)}


def generated(folder: Path, variables: int, signatures: int) -> Iterator[Row]:
    name = f"{signatures} signatures on {variables} variables"
    path, module = str(folder / name), tf.Module()
    module.weights, theirs = chains(tf, variables, signatures)
    exports = (
        partial(tfc.SavedModel.export, folder / "ours", chains(tfc, variables, signatures)[1]),
        partial(tf.saved_model.save, module, path, theirs),
    )
    yield Row(f"Export, {name}", *(min(timeit.repeat(e, number=1, repeat=2)) for e in exports))
    for key, case in ("serving_default", "the default signature"), ("other1", "another signature"):
        loaders = [partial(each, path, key, {"x": ROW}) for each in (our_call, tensorflow_call)]
        runs = [(*start_up(loaders[0]), *start_up(loaders[1])) for _ in range(3)]
        our_load, our_first, their_load, their_first = map(min, zip(*runs, strict=True))
        if key == "other1":
            yield Row(f"First call of {case}, {name}", our_first, their_first)
        else:
            yield Row(f"Load, which prepares {case}, {name}", our_load, their_load)
            yield Row(
                f"Load and first call, {name}", our_load + our_first, their_load + their_first
            )


def scaling(folder: Path) -> Iterator[Growth]:
    def loading(variables: int, signatures: int) -> Call:
        path = folder / f"grown-{variables}-{signatures}"
        return partial(
            tfc.SavedModel, tfc.SavedModel.export(path, chains(tfc, variables, signatures)[1])
        )

    yield growth("SavedModel load, by variables", partial(loading, signatures=1), 15, rounds=1)
    yield growth("SavedModel load, by signatures", partial(loading, 1), 10, rounds=1)


def rows() -> Iterator[Row | Growth]:
    with tempfile.TemporaryDirectory() as folder:
        for variables, signatures in (5, 3), (100, 2), (2, 50):
            yield from generated(Path(folder), variables, signatures)
        yield from scaling(Path(folder))
    yield from published_models()
