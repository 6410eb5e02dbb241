"""Makes servers obey the log level on old releases.

There the library that holds the servers has a private copy of Abseil's log, with no function to set
its level. Only the file's symbol table tells where that variable is.
"""

import ctypes
import functools
import mmap
import os
import struct
from pathlib import Path

from tfcffi.capi.library import release
from tfcffi.installation import tensorflow_directory

_LEVEL_VARIABLE = b"_ZN4absl12lts_2023080212_GLOBAL__N_113min_log_levelE.0"
_PUBLIC_LEVEL = "_ZN4absl12lts_2023080211MinLogLevelEv"

# In a 64-bit ELF file: where the sections are, and the fields needed of a section and a symbol.
_HEADER = struct.Struct("=40xQ12xH")
_SECTION = struct.Struct("=4xI16xQQI20x")
_SYMBOL = struct.Struct("=IB3xQQ")
_SYMBOL_TABLE, _LOCAL_VARIABLE = 2, 1
_RTLD_DI_LINKMAP = 2


@functools.cache
def apply_level() -> None:
    """Give the private copy the level of the public one."""
    path = tensorflow_directory() / "libtensorflow_cc.so.2"
    if release() >= (2, 20) or not (offset := _offset_of_int(path, _LEVEL_VARIABLE)):
        return
    library = ctypes.CDLL(str(path), os.RTLD_LAZY | os.RTLD_NOLOAD)
    link_map = ctypes.POINTER(ctypes.c_size_t)()  # Its first field is where the file was loaded.
    library.dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    ctypes.c_int.from_address(link_map[0] + offset).value = library[_PUBLIC_LEVEL]()


def _offset_of_int(path: Path, name: bytes) -> int | None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        first, count = _HEADER.unpack_from(data)
        sections = list(_SECTION.iter_unpack(data[first : first + count * _SECTION.size]))
        for kind, start, size, link in sections:
            if kind == _SYMBOL_TABLE:
                _, names, length, _ = sections[link]
                if (found := data.rfind(name + b"\0", names, names + length)) < 0:
                    return None
                opening = struct.pack("=IB", found - names, _LOCAL_VARIABLE)
                entry = data.rfind(opening, start, start + size)
                if entry >= 0 and (entry - start) % _SYMBOL.size == 0:
                    _, _, offset, width = _SYMBOL.unpack_from(data, entry)
                    return offset if width == ctypes.sizeof(ctypes.c_int) else None
    return None
