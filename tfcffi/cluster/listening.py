"""Keeps a server whose address is loopback off the network.

The runtime listens on every interface whatever its address, and lets whoever connects run ops. Its
socket can be bound to the loopback interface only once it exists. So until then it shares its port
with a decoy, to which the kernel steers every connection from outside.
"""

import contextlib
import ctypes
import os
import socket
import struct
import threading
from collections.abc import Iterator
from socket import SOL_SOCKET

from tfcffi.cluster import sockets
from tfcffi.cluster.spec import Address
from tfcffi.errors import FailedPreconditionError

_LOOPBACK_INTERFACE = "lo"
_SHARING = "TF_GRPC_REUSE_PORT"
_SO_ATTACH_REUSEPORT_CBPF = 51
_LOAD, _SKIP_UNLESS_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ARRIVAL_INTERFACE = 0xFFFFF008  # SKF_AD_OFF + SKF_AD_IFINDEX

_sharing_lock = threading.Lock()
_earlier_settings: list[str | None] = []


def reserve(port: int = 0) -> socket.socket:
    """Hold a port, by default a free one. The runtime can listen on it, but is never handed it."""
    holder = socket.socket()
    try:
        holder.setsockopt(SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", port))
    except OSError as error:
        holder.close()
        raise FailedPreconditionError(f"Cannot listen on port {port}: {error.strerror}") from None
    return holder


def _listeners(port: int) -> Iterator[socket.socket]:
    for each in sockets.own_sockets():
        if each.getsockname()[1] == port and each.getsockopt(SOL_SOCKET, socket.SO_ACCEPTCONN):
            yield each


def is_listening(port: int) -> bool:
    """Whether this process has a server on a port."""
    return any(_listeners(port))


@contextlib.contextmanager
def _sharing_ports() -> Iterator[None]:
    """Only servers that start in this block share ports, so other clashes are still errors."""
    with _sharing_lock:
        _earlier_settings.append(os.environ.get(_SHARING))
        os.environ[_SHARING] = "true"
    try:
        yield
    finally:
        with _sharing_lock:
            if (earlier := _earlier_settings.pop()) is None:
                del os.environ[_SHARING]
            else:
                os.environ[_SHARING] = earlier


def _runtimes_family() -> socket.AddressFamily:
    """gRPC's own rule: one socket for both IP versions if the machine has an IPv6 loopback."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as probe:
        probe.bind(("::1", 0))
        return socket.AF_INET6
    return socket.AF_INET


def _steer_strangers_to(decoy: socket.socket) -> None:
    """The program returns an index into the port's listeners, of which the decoy is the first."""
    steps = [
        (_LOAD, 0, 0, _ARRIVAL_INTERFACE),
        (_SKIP_UNLESS_EQUAL, 0, 1, socket.if_nametoindex(_LOOPBACK_INTERFACE)),
        (_RETURN, 0, 0, 1),
        (_RETURN, 0, 0, 0),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    decoy.setsockopt(SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, program)


def _hang_up_on_all(decoy: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            decoy.accept()[0].close()


@contextlib.contextmanager
def _decoy(port: int) -> Iterator[socket.socket]:
    family = _runtimes_family()
    options = {"family": family, "reuse_port": True, "dualstack_ipv6": family == socket.AF_INET6}
    with socket.create_server(("", port), **options) as decoy:  # type: ignore[arg-type]
        decoy.setblocking(True)
        _steer_strangers_to(decoy)
        # Peers that come before the runtime listens land here too, and must try again.
        thread = threading.Thread(target=_hang_up_on_all, args=[decoy], daemon=True)
        thread.start()
        try:
            yield decoy
        finally:
            decoy.shutdown(socket.SHUT_RDWR)
            thread.join()


def _bind_to_loopback(each: socket.socket) -> None:
    each.setsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, _LOOPBACK_INTERFACE.encode())


def _confine(port: int, decoy: socket.socket) -> None:
    """Bind all of a port's listeners to the loopback interface, or else end them."""
    try:
        for each in _listeners(port):
            if each.family != decoy.family:
                raise ConnectionError("the runtime chose another IP version")
            if not os.path.sameopenfile(each.fileno(), decoy.fileno()):
                _bind_to_loopback(each)
                each.setsockopt(SOL_SOCKET, socket.SO_REUSEPORT, 0)
    except BaseException:
        for each in _listeners(port):
            if not os.path.sameopenfile(each.fileno(), decoy.fileno()):
                each.shutdown(socket.SHUT_RDWR)
        raise


@contextlib.contextmanager
def _refusing(address: Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FailedPreconditionError(
            f"Refusing to serve {address}, which cannot be confined to loopback: {error}"
        ) from None


@contextlib.contextmanager
def opening(address: Address) -> Iterator[Address]:
    """For a block that has the runtime listen: gives the address, with a free port in place of 0.

    If it is loopback, no connection from outside ever reaches the runtime, or the block fails.
    """
    is_loopback = any(ip.is_loopback for ip, _ in sockets.resolve(address))
    with reserve(address.port) as holder, contextlib.ExitStack() as stack:
        address = address._replace(port=holder.getsockname()[1])
        if not is_loopback:
            yield address
            return
        with _refusing(address):
            _bind_to_loopback(holder)  # These two show that `_confine` can work.
            is_listening(address.port)
            decoy = stack.enter_context(_decoy(address.port))
        try:
            with _sharing_ports():
                yield address
        finally:
            with _refusing(address):
                _confine(address.port, decoy)
