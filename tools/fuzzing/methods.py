"""Random calls of every public function, class and method, on open and closed objects."""

import argparse
import contextlib
import contextvars
import enum
import functools
import inspect
import itertools
import random
import re
from collections.abc import Iterator
from typing import Any

import numpy as np  # noqa: F401 (the sources use it)
import pyarrow as pa  # noqa: F401

import tfcffi as tfc
from tfcffi import ops
from tfcffi.models.objects.functions import LoadedFunction
from tfcffi.models.signature import Signature

# These open sockets or start processes.
TOUCHES_THE_OUTSIDE = {"LocalCluster", "Context.connect", "Context.join", "fs.GCS"}
OPERATORS = ["add", "truediv", "floordiv", "pow", "matmul", "lshift", "lt", "getitem", "iadd"]
PROTOCOLS = ["array", "call", "contains", "dlpack", "enter", "exit", "iter", "len", "setitem"]
COPYING = ["copy", "deepcopy", "reduce", "repr"]
_serials = itertools.count()
SPECIAL = {f"__{name}__" for name in OPERATORS + PROTOCOLS + COPYING}


def closed(value: Any) -> Any:
    value.close()
    return value


def graph() -> Any:
    with tfc.Graph().as_default() as built:
        ops.Identity(ops.Placeholder("float32", (None,), name="x") * 2, name="y")
    return built


def traced() -> Any:
    return tfc.function(lambda x: x * 2, signature=[tfc.Spec((None,), "float32")])


def model() -> Any:
    tfc.SavedModel.export("model", {"serving_default": traced()})
    return tfc.SavedModel("model")


def opened() -> Any:
    model()
    return tfc.load("model")


def signature(loaded: Any) -> Any:
    return loaded.signatures["serving_default"]


def checkpoint() -> Any:
    tfc.Checkpoint.save("saved", {"x": tfc.Variable(1.0)})
    return tfc.Checkpoint("saved")


def tape() -> Any:
    with tfc.GradientTape() as recording:
        tfc.Variable(1.0) * 2
    return recording


def orphan(make: Any) -> Any:
    with tfc.Context(asynchronous=True):
        return make()


def outliving(owner: Any, part: Any) -> Any:
    """A part of something that has since been closed."""
    with owner:
        return part(owner)


def registered(device: Any) -> Any:
    tfc.Context(cpu_devices=2).register_device(device)
    return device


def pass_info() -> Any:
    """What a pass was given, kept past its end."""
    kept = []
    with tfc.graph_pass(lambda graph_def, info: kept.append(info) or graph_def):
        tfc.Session(graph()).run("y:0", {"x:0": [1.0]})
    return kept[0]


def metric(kind: str, **options: Any) -> Any:
    options |= {"buckets": tfc.monitoring.ExponentialBuckets(1, 2, 3)} if kind == "Sampler" else {}
    return getattr(tfc.monitoring, kind)(f"/fuzz/m{next(_serials)}", "", **options)


# Source text for instances of each class, so that a failure can be pasted into a test.
def lookup_gradient() -> Any:
    table = tfc.Variable([[1.0], [2.0]])
    with tfc.GradientTape() as recording:
        rows = table[[0]]
    return recording.gradient(rows, table)


INSTANCES = {
    "CancellationManager": ["tfc.CancellationManager()", "closed(tfc.CancellationManager())"],
    "Checkpoint": ["checkpoint()", "closed(checkpoint())"],
    "Context": ["tfc.Context()", "tfc.Context(asynchronous=True)", "closed(tfc.Context())"],
    "CustomDevice": ["tfc.CustomDevice()", "registered(tfc.CustomDevice())"],
    "DType": ["tfc.float32", "tfc.resource"],
    "Dataset": ["tfc.Dataset.from_slices([1, 2])", "tfc.Dataset.from_slices({'x': ['a']})"],
    "Device": ["tfc.current_context().devices()[0]"],
    "Executor": ["tfc.Executor(True)", "closed(tfc.Executor())"],
    "Function": ["traced().concrete()", "orphan(lambda: traced().concrete())"],
    "GradientTape": ["tfc.GradientTape()", "tape()"],
    "Graph": ["graph()", "closed(graph())"],
    "GraphPass": ["outliving(tfc.graph_pass(lambda x: x), lambda x: x)"],
    "IndexedSlices": ["lookup_gradient()"],
    "NamedQueue": ["tfc.NamedQueue(tfc.Session(graph()), 0)"],
    "LoadedFunction": ["signature(opened())", "orphan(lambda: signature(opened()))"],
    "Op": ["tfc.Op('AddV2')", "tfc.Op('AddN')"],
    "Operation": ["graph()['y']", "outliving(graph(), lambda x: x['y'])"],
    "Output": ["graph()['x:0']", "graph()['y:0']", "outliving(graph(), lambda x: x['y:0'])"],
    "ParallelDevice": [
        "tfc.ParallelDevice(['CPU:0', 'CPU:0'])",
        "orphan(lambda: tfc.ParallelDevice(['CPU:0', 'CPU:0']))",
    ],
    "PassInfo": ["pass_info()"],
    "SavedModel": ["model()", "closed(model())"],
    "Session": [
        "tfc.Session(graph())",
        "closed(tfc.Session(graph()))",
        "outliving(graph(), tfc.Session)",
    ],
    "Signature": ["signature(model())", "outliving(model(), signature)"],
    "Spec": ["tfc.Spec(None, 'int32')", "tfc.Spec((None,))"],
    "Status": ["tfc.Status(3, 'a')", "closed(tfc.Status())"],
    "Tensor": [
        "tfc.tensor([[1.0, 2.0]])",
        "tfc.tensor([0, -1])",
        "tfc.tensor('a')",
        "tfc.tensor(np.ones((0, 2)))",
        "tfc.Variable(1).handle",
        "ops.OptionalNone()",
        "ops.RangeDataset(0, 3, 1, ['int64'], [()])",
        "orphan(lambda: tfc.tensor([1.0, 2.0]) + 1)",
        "registered(tfc.CustomDevice()).wrap(0, tfc.float32, shape=())",
    ],
    "Traced": ["traced()", "tfc.function(lambda *x: x)"],
    "Variable": [
        "tfc.Variable([1.0, 2.0])",
        "tfc.Variable('a')",
        "orphan(lambda: tfc.Variable(1))",
    ],
    "fs.BlockCache": ["tfc.fs.BlockCache(2, 8)"],
    "fs.ExpiringCache": ["tfc.fs.ExpiringCache(1)"],
    "fs.Stat": ["tfc.fs.Stat(0, 0, False)"],
    "monitoring.ExponentialBuckets": ["tfc.monitoring.ExponentialBuckets(1, 2, 3)"],
    "monitoring.Histogram": ["metric('Sampler').value"],
    "monitoring.PrometheusCollector": ["tfc.monitoring.PrometheusCollector()"],
}
for kind in ("SGD", "Adam", "AdamW"):
    INSTANCES[f"optimizers.{kind}"] = [
        f"tfc.optimizers.{kind}(tfc.Variable([1.0, 2.0]))",
        f"tfc.optimizers.{kind}({{'x': tfc.Variable(1.0)}}, lambda step: 0.1, clip_norm=1)",
        f"orphan(lambda: tfc.optimizers.{kind}([tfc.Variable(1.0)]))",
    ]
for kind in ("Counter", "Gauge", "Sampler"):
    _labelled = f"metric({kind!r}, labels=['x'])"
    INSTANCES[f"monitoring.{kind}"] = [
        f"metric({kind!r})",
        _labelled,
        f"closed({_labelled})",
    ]
    INSTANCES[f"monitoring.{kind}Cell"] = [
        f"{_labelled}.labels('a')",
        f"outliving({_labelled}, lambda x: x.labels('a'))",
    ]
# Users get these from other objects, and never name them.
UNNAMED = {
    "LoadedFunction": LoadedFunction,
    "Signature": Signature,
    "Traced": type(tfc.function(lambda: None)),
}
VALUES = r"""
    None True 0 1 -1 3 2**31 2**70 0.5 np.nan '' 'a' 'x' 'y:0' 'y:9' 'CPU:0' 'MatMul' 'float32'
    'a\0' '\ud800' b'' b'\xff\xff' [] [0] [-1,2] [None] ['a'] [[1],[]] () {} {'x':1.0} {'x:0':[1.0]}
    [(2,2),(2,)] [1]*300 ... slice(0,9,-1) object() int np.ones(2,'f4') np.ones((2,0))
    lambda*x:x lambda*x:1/0 lambda*x:False 'model' 'saved' {'serving_default':traced()}
    graph().to_graph_def() tfc.protos.GraphDef() tfc.protos.FunctionDef() tfc.protos.ConfigProto()
    pa.table({'x':[1.0]}) {'x':tfc.Spec(())}
""".split()  # noqa: SIM905
OBJECTS = [source for owner, sources in INSTANCES.items() if "." not in owner for source in sources]


def argument(random: random.Random) -> str:
    source = random.choice(VALUES if random.random() < 0.7 else OBJECTS)
    return f"[{source}]" if random.random() < 0.1 else source


def slots(member: Any, is_bound: bool) -> list[tuple[str, bool]]:
    """For each argument, the text that goes before it and whether it is required."""
    try:
        parameters = list(inspect.signature(member).parameters.values())[is_bound:]
    except ValueError:
        return []
    found = []
    for each in parameters:
        if each.kind is each.VAR_POSITIONAL:
            found += [("", False)] * 2
        elif each.kind is each.VAR_KEYWORD:
            found.append(("x=", False))
        else:
            is_required = each.default is each.empty
            is_positional = is_required and each.kind is not each.KEYWORD_ONLY
            found.append(("" if is_positional else f"{each.name}=", is_required))
    return sorted(found, key=lambda slot: bool(slot[0]))


def use(source: str) -> None:
    result = eval(source, globals())
    repr(result)
    if isinstance(result, contextlib.AbstractContextManager):
        with result:
            ops.Neg(1.0)
    elif isinstance(result, Iterator):
        next(result)
    elif callable(result):
        result([1.0])


def run(source: str) -> None:
    """A call may enter a scope and never leave it, which must not spoil the next one."""
    contextvars.Context().run(use, source)


def owner_named(name: str) -> Any:
    return UNNAMED.get(name) or eval(f"tfc.{name}".rstrip("."))


def explore(
    owner: str, name: str, random: random.Random, options: argparse.Namespace
) -> Iterator[Any]:
    """Yield calls, each the same but for one argument as one that had an outcome of its own."""
    member = getattr(owner_named(owner), name)
    is_instance_member = owner in INSTANCES and not inspect.ismethod(member)
    receivers = INSTANCES[owner] if is_instance_member else [f"tfc.{owner}".rstrip(".")]
    is_bound = is_instance_member and inspect.isfunction(
        inspect.getattr_static(owner_named(owner), name)
    )
    if not callable(member) or not (places := slots(member, is_bound)):
        for receiver in receivers:
            yield f"{receiver}.{name}{'()' * callable(member)}"
        return

    def choose(at: int) -> str:
        prefix, is_required = places[at]
        return prefix + argument(random) if is_required or random.random() < 0.4 else ""

    kept: dict[str, list[str]] = {}
    while True:
        if kept and random.random() < 0.8:
            chosen = [*random.choice([*kept.values()])]
            at = random.randrange(len(places))
            chosen[at] = choose(at)
        else:
            chosen = [choose(at) for at in range(len(places))]
        error = yield f"{random.choice(receivers)}.{name}({', '.join(filter(None, chosen))})"
        kept[re.sub(r"'.*'|\d+|\bgot .*", "", str(error))[:30]] = chosen


def public_callables() -> Iterator[tuple[str, str]]:
    for owner in ("", "fft", "fs", "linalg", "monitoring", "nn", "optimizers", "random"):
        module = owner_named(owner)
        yield from ((owner, name) for name in module.__all__ if callable(getattr(module, name)))


def classes_without_instances() -> set[str]:
    """Public classes whose methods nothing here would call."""
    names = {f"{owner}.{name}".lstrip(".") for owner, name in public_callables()}
    classes = {name: owner_named(name) for name in names - INSTANCES.keys() - TOUCHES_THE_OUTSIDE}
    return {
        name
        for name, each in classes.items()
        if inspect.isclass(each)
        and not issubclass(each, enum.Enum)
        and not inspect.isabstract(each)
    }


def members() -> Iterator[tuple[str, str]]:
    yield from public_callables()
    for owner in INSTANCES:
        ours = [each for each in owner_named(owner).__mro__ if each.__module__.startswith("tfcffi")]
        names = sorted({name for each in ours for name in vars(each)})
        yield from ((owner, name) for name in names if name[0] != "_" or name in SPECIAL)


def targets() -> dict[str, Any]:
    """Each public callable and attribute, by a name such as "Tensor.sum"."""
    found = {
        f"{owner}.{name}".lstrip("."): (functools.partial(explore, owner, name), run)
        for owner, name in members()
    }
    return {name: target for name, target in found.items() if name not in TOUCHES_THE_OUTSIDE}
