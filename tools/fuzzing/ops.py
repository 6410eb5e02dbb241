"""Random calls of ops, valid enough in their dtypes and attrs to reach the kernels."""

import functools
import random
import re
from collections.abc import Callable
from typing import Any

import numpy as np

import tfcffi as tfc
from tfcffi import ops
from tfcffi.core import attrs, dtypes, registry
from tfcffi.dispatch.wrappers import attr_parameters

TOUCHES_THE_OUTSIDE = re.compile(
    "File|Save|Restore|Checkpoint|Reader|Summary(Writer|File|Db)|Write.*Summary|ImportEvent|Rpc|"
    "DataService|RegisterDataset|Snapshot.|Cache|Sql|LMDB|TFRecord|TextLine|FixedLengthRecord|"
    "CSVDataset|RecordInput|Debug(Identity|Nan|Numeric)|Print|PyFunc|Vocab|Load|Dump|Skipgram|Unigram|"
    "ImmutableConst|(De|En)codeProto|Send|Recv|Remote|Distributed|Collective|Nccl|TPU|Tpu|"
    "Infeed|Outfeed|^Abort$"
)
WAITS_BY_DESIGN = re.compile(
    "Stage$|Unstage|Peek|Dequeue|Enqueue|MutexLock|TakeGradient|Sleep|UnbatchGrad"
)
USUAL_DTYPES = [tfc.float32] * 4 + [tfc.int32] * 3 + [tfc.int64] * 2 + [tfc.float64, tfc.string]
EXTREME_INTEGERS = [2**31 - 1, -(2**31), 2**62, -(2**63), 10**6]
HANDLES = {
    tfc.resource: [
        "tfc.Variable(np.ones((2, 3), 'f4')).handle",
        "tfc.Variable(np.ones((2, 3), 'f4')).handle",
        "tfc.Variable(1.0).handle",
        "tfc.Variable(np.int64([1, 2, 3])).handle",
        "ops.VarHandleOp('float32', None)",
        "ops.MutableHashTableV2('int64', 'float32')",
        "ops.FIFOQueueV2(['float32'])",
        "ops.IteratorV2('', '', ['int64'], [()])",
        "ops.TensorArrayV3(2, 'float32')[0]",
        "ops.Slice(ops.TensorArrayV3(2, 'float32')[0], [0], [0])",
    ],
    tfc.variant: [
        "ops.TensorListFromTensor(np.ones((2, 3), 'f4'), [3])",
        "ops.TensorListReserve(-1, 2, 'float32')",
        "ops.RangeDataset(0, 3, 1, ['int64'], [()])",
        "ops.OptionalFromValue([1.0])",
        "ops.EmptyTensorMap()",
        "ops.DenseToCSRSparseMatrix(np.ones((2, 2), 'f4'), np.int64([[0, 0], [1, 1]]))",
        "ops.Pack([ops.OptionalNone()] * 2)",
    ],
}


class Call:
    """Writes one call as source text, so that a failure can be pasted into a test."""

    def __init__(self, schema: registry.Schema, random: random.Random, extreme: bool) -> None:
        self.schema, self.random, self.extreme = schema, random, extreme
        self.shapes = [self.fresh_shape() for _ in range(2)]
        self.length = random.randint(1, 3)
        self.types = {
            name: self.dtype(attr) for name, attr in schema.attr_defs.items() if attr.type == "type"
        }

    def dtype(self, attr_def: Any = None) -> tfc.DType:
        numbers = attr_def.allowed_values.list.type if attr_def else ()
        allowed = [each for each in dtypes.ALL if each.number in numbers]
        usual = [each for each in USUAL_DTYPES if not allowed or each.number in numbers]
        return self.random.choice(
            usual if usual and self.random.random() < 0.8 else allowed or usual
        )

    def fresh_shape(self) -> tuple[int, ...]:
        rank = self.random.choice([0, 1, 1, 2, 2, 3, 4, 4, 5])
        return tuple(self.random.choices([0, 1, 2, 3, 4], [1, 4, 6, 4, 2], k=rank))

    def shape(self) -> tuple[int, ...]:
        """Mostly scalars and the shapes of other inputs, since kernels check those first."""
        related = self.random.choice(self.shapes)
        options = [(), related, related[:1], (len(related),), self.fresh_shape()]
        return self.random.choices(options, [4, 4, 2, 2, 2])[0]

    def integer(self) -> int:
        if self.extreme and self.random.random() < 0.15:
            return self.random.choice(EXTREME_INTEGERS)
        return self.random.choices([-2, -1, 0, 1, 2, 3, 9], [1, 2, 4, 8, 4, 2, 1])[0]

    def tensor(self, dtype: tfc.DType) -> str:
        if dtype in HANDLES:
            return self.random.choice(HANDLES[dtype])
        if dtype is tfc.string:
            return f"np.full({self.shape()}, {self.random.choice([b'', b'a', b'1 2'])}, object)"
        values = [self.integer() for _ in range(self.random.choice([1, 1, 2, 4]))]
        return f"filled({self.shape()}, {values}, {dtype.name!r})"

    def input(self, argument: registry.Argument) -> str:
        def one() -> str:
            listed = argument.type_list_attr and self.dtype(
                self.schema.attr_defs[argument.type_list_attr]
            )
            return self.tensor(argument.dtype or listed or self.types[argument.type_attr])

        return f"[{', '.join(one() for _ in range(self.length))}]" if argument.is_list else one()

    def attr(self, attr_def: Any, kind: str) -> Any:
        if kind.startswith("list("):
            count = self.random.choice(
                [self.length, 4, 4, 5, 2] if kind == "list(int)" else [self.length]
            )
            items = [self.attr(attr_def, kind[5:-1]) for _ in range(count)]
            is_window = kind == "list(int)" and self.random.random() < 0.7
            return [1, *items[1:-1], 1] if is_window else items
        strings = attrs.decode(attr_def.allowed_values) if kind == "string" else None
        makers: dict[str, Callable[[], Any]] = {
            "int": self.integer,
            "float": lambda: self.integer() / 2,
            "bool": lambda: self.random.random() < 0.5,
            "string": lambda: self.random.choice(strings or ["", "a", "ij,jk->ik", "UTF-8"]),
            "type": lambda: self.dtype(attr_def).name,
            "shape": lambda: self.random.choice([self.shape(), None]),
            "tensor": self.integer,
            "func": lambda: "absent",
        }
        return makers[kind]()

    def source(self) -> str:
        arguments = [self.input(each) for each in self.schema.inputs]
        for name in attr_parameters(self.schema):
            attr_def = self.schema.attr_defs[name]
            if name not in self.schema.defaults or self.random.random() < 0.3:
                arguments.append(
                    f"{self.schema.parameter(name)}={self.attr(attr_def, attr_def.type)!r}"
                )
        return f"ops.{self.schema.name}({', '.join(arguments)})"


def filled(shape: tuple[int, ...], values: list[int], dtype: str) -> tfc.Tensor:
    """A tensor of `values` repeated, and wrapped into the dtype."""
    array = np.resize(np.array(values), shape).astype(dtypes.as_dtype(dtype).numpy)
    return tfc.tensor(array, dtype)


def make(name: str, random: random.Random, extreme: bool) -> tuple[str, Callable[[], object]]:
    source = Call(registry.schema(name), random, extreme).source()
    return source, lambda: repr(eval(source, {"np": np, "ops": ops, "tfc": tfc, "filled": filled}))


def targets() -> dict[str, Any]:
    """The public ops that touch no file, socket or process."""
    tfc.Tensor, tfc.Variable, tfc.bfloat16.numpy  # noqa: B018 (import once, ahead of the forks)
    return {
        name: functools.partial(make, name)
        for name in dir(ops)
        if not (
            name.startswith("_") or TOUCHES_THE_OUTSIDE.search(name) or WAITS_BY_DESIGN.search(name)
        )
    }
