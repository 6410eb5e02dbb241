"""Random uses of datasets, tf.Example, optimizers, `load` and `score`, each with a known answer."""

import argparse
import functools
import itertools
import random
import shutil
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message
from numpy import inf, nan

import tfcffi as tfc
from fuzzing.answers import WrongAnswerError, require_equal
from fuzzing.arrays import DTYPES, FLOATS, array  # noqa: F401 (the sources use it)
from fuzzing.calls import EXTREME_INTEGERS, SIZES, SMALL_INTEGERS
from tfcffi import ops


def shape(random: random.Random, most_axes: int = 3) -> tuple[int, ...]:
    return tuple(random.choices(SIZES, k=random.randint(0, most_axes)))


def integer(random: random.Random, extreme: bool) -> int:
    return random.choice(EXTREME_INTEGERS if extreme and random.random() < 0.1 else SMALL_INTEGERS)


def batches(rows: list[Any], size: int) -> list[Any]:
    return [np.stack(rows[start : start + size]) for start in range(0, len(rows), size)]


# What each stage does, given a number, to a dataset and to a list of its elements.
STAGES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "batch": (tfc.Dataset.batch, batches),
    "padded_batch": (tfc.Dataset.padded_batch, batches),
    "take": (tfc.Dataset.take, lambda rows, n: rows[:n]),
    "skip": (tfc.Dataset.skip, lambda rows, n: rows[n:]),
    "repeat": (tfc.Dataset.repeat, lambda rows, n: rows * min(n, 100)),
    "shard": (lambda data, n: data.shard(n, n - 1), lambda rows, n: rows[n - 1 :: n]),
    "prefetch": (tfc.Dataset.prefetch, lambda rows, n: rows),
    "cache": (lambda data, n: data.cache(), lambda rows, n: rows),
    "shuffle": (lambda data, n: data.shuffle(1, seed=n), lambda rows, n: rows),
    "map": (
        lambda data, n: data.map(lambda x: x[None], parallel=n),
        lambda rows, n: [x[None] for x in rows],
    ),
    "filter": (
        lambda data, n: data.filter(lambda x: ops.Size(x) > n % 3),
        lambda rows, n: [x for x in rows if x.size > n % 3],
    ),
    "zip": (
        lambda data, n: data.zip(data.skip(n)).map(lambda first, second: second),
        lambda rows, n: rows[n:],
    ),
}


def check_dataset(values: np.ndarray, stages: list[tuple[str, int]]) -> None:
    """A pipeline gives what a loop over lists does, in both of two epochs."""
    data, rows = tfc.Dataset.from_slices(values), [values[i, ...] for i in range(len(values))]
    for name, number in stages:
        data, rows = STAGES[name][0](data, number), STAGES[name][1](rows, number)
    for _ in range(2):
        require_equal(list(itertools.islice(data, 8)), rows[:8], "a list")


def dataset_call(random: random.Random, extreme: bool) -> str:
    values = (random.choice([0, 1, 5, 9]), *shape(random, 2)), random.choice(DTYPES), 1
    names = random.choices([*STAGES], k=random.randint(1, 4))
    # A huge count of repeats is right to take for ever, once a later stage drops elements.
    stages = [(name, integer(random, extreme and name != "repeat")) for name in names]
    return f"check_dataset(array{values}, {stages})"


def check_parsing(rows: list[np.ndarray], spec: tfc.Spec, default: Any, cut: int) -> None:
    """Records come back as they were written. With `cut`, the last is damaged and may not."""
    field = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}[
        spec.dtype.name
    ]
    records = []
    for row in rows:
        record = tfc.protos.Example()
        getattr(record.features.feature["x"], field).value.extend(row.ravel().tolist())
        records.append(record.SerializeToString())
    if cut:
        records[-1] = records[-1][:-cut] + b"\xff" * (cut % 3)
    parsed = tfc.parse_example(np.array(records, object), {"x": spec}, defaults={"x": default})["x"]
    for row, result in zip([] if cut else rows, parsed.numpy(), strict=False):
        values = np.ravel(np.asarray(result, row.dtype))
        if row.size:
            require_equal(values[: row.size], row.ravel(), "the record")
        if default is not None and (values[row.size :] != default).any():
            raise WrongAnswerError(f"it pads with {values[row.size :]}")


def parsing_call(random: random.Random, extreme: bool) -> str:
    dtype, sizes = random.choice(["float32", "int64", "string"]), shape(random, 2)
    first = random.choice([(), (None,), (None,), (integer(random, extreme),)])
    rows = [
        f"array({(random.choice(SIZES),) * (first == (None,)) + sizes}, {dtype!r}, {seed})"
        for seed in range(random.randint(0, 3))
    ]
    default = random.choice([None, b"?" if dtype == "string" else 7])
    cut = random.choice([0, 0, random.randint(1, 12)])
    spec = f"tfc.Spec({first + sizes}, {dtype!r})"
    return f"check_parsing([{', '.join(rows)}], {spec}, {default}, {cut})"


def check_optimizer(
    name: str, start: np.ndarray, rows: list[int], is_lazy: bool, **settings: Any
) -> None:
    """Steps agree, whether the gradient is dense or a lookup's and whether or not it is traced."""

    def trained(is_sparse: bool, is_traced: bool) -> np.ndarray:
        table = tfc.Variable(start)
        optimizer = getattr(tfc.optimizers, name)(table, lazy=[table] * is_lazy, **settings)

        def step(indices: tfc.Tensor) -> None:
            with tfc.GradientTape() as tape:
                loss = ((table if is_sparse else table * 1)[indices] ** 2).sum()
            optimizer.apply(tape.gradient(loss, table))

        run_step = tfc.function(step, signature=[tfc.Spec((None,), "int32")]) if is_traced else step
        for indices in rows, rows[1:]:
            run_step(tfc.tensor(indices, "int32"))
        return table.numpy()

    expected = trained(is_sparse=False, is_traced=False)
    for is_traced in (False, True):
        require_equal(trained(is_sparse=True, is_traced=is_traced), expected, "a dense gradient")


def optimizer_call(random: random.Random, extreme: bool) -> str:
    name = random.choice(["SGD", "Adam", "AdamW"])
    names = ["learning_rate", "clip_norm", "clip_value"]
    names += ["momentum"] if name == "SGD" else ["beta_1", "beta_2", "epsilon"]
    numbers = [0.1, 0.5, 0.9] * 4 + [0, 1, -1, nan, inf]
    settings = {key: random.choice(numbers) for key in names if random.random() < 0.4}
    if "momentum" in settings:
        settings["nesterov"] = random.random() < 0.5
    start = (
        (count := random.choice(SIZES), *shape(random, 2)),
        random.choice(FLOATS),
        random.randint(1, 3),
    )
    rows = [random.randint(-count, max(count - 1, 0)) for _ in range(random.randint(0, 4))]
    return f"check_optimizer({name!r}, array{start}, {rows}, {random.random() < 0.5}, **{settings})"


@functools.cache
def exported_model() -> str:
    """Export a model with a variable, a table and a loop, and return its folder."""
    weights, table = tfc.Variable([1.0, 2.0]), ops.MutableHashTableV2("int64", "float32")
    ops.LookupTableInsertV2(table, np.int64([0]), [3.0])

    def predict(x: Any) -> dict[str, Any]:
        y = tfc.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * weights), (0, x))[1]
        return {"y": y + ops.LookupTableFindV2(table, np.int64(0), 0.0)}

    return tfc.SavedModel.export("whole", tfc.function(predict, signature=[tfc.Spec((None, 2))]))


def fields(message: Any) -> Iterator[tuple[Any, Any]]:
    """Yield every field that is set in a message or below it, with the message that has it."""
    for field, value in message.ListFields():
        yield message, field
        if isinstance(value, Mapping):
            value = [value[key] for key in sorted(value)]
        for child in value if isinstance(value, MutableSequence) else [value]:
            if isinstance(child, Message):
                yield from fields(child)


def check_load(part: str, position: int, number: int) -> None:
    """A model in which one field is cleared or changed opens and runs, or else raises."""
    shutil.copytree(exported_model(), "damaged", dirs_exist_ok=True)
    file = Path("damaged/saved_model.pb")
    saved = tfc.protos.SavedModel.FromString(file.read_bytes())
    root = saved.meta_graphs[0]
    candidates = [*fields(root.object_graph_def if part == "object_graph" else root)]
    message, field = candidates[position % len(candidates)]
    if type(getattr(message, field.name)) is int:
        setattr(message, field.name, number)
    else:
        message.ClearField(field.name)
    file.write_bytes(saved.SerializeToString())
    net = tfc.load("damaged")
    with tfc.GradientTape() as tape:
        y = net.signatures["serving_default"](x=[[1.0, 1.0]])["y"]
    tape.gradient(y, net.variables)


def load_call(random: random.Random, extreme: bool) -> str:
    part = random.choice(["object_graph", "meta_graph"])
    return f"check_load({part!r}, {random.randrange(10**4)}, {integer(random, extreme)})"


@functools.cache
def identity_model(dtype: str, sizes: tuple[int | None, ...]) -> tfc.SavedModel:
    identity = tfc.function(lambda x: {"y": x}, signature=[tfc.Spec((None, *sizes), dtype)])
    return tfc.SavedModel(tfc.SavedModel.export(f"{dtype}{sizes}", identity))


def check_score(values: np.ndarray, dtype: str, form: str, batch_size: int | None) -> None:
    """A model that returns its input gives each row back, however the column is stored."""
    is_bfloat16 = values.dtype.name == "bfloat16"
    values = values.astype(np.float32) if is_bfloat16 else values
    column = pa.array(values.ravel().tolist() if values.dtype == object else values.ravel())
    if form == "text":
        column = column.cast(pa.string())
    elif form == "dictionary":
        column = column.dictionary_encode()
    if values.ndim == 2:
        offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
        column = pa.ListArray.from_arrays(offsets, column)
    # The chunks of a table are often slices, whose values do not start at the start of a buffer.
    table = pa.table({"x": pa.chunked_array([column[:1], column[1:]]), "id": range(len(values))})
    model = identity_model(dtype, (None,) * (values.ndim - 1))
    result = model.score(
        table.to_pandas() if form == "pandas" else table, keep="id", batch_size=batch_size
    )
    result = pa.table(result)
    require_equal(np.array(result["id"]), np.arange(len(values)), "the table")
    if values.size and (dtype == "string") == (values.dtype == object):
        scored = np.array(result["y"].to_pylist(), bytes if dtype == "string" else dtype)
        require_equal(scored, values.astype(bytes) if dtype == "string" else values, "the table")


def score_call(random: random.Random, extreme: bool) -> str:
    sizes = random.choice([0, 1, 5, 40]), *shape(random, 1)
    stored = random.choice(DTYPES)
    dtype = random.choice(
        ["float32", "float64", "float16", "int32", "int64", "uint8", "bool", "string"]
    )
    form = random.choice(["plain", "plain", "text", "dictionary", "pandas"])
    batch_size = random.choice([None, integer(random, extreme)])
    return (
        f"check_score(array{sizes, stored, random.randrange(9)}, {dtype!r}, {form!r}, {batch_size})"
    )


def run(source: str) -> None:
    eval(source, globals())


def explore(
    write_call: Callable[..., str], random: random.Random, options: argparse.Namespace
) -> Iterator[Any]:
    while True:
        yield write_call(random, options.extreme)


def targets() -> dict[str, Any]:
    """One target for each job, by a name such as "workflow.score"."""
    writers = {
        "dataset": dataset_call,
        "parse_example": parsing_call,
        "optimizers": optimizer_call,
        "load": load_call,
        "score": score_call,
    }
    return {
        f"workflow.{name}": (functools.partial(explore, writer), run)
        for name, writer in writers.items()
    }
