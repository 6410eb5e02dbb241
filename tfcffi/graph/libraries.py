"""Libraries of compiled ops, and the kernels that the runtime has."""

import os
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from tfcffi import protos
from tfcffi.capi import lib
from tfcffi.capi.ownership import own
from tfcffi.core import attrs, registry
from tfcffi.core.status import checked
from tfcffi.core.text import buffer_bytes, c_string
from tfcffi.errors import DataLossError, Error, NotFoundError

# In a 64-bit ELF header: the magic number, and the offset, entry size and count of the sections.
_ELF_HEADER = struct.Struct("=4s36xQ10xHH")

before_load: list[Callable[[str], None]] = []
"""Checks of a library's path, which raise to keep it from being loaded."""


class Kernel(NamedTuple):
    """One implementation of an op. `constraints` has the values that it accepts for some attrs."""

    op: str
    device_type: str
    constraints: dict[str, list[Any]]
    label: str


def load_op_library(path: str | os.PathLike[str]) -> list[str]:
    """Load a shared library of custom ops for good, and return the names that it adds to `ops`.

    Its code runs in this process. Loading it again is harmless.
    """
    path = os.path.abspath(os.fsdecode(c_string(path)))
    _refuse_if_cut_short(path)
    for check in before_load:
        check(path)
    try:
        library = own(checked(lib.TF_LoadLibrary, c_string(path)), lib.TF_DeleteLibraryHandle)
    except Error as error:
        raise type(error)(f"Cannot load {path}: {error.message}") from None
    listing = protos.OpList.FromString(buffer_bytes(lib.TF_GetOpList(library)))
    return sorted(each.name for each in listing.op)


def _refuse_if_cut_short(path: str) -> None:
    """The system's loader maps the missing part of a truncated library, and dies on reading it."""
    if not os.path.isfile(path):
        raise NotFoundError(f"There is no file {path}")
    with open(path, "rb") as file:
        magic, offset, size, count = _ELF_HEADER.unpack(
            file.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size, b"\xff")
        )
    if magic != b"\x7fELF" or offset + size * count > os.path.getsize(path):
        raise DataLossError(f"{path} is truncated, or is not a shared library")


def registered_kernels(op: str | None = None) -> list[Kernel]:
    """The kernels of the op with this name, or of every op."""
    if op is None:
        buffer = checked(lib.TF_GetAllRegisteredKernels)
    else:
        buffer = checked(lib.TF_GetRegisteredKernelsForOp, registry.schema(op).name.encode())
    listing = protos.KernelList.FromString(buffer_bytes(own(buffer, lib.TF_DeleteBuffer)))
    return [
        Kernel(
            kernel.op,
            kernel.device_type,
            {each.name: attrs.decode(each.allowed_values) for each in kernel.constraint},
            kernel.label,
        )
        for kernel in listing.kernel
    ]
