"""Keeps a server whose address is loopback off the network.

The runtime listens on every interface whatever its address, and lets whoever connects run ops.
"""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tfcffi.cluster import sockets
from tfcffi.cluster.spec import Address
from tfcffi.errors import FailedPreconditionError

_LOOPBACK_INTERFACE = b"lo"
_WATCH_SECONDS = 0.0002
_DROPPING_SECONDS = 2.0
_CONNECTION_TABLES = Path("/proc/self/net/tcp"), Path("/proc/self/net/tcp6")
_OPEN_STATES = frozenset({"01", "03", "08"})  # Established, opening, and closed by the peer only.


def reserve(port: int = 0) -> socket.socket:
    """Hold a port, by default a free one. The runtime can listen on it, but is never handed it."""
    holder = socket.socket()
    try:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", port))
    except OSError as error:
        holder.close()
        raise FailedPreconditionError(f"Cannot listen on port {port}: {error.strerror}") from None
    return holder


def _is_listener(each: socket.socket) -> bool:
    return bool(each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def _on_port(port: int) -> Iterator[socket.socket]:
    return (each for each in sockets.own_sockets() if each.getsockname()[1] == port)


def is_listening(port: int) -> bool:
    """Whether this process has a server on a port."""
    return any(map(_is_listener, _on_port(port)))


def _bind_to_loopback(each: socket.socket) -> None:
    # Without privileges a socket can be bound only once.
    if not each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
        each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _LOOPBACK_INTERFACE)


def _confine(port: int) -> bool:
    """Bind a port's listeners to the loopback interface, and say whether it has any."""
    found = False
    for each in filter(_is_listener, _on_port(port)):
        try:
            _bind_to_loopback(each)
        except OSError:
            each.shutdown(socket.SHUT_RDWR)
            raise
        found = True
    return found


def _has_strangers(port: int) -> bool:
    """Whether a connection to a port from outside is open, or opening. It need not be accepted."""
    for table in filter(Path.exists, _CONNECTION_TABLES):
        for _, local, remote, state, *_ in map(str.split, table.read_text().splitlines()[1:]):
            if int(local[-4:], 16) == port and state in _OPEN_STATES:
                words = [int(remote[at : at + 8], 16) for at in range(0, len(remote) - 5, 8)]
                if not sockets.endpoint((struct.pack(f"={len(words)}I", *words), 0))[0].is_loopback:
                    return True
    return False


def _drop_strangers(port: int) -> None:
    """End the connections that came from outside before a port was confined."""
    due = time.monotonic() + _DROPPING_SECONDS
    while _has_strangers(port):
        is_late = time.monotonic() > due
        for each in _on_port(port):
            with contextlib.suppress(OSError):
                if is_late or not sockets.endpoint(each.getpeername())[0].is_loopback:
                    each.shutdown(socket.SHUT_RDWR)
        if is_late:
            raise ConnectionError("a connection from outside could not be ended")
        time.sleep(_WATCH_SECONDS)


def _refusal(address: Address, reason: object) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"Refusing to serve {address}, which cannot be confined to loopback: {reason}"
    )


@contextlib.contextmanager
def opening(address: Address) -> Iterator[Address]:
    """For a block that has the runtime listen: gives the address, with a free port in place of 0.

    If it is loopback, the socket is confined as soon as it appears, or the block fails.
    """
    is_loopback = any(ip.is_loopback for ip, _ in sockets.resolve(address))
    with reserve(address.port) as holder:
        address = address._replace(port=holder.getsockname()[1])
        if not is_loopback:
            yield address
            return
        try:
            _bind_to_loopback(holder)
            is_listening(address.port)
        except OSError as error:
            raise _refusal(address, error) from None
        done = threading.Event()

        def watch() -> None:
            with contextlib.suppress(OSError):  # The last check, below, reports it.
                while not _confine(address.port) and not done.wait(_WATCH_SECONDS):
                    pass
                _drop_strangers(address.port)

        watcher = threading.Thread(target=watch, name="tfcffi-confine", daemon=True)
        watcher.start()
        try:
            yield address
        finally:
            done.set()
            watcher.join()
            try:
                is_confined = _confine(address.port)
                _drop_strangers(address.port)
            except OSError as error:
                raise _refusal(address, error) from None
        if not is_confined:
            raise _refusal(address, "its socket was not found")
