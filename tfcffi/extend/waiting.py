"""Ends the wait of a kernel for asynchronous work, which may be queued behind that very kernel."""

import time
from collections.abc import Callable
from typing import Any

from tfcffi.capi.interrupts import until
from tfcffi.errors import DeadlineExceededError

# The C API cannot say whether work is under way or stuck, so only time can tell them apart.
PATIENCE_SECONDS = 5.0


def wait_for_queue(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` on another thread, where it is left to finish if it takes too long."""
    deadline = time.monotonic() + PATIENCE_SECONDS

    def is_overdue() -> bool:
        if time.monotonic() > deadline:
            raise DeadlineExceededError(
                f"A Python kernel waited {PATIENCE_SECONDS:g} s for asynchronous work, which may "
                "be queued behind that kernel. Pass the tensor to the op as an input, or wait for "
                "it before calling the op"
            )
        return False

    return until(is_overdue, function, *arguments)
