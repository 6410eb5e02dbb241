"""Which runs might never end by themselves."""

import re
from collections.abc import Iterable

from tfcffi.eager import plan
from tfcffi.graph.bodies import needed
from tfcffi.graph.operation import Operation, Output

_ENDLESS = re.compile(
    f"While$|^For$|LoopCond|Barrier|RemoteCall|Dataset|{plan._BLOCKING.pattern}"
    f"|{plan._BLOCKING_PAST_CANCELLATION.pattern}"
)


def can_block(ends: Iterable[Operation], fed: Iterable[Output]) -> bool:
    """Whether running `ends` may loop or wait, as opposed to computing for a while."""
    operations = needed(ends, fed)
    types = {operation.type for operation in operations}
    for function in {each for operation in operations for each in operation.functions}:
        for each in function._reachable():
            types |= each._op_types
    return any(map(_ENDLESS.search, types))
