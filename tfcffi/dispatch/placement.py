"""Choosing where ops run."""

import contextlib
from collections.abc import Iterator

from tfcffi.core import device_names
from tfcffi.dispatch.scope import changed_scope, current_scope, using


def device_name(name: object) -> str:
    """Return the canonical form of `name`, completed from the enclosing `device` blocks."""
    return device_names.merge(current_scope().settings.device, name)


@contextlib.contextmanager
def device(name: object) -> Iterator[None]:
    """Place the ops and new tensors of a `with` block on a device, such as "CPU:1".

    Args:
        name: A device name, or an item of `Context.devices()`. Any part that the name omits, such
            as the job or task, comes from the enclosing blocks. None cancels their placement.

    Raises:
        InvalidArgumentError: The name is malformed.

    Example:
        >>> with tfc.device("CPU:0"):
        ...     tfc.tensor(1.0).device
        '/job:localhost/replica:0/task:0/device:CPU:0'
    """
    with using(changed_scope(device="" if name is None else device_name(name))):
        yield
