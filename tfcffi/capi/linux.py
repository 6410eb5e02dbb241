"""Every call that exists only on Linux. A port to another system starts here."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import mmap
import os
import signal
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Importing it would slow every start-up, and only clusters need it.
    import socket

_libc = ctypes.CDLL(None, use_errno=True)

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_MFD_CLOEXEC = 1
_PR_SET_PDEATHSIG = 1
_LOOPBACK_INTERFACE = "lo"
_SO_ATTACH_REUSEPORT_CBPF = 51
_BPF_LOAD, _BPF_SKIP_UNLESS_EQUAL, _BPF_RETURN = 0x20, 0x15, 0x06
_BPF_ARRIVAL_INTERFACE = 0xFFFFF008  # SKF_AD_OFF + SKF_AD_IFINDEX
_TCP_INQ = 36
_TCP_ESTABLISHED = b"\x01"


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def cpu_count() -> int:
    """Return how many CPUs this process may run on."""
    return len(os.sched_getaffinity(0))


def thread_ids() -> set[str]:
    """Return an identifier for each thread of this process, including those that C started."""
    return set(os.listdir("/proc/self/task"))


@functools.cache
def boot_id() -> str:
    """Return eight hex digits that processes share only if they run on one boot of one kernel."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return file.read(8).decode()
    except OSError:
        return os.urandom(4).hex()


def physical_bytes() -> int:
    """Return the size of the machine's memory."""
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


def resident_bytes() -> int:
    """Return how much private memory this process has in RAM."""
    with open("/proc/self/statm") as file:
        _, resident, shared = map(int, file.read().split()[:3])
    return (resident - shared) * mmap.PAGESIZE


def trim_heap() -> None:
    """Give the memory that malloc holds, but nothing uses, back to the system."""
    _libc.malloc_trim(ctypes.c_size_t(0))


def discard_pages(start: int, size: int) -> None:
    """Free the whole pages in a range of memory that the caller owns. They then read as zeros."""
    skipped = -start % mmap.PAGESIZE
    length = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    _libc.madvise(ctypes.c_void_p(start + skipped), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def kill_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    _checked(_libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)))


def memory_file(name: str) -> int:
    """Return the descriptor of a new file that lives only in memory."""
    # Conda's Python is built without os.memfd_create.
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def enlarge_pipe(descriptor: int, size: int) -> None:
    """Let a pipe hold `size` bytes, if the user's limits allow that."""
    with contextlib.suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size)


def descriptor_path(descriptor: int) -> str:
    """Return a path that opens the same file as `descriptor`, even if that file has no name."""
    return f"/proc/self/fd/{descriptor}"


def lock_file(descriptor: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Lock an open file or directory. Return False if it is busy or its filesystem has no locks."""
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    try:
        fcntl.flock(descriptor, mode)
    except OSError:
        return False
    return True


def unlock_file(descriptor: int) -> None:
    """Release a lock. Closing the descriptor is not enough, because a forked child may share it."""
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def exchange_paths(first: str, second: str) -> None:
    """Swap two files or directories in one step. Raise OSError if the filesystem cannot."""
    if not hasattr(_libc, "renameat2"):  # It came with glibc 2.28.
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    paths = _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second)
    _checked(_libc.renameat2(*paths, _RENAME_EXCHANGE))


def socket_descriptors() -> Iterator[int]:
    """Yield the descriptor of each socket in this process. Another thread may close it."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        target = ""
        with contextlib.suppress(OSError):  # It has been closed since the listing.
            target = os.readlink(descriptor_path(descriptor))
        if target.startswith("socket:"):
            yield descriptor


def is_established(connection: "socket.socket") -> bool:
    """Return whether neither end of a TCP connection has hung up."""
    import socket

    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == _TCP_ESTABLISHED


def reports_queued_bytes(connection: "socket.socket") -> bool:
    """Return whether a socket has the option TCP_INQ, which gRPC sets and few others do."""
    import socket

    return bool(connection.getsockopt(socket.IPPROTO_TCP, _TCP_INQ))


def bind_to_loopback(listener: "socket.socket") -> None:
    """Make a socket accept only what arrives on the loopback interface."""
    import socket

    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _LOOPBACK_INTERFACE.encode())


def steer_outside_connections_to(first_listener: "socket.socket") -> None:
    """Split a shared port: loopback connections go to its second listener, others to its first."""
    import socket

    # This BPF program returns an index into the port's listeners.
    steps = [
        (_BPF_LOAD, 0, 0, _BPF_ARRIVAL_INTERFACE),
        (_BPF_SKIP_UNLESS_EQUAL, 0, 1, socket.if_nametoindex(_LOOPBACK_INTERFACE)),
        (_BPF_RETURN, 0, 0, 1),
        (_BPF_RETURN, 0, 0, 0),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    first_listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, program)
