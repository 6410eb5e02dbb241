"""Datasets beside tf.data, and `tfcffi score` beside the scripts that TensorFlow's users write."""

import collections
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from harness import Growth, Row, compare, compare_processes, first_result

import tfcffi as tfc

# Each script has the batch size at which it was quickest.
TABLE_SCRIPT = """
import numpy as np, pandas as pd, tensorflow as tf
frame = pd.read_csv({table!r}, dtype={{"id": str}})
model = tf.saved_model.load("tabular")
call = model.signatures["serving_default"]
specs = call.structured_input_signature[1]
batches = (frame[start : start + 65536] for start in range(0, len(frame), 65536))
scores = [
    call(**{{key: tf.constant(rows[[key]].to_numpy(), specs[key].dtype) for key in specs}})
    for rows in batches
]
frame["score"] = np.concatenate([batch["output_0"] for batch in scores])[:, 0]
frame[["id", "score"]].to_csv("theirs.csv", index=False)
"""
IMAGE_SCRIPT = """
import glob, numpy as np, pandas as pd, tensorflow as tf
model, paths = tf.saved_model.load("mobilenet"), sorted(glob.glob("photos/*"))
def read(path):
    return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (224, 224))
images = tf.data.Dataset.from_tensor_slices(paths).map(read, tf.data.AUTOTUNE)
scores = [model.serve(batch).numpy() for batch in images.batch(32).prefetch(tf.data.AUTOTUNE)]
pd.DataFrame({"path": paths, "scores": list(np.concatenate(scores))}).to_parquet("theirs.parquet")
"""
NUMBERS = np.arange(2000)
PIPELINES: dict[str, tuple[Callable[[Callable[..., Any]], Any], float]] = {
    "2,000 scalars": (lambda slices: slices(NUMBERS), 1.5),
    "2,000 dicts": (lambda slices: slices({"x": NUMBERS, "y": NUMBERS}), 1.5),
    "map, shuffle, batch of 4": (
        lambda slices: slices(NUMBERS).map(lambda x: x * 2).shuffle(100).batch(4),
        0.95,
    ),
    "map and batch of large rows": (
        lambda slices: slices(np.ones((256, 30_000), "f4")).map(lambda x: x * x + 1).batch(32),
        0.95,
    ),
}


def datasets() -> Iterator[Row]:
    for name, (build, target) in PIPELINES.items():
        both = build(tfc.Dataset.from_slices), build(tf.data.Dataset.from_tensor_slices)
        epochs = [partial(collections.deque, dataset, 0) for dataset in both]
        yield compare(f"An epoch of a `Dataset`: {name}", *epochs, target, rounds=3)


def command(arguments: str) -> str:
    return f"from tfcffi.cli.main import main\nassert not main({['score', *arguments.split()]})"


def export_tabular_model() -> None:
    inputs = {f"f{n}": keras.Input((1,), name=f"f{n}") for n in range(8)}
    parts = [keras.layers.Normalization(mean=0.1, variance=2.0)(x) for x in inputs.values()]
    inputs["city"] = keras.Input((1,), dtype="string", name="city")
    lookup = keras.layers.StringLookup(vocabulary=["Oslo", "Lima"], output_mode="one_hot")
    x = keras.layers.Concatenate()([*parts, lookup(inputs["city"])])
    for units, activation in (64, "relu"), (32, "relu"), (1, "sigmoid"):
        x = keras.layers.Dense(units, activation)(x)
    keras.Model(inputs, x).export("tabular", verbose=False)


def tables() -> Iterator[Row]:
    export_tabular_model()
    random, count = np.random.default_rng(0), 1_000_000
    frame = pd.DataFrame({f"f{n}": random.normal(size=count).round(4) for n in range(8)})
    frame = frame.assign(id=np.arange(count), city=random.choice(["Oslo", "Lima", "Pune"], count))
    for size, target in (1000, 5), (count, 2):
        frame[:size].to_csv("rows.csv", index=False)
        ours = command("tabular rows.csv -o ours.csv --keep id")
        theirs = TABLE_SCRIPT.format(table="rows.csv")
        time, memory = compare_processes(
            f"`tfcffi score`, {size:,} CSV rows", ours, theirs, target, rounds=3
        )
        yield from (time, memory)
    header, _, body = Path("rows.csv").read_bytes().partition(b"\n")
    with open("rows.csv", "wb") as file:
        file.writelines([header, b"\n", *[body] * 10])
    case = "score: peak memory at ten times the rows, beside its own at a million"
    yield Row(case, first_result(ours)[1], memory.ours, 0.9, "MiB")


def images() -> Iterator[Row]:
    keras.applications.MobileNetV2(weights=None).export("mobilenet", verbose=False)
    # Smooth colours with some grain compress about as much as a photograph does.
    random = np.random.default_rng(0)
    colours = tf.image.resize(random.uniform(0, 230, (27, 40, 3)), (427, 640), "bilinear").numpy()
    photo = (colours + random.uniform(0, 25, colours.shape)).astype(np.uint8)
    os.mkdir("photos")
    for n in range(2000):
        crop = photo[n % 50 :, n // 50 :][:375, :500]
        Path(f"photos/{n:04}.jpg").write_bytes(tf.io.encode_jpeg(crop).numpy())
    ours = command("mobilenet photos -o ours.parquet --optimize")
    case = "`tfcffi score --optimize`, 2,000 JPEGs, MobileNetV2"
    yield from compare_processes(case, ours, IMAGE_SCRIPT, 2, rounds=1)


def rows() -> Iterator[Row | Growth]:
    yield from datasets()
    start = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield from tables()
            yield from images()
        finally:
            os.chdir(start)
