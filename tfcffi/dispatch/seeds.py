"""Repeatable seeds for the random ops that are given none."""

import hashlib
import operator
from collections.abc import Callable

from tfcffi.dispatch.typed_op import TypedOp

_seed: int | None = None
on_change: list[Callable[[], object]] = []
"""Called by `set_seed`, so that whoever caches random kernels can drop them."""


def set_seed(seed: int | None) -> None:
    """Restart the random ops that have no seed of their own, so that they repeat their values.

    None makes them unpredictable again.
    """
    global _seed
    _seed = None if seed is None else operator.index(seed)
    for listener in on_change:
        listener()


def seed_attrs(typed: TypedOp, stream: object) -> dict[str, int]:
    """The attrs that seed an op, if it needs them. Each `repr(stream)` gets its own numbers."""
    if _seed is None or typed.attrs.get("seed") != 0 or typed.attrs.get("seed2") != 0:
        return {}
    identity = repr((_seed, typed.schema.name, sorted(typed.encoded.items()), stream))
    digest = hashlib.sha256(identity.encode()).digest()
    return {
        "seed": int.from_bytes(digest[:7], "big") + 1,
        "seed2": int.from_bytes(digest[7:14], "big"),
    }
