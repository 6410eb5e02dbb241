"""Which runs might never end by themselves."""

import re
from collections.abc import Iterable

from tfcffi.eager import plan
from tfcffi.graph.bodies import needed
from tfcffi.graph.operation import Operation, Output

_LOOPING = re.compile("While$|^For$|LoopCond")
_WAITING = re.compile(
    f"Barrier|RemoteCall|Dataset|{plan._BLOCKING.pattern}"
    f"|{plan._BLOCKING_PAST_CANCELLATION.pattern}"
)


def ways_to_block(ends: Iterable[Operation], fed: Iterable[Output]) -> tuple[bool, bool]:
    """Whether running `ends` may loop, and whether it may wait for something else to happen."""
    operations = needed(ends, fed)
    types = {operation.type for operation in operations}
    for function in {each for operation in operations for each in operation.functions}:
        for each in function._reachable():
            types |= each._op_types
    return any(map(_LOOPING.search, types)), any(map(_WAITING.search, types))
