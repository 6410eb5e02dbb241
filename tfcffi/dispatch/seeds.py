"""Repeatable seeds for the random ops that are given none."""

import hashlib
import itertools
import operator
from collections.abc import Callable

from tfcffi.dispatch.typed_op import TypedOp

_seed: int | None = None
_uses = itertools.count()
on_change: list[Callable[[], object]] = []
"""Called by `set_seed`, so that whoever caches random kernels can drop them."""


def set_seed(seed: int | None) -> None:
    """Restart the random ops that have no seed of their own, so that they repeat their values.

    None makes them unpredictable again.
    """
    global _seed, _uses
    _seed = None if seed is None else operator.index(seed)
    _uses = itertools.count()
    for listener in on_change:
        listener()


def _seeds_for(stream: object) -> tuple[int, int]:
    digest = hashlib.sha256(repr((_seed, stream)).encode()).digest()
    return int.from_bytes(digest[:7], "big") + 1, int.from_bytes(digest[7:14], "big")


def next_seeds() -> tuple[int, int]:
    """Seeds for one use, or the zeros that ask for unpredictable numbers."""
    return (0, 0) if _seed is None else _seeds_for(next(_uses))


def needs_seed(typed: TypedOp) -> bool:
    """Whether an op is random, has no seed of its own, and is to be repeatable."""
    return _seed is not None and typed.attrs.get("seed") == 0 == typed.attrs.get("seed2")


def seed_attrs(typed: TypedOp, stream: object) -> dict[str, int]:
    """The attrs that seed an op, if it needs them. Each `repr(stream)` gets its own numbers."""
    if not needs_seed(typed):
        return {}
    seed, seed2 = _seeds_for((typed.schema.name, sorted(typed.encoded.items()), stream))
    return {"seed": seed, "seed2": seed2}
