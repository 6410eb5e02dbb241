"""What a tape saves of the forward pass, and how a gradient rule sees it."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType
from tfcffi.core.shapes import Shape
from tfcffi.dispatch.op import Op

FLOAT_OR_COMPLEX = frozenset(each for each in dtypes.ALL if each.is_floating or each.is_complex)
# A handle's gradient is that of its variable, and a tensor list's is a list.
DIFFERENTIABLE = FLOAT_OR_COMPLEX | {dtypes.resource, dtypes.variant}

# Flags for what a rule reads, besides attrs and integer inputs. A tape keeps only that alive.
NOTHING, SHAPES, INPUTS, OUTPUT_SHAPES, OUTPUTS = 0, 1, 2, 4, 8
# Keep only the length of a tensor list, since a list that is kept alive is copied on each edit.
LENGTHS = 16


class ShapeOnly:
    """The dtype and shape of a value whose elements a rule does not read.

    `sizes` is the shape as a tensor if the static one is incomplete, or a tensor list's length.
    """

    __slots__ = ("dtype", "shape", "sizes")

    def __init__(self, dtype: DType, shape: Shape = None, sizes: Any = None) -> None:
        self.dtype, self.shape, self.sizes = dtype, shape, sizes


class ForwardOp:
    """One application of an op, as its gradient rule sees it.

    `inputs` and `outputs` are flat. `needs` says for each input whether its gradient is wanted.
    """

    __slots__ = ("inputs", "needs", "op", "outputs")

    def __init__(
        self, op: Op, inputs: Sequence[Any], outputs: Sequence[Any], needs: Sequence[bool]
    ) -> None:
        self.op, self.inputs, self.outputs, self.needs = op, inputs, outputs, needs

    @property
    def type(self) -> str:
        """The name of the op, such as "MatMul"."""
        return self.op.name

    @property
    def attrs(self) -> dict[str, Any]:
        """Every attr, with defaults and those that the inputs decided."""
        return self.op.typed(tuple([each.dtype for each in self.inputs])).attrs

    def select(self, *names: str) -> dict[str, Any]:
        """Return those of the named attrs that the op has, to pass on to another op."""
        attrs = self.attrs
        return {name: attrs[name] for name in names if name in attrs}


class Rule(NamedTuple):
    """How to differentiate an op.

    Attributes:
        differentiate: Takes the op and a gradient for each output, and returns a gradient or None
            for each input; trailing Nones may be left off. None makes the outputs constants.
        keeps: Flags for the forward values that it reads.
        is_built_in: It only applies ops to the gradients, so a Jacobian can vectorise it.
    """

    differentiate: Callable[..., Sequence[Any]] | None
    keeps: int = INPUTS | OUTPUTS
    is_built_in: bool = False


next_serial = itertools.count().__next__
"""Numbers what tapes record, in the order in which it happened."""


class RecordedOp:
    """An op on a tape. `sources` has the TrackedValue of each input, or None for a constant."""

    __slots__ = ("inputs", "op", "outputs", "rule", "serial", "sources")

    def __init__(
        self,
        op: Op,
        rule: Rule | None,
        sources: Sequence["TrackedValue | None"],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
    ) -> None:
        self.op, self.rule, self.sources = op, rule, sources
        self.inputs, self.outputs = inputs, outputs
        self.serial = next_serial()


class TrackedValue(weakref.ref[Any]):
    """A tracked value: output `index` of `record`, or a leaf if that is None.

    It refers to the value weakly, so that only what rules read outlives the user's references.
    """

    __slots__ = ("index", "key", "record")
    index: int
    key: int
    record: RecordedOp | None
    # A weak reference would otherwise hash and compare as its value does.
    __hash__, __eq__ = object.__hash__, object.__eq__
