"""Ends the wait of a kernel for asynchronous work, which may be queued behind that very kernel."""

import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any

from tfcffi.errors import DeadlineExceededError

# The C API cannot say whether work is under way or stuck, so only time can tell them apart.
PATIENCE_SECONDS = 5.0


def wait_for_queue(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` on another thread, where it is left to finish if it takes too long."""
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def work() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name="tfcffi-kernel-wait", daemon=True)
    thread.start()
    thread.join(PATIENCE_SECONDS)
    if not outcome.done():
        raise DeadlineExceededError(
            f"A Python kernel waited {PATIENCE_SECONDS:g} s for asynchronous work, which may be "
            "queued behind that kernel. Pass the tensor to the op as an input, or wait for it "
            "before calling the op"
        )
    return outcome.result()
