"""The runtime's sockets, which its API does not expose, found among the process's descriptors."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterable, Iterator
from typing import Any

from tfcffi.cluster.spec import Address
from tfcffi.errors import InvalidArgumentError

IP = ipaddress.IPv4Address | ipaddress.IPv6Address
Endpoint = tuple[IP, int]

# An HTTP/2 client's opening: the preface and empty settings. A server answers with its settings.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_SETTINGS_FRAME = b"\x04"
_ESTABLISHED = b"\x01"


def endpoint(name: Any) -> Endpoint:
    """A socket address in one form, whether an IPv4 or a dual-stack socket reported it."""
    ip = ipaddress.ip_address(name[0])
    return getattr(ip, "ipv4_mapped", None) or ip, name[1]


def resolve(address: Address) -> set[Endpoint]:
    """All that an address stands for."""
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(f"Cannot resolve the host of {address}: {error}") from None
    return {endpoint(each[4]) for each in found}


def own_sockets() -> Iterator[socket.socket]:
    """A duplicate of each TCP socket of this process, open until the next is asked for."""
    for name in os.listdir("/proc/self/fd"):
        try:
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            descriptor = os.dup(int(name))
        except OSError:  # It has been closed since the listing.
            continue
        try:
            # Declaring it non-blocking keeps Python from changing the original's mode.
            duplicate = socket.socket(-1, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, -1, descriptor)
        except OSError:
            os.close(descriptor)
            continue
        with duplicate:
            if duplicate.proto == socket.IPPROTO_TCP:
                yield duplicate


def cut(peers: Iterable[Endpoint]) -> None:
    """End this process's connections to `peers`. Calls in flight fail, and later ones reconnect."""
    peers = set(peers)
    for each in own_sockets():
        with contextlib.suppress(OSError):
            # The runtime sets this option on its connections, and `greet` does not.
            is_runtimes = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            if is_runtimes and endpoint(each.getpeername()) in peers:
                each.shutdown(socket.SHUT_RDWR)


def greet(address: Address, timeout: float) -> socket.socket:
    """A connection on which the server at `address` has answered.

    The kernel accepts connections for a frozen process, so this waits for the server's own word.
    Unlike the runtime's liveness check it has a timeout, and is not queued behind other traffic.
    """
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.create_connection(address, timeout))
        connection.sendall(_GREETING)
        if connection.recv(4096)[3:4] != _SETTINGS_FRAME:
            raise ConnectionError("what listens there is not a worker")
        stack.pop_all()
    return connection


def silence(address: Address, timeout: float) -> OSError | None:
    """Why the server at `address` does not answer, or None if it does."""
    try:
        greet(address, timeout).close()
    except OSError as error:
        return error
    return None


def is_open(connection: socket.socket) -> bool:
    """Whether neither end has hung up."""
    try:
        return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == _ESTABLISHED
    except OSError:
        return False
