"""Random calls of every public function, class and method, on open and closed objects."""

import contextlib
import contextvars
import functools
import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any

import tfcffi as tfc
from tfcffi import ops

# These open sockets or start processes.
TOUCHES_THE_OUTSIDE = {"LocalCluster", "Context.connect", "fs.GCS"}
OPERATORS = ["add", "truediv", "floordiv", "pow", "matmul", "lshift", "lt", "getitem", "iadd"]
PROTOCOLS = ["array", "call", "dlpack", "enter", "exit", "iter", "len", "reduce", "repr"]
SPECIAL = {f"__{name}__" for name in OPERATORS + PROTOCOLS}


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


def checkpoint() -> Any:
    tfc.Checkpoint.save("saved", {"x": tfc.Variable(1.0)})
    return tfc.Checkpoint("saved")


def tape() -> Any:
    with tfc.GradientTape() as recording:
        tfc.Variable(1.0) * 2
    return recording


def orphan() -> Any:
    with tfc.Context(asynchronous=True):
        return tfc.tensor([1.0, 2.0]) + 1


# Source text for instances of each class, so that a failure can be pasted into a test.
INSTANCES = {
    "CancellationManager": ["tfc.CancellationManager()", "closed(tfc.CancellationManager())"],
    "Checkpoint": ["checkpoint()", "closed(checkpoint())"],
    "Context": ["tfc.Context()", "tfc.Context(asynchronous=True)", "closed(tfc.Context())"],
    "Executor": ["tfc.Executor(True)", "closed(tfc.Executor())"],
    "Function": ["traced().concrete()"],
    "GradientTape": ["tfc.GradientTape()", "tape()"],
    "Graph": ["graph()", "closed(graph())"],
    "Op": ["tfc.Op('AddV2')", "tfc.Op('AddN')"],
    "Operation": ["graph()['y']"],
    "Output": ["graph()['x:0']", "graph()['y:0']"],
    "ParallelDevice": ["tfc.ParallelDevice(['CPU:0', 'CPU:0'])"],
    "SavedModel": ["model()", "closed(model())"],
    "Session": ["tfc.Session(graph())", "closed(tfc.Session(graph()))"],
    "Status": ["tfc.Status(3, 'a')", "closed(tfc.Status())"],
    "Tensor": [
        "tfc.tensor([[1.0, 2.0]])",
        "tfc.tensor([0, -1])",
        "tfc.tensor('a')",
        "tfc.tensor(np.ones((0, 2)))",
        "tfc.Variable(1).handle",
        "ops.OptionalNone()",
        "orphan()",
    ],
    "Variable": ["tfc.Variable([1.0, 2.0])", "tfc.Variable('a')"],
    "monitoring.Counter": ["tfc.monitoring.Counter(metric_name(), '', labels=['x'])"],
    "monitoring.Gauge": ["tfc.monitoring.Gauge(metric_name(), '')"],
    "monitoring.Sampler": ["tfc.monitoring.Sampler(metric_name(), '')"],
}
VALUES = r"""
    None True 0 1 -1 3 2**31 2**70 0.5 np.nan '' 'a' 'x' 'y:0' 'y:9' 'CPU:0' 'MatMul' 'float32'
    'a\0' '\ud800' b'' b'\xff\xff' [] [0] [-1,2] [None] ['a'] [[1],[]] () {} {'x':1.0} {'x:0':[1.0]}
    [(2,2),(2,)] [1]*300 ... slice(0,9,-1) object() int np.ones(2,'f4') np.ones((2,0)) tfc.resource
    tfc.Spec(None,'int32') traced() lambda*x:x lambda*x:1/0
""".split()  # noqa: SIM905
OBJECTS = [source for sources in INSTANCES.values() for source in sources]


def metric_name() -> str:
    return f"/fuzz/m{random.getrandbits(60)}"


def argument(random: random.Random) -> str:
    source = random.choice(VALUES if random.random() < 0.7 else OBJECTS)
    return f"[{source}]" if random.random() < 0.1 else source


def arguments(member: Any, is_bound: bool, random: random.Random) -> str:
    try:
        parameters = list(inspect.signature(member).parameters.values())[is_bound:]
    except ValueError:
        parameters = []
    chosen = []
    for each in parameters:
        if each.kind is each.VAR_POSITIONAL:
            chosen += [argument(random) for _ in range(random.randint(0, 2))]
        elif each.kind is each.VAR_KEYWORD:
            chosen += [f"x={argument(random)}"] * random.randint(0, 1)
        elif each.default is each.empty and each.kind is not each.KEYWORD_ONLY:
            chosen.append(argument(random))
        elif each.default is each.empty or random.random() < 0.3:
            chosen.append(f"{each.name}={argument(random)}")
    return ", ".join(chosen)


def run(source: str) -> None:
    result = eval(source, globals())
    repr(result)
    if isinstance(result, contextlib.AbstractContextManager):
        with result:
            ops.Neg(1.0)


def make(
    owner: str, name: str, random: random.Random, extreme: bool
) -> tuple[str, Callable[[], object]]:
    public = f"tfc.{owner}".rstrip(".")
    member = getattr(eval(public), name)
    is_instance_member = owner in INSTANCES and not inspect.ismethod(member)
    is_bound = is_instance_member and inspect.isfunction(inspect.getattr_static(eval(public), name))
    source = f"{random.choice(INSTANCES[owner]) if is_instance_member else public}.{name}"
    if callable(member):
        source += f"({arguments(member, is_bound, random)})"
    # A call may enter a scope and never leave it, which must not spoil the next one.
    return source, lambda: contextvars.Context().run(run, source)


def members() -> Iterator[tuple[str, str]]:
    for owner, module in (("", tfc), ("fs", tfc.fs), ("monitoring", tfc.monitoring)):
        yield from ((owner, name) for name in module.__all__ if callable(getattr(module, name)))
    for owner in INSTANCES:
        names = dir(eval(f"tfc.{owner}"))
        yield from ((owner, name) for name in names if name[0] != "_" or name in SPECIAL)


def targets() -> dict[str, Any]:
    """Each public callable and attribute, by a name such as "Tensor.sum"."""
    found = {
        f"{owner}.{name}".lstrip("."): functools.partial(make, owner, name)
        for owner, name in members()
    }
    return {name: maker for name, maker in found.items() if name not in TOUCHES_THE_OUTSIDE}
