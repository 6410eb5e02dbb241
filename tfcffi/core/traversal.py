"""Walks a graph without recursion, which a long chain of ops would exhaust."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)


def post_order(roots: Iterable[_Item], sources: Callable[[_Item], Iterable[_Item]]) -> list[_Item]:
    """Return the roots and all that they need, each after its sources unless they form a cycle.

    Among the roots, and among the sources of one item, the last is visited first.
    """
    ordered: list[_Item] = []
    seen: set[_Item] = set()
    pending = [(item, False) for item in roots]
    while pending:
        item, is_expanded = pending.pop()
        if is_expanded:
            ordered.append(item)
        elif item not in seen:
            seen.add(item)
            pending.append((item, True))
            pending += [(source, False) for source in sources(item)]
    return ordered
