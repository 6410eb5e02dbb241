"""Compile headers/ and the shim into `tfcffi.capi._native`. TensorFlow is not needed for this.

pip runs this through setup.py. In a checkout, `python build_ffi.py` rebuilds the module in place.
"""

import json
import tempfile
from pathlib import Path

from cffi import FFI

ROOT = Path(__file__).resolve().parent
HEADERS = ROOT / "headers"
SHIM = ROOT / "tfcffi" / "capi" / "shim"

# In the order of inclusion; each header maps its functions to their linker symbols.
index = json.loads((HEADERS / "index.json").read_text())["headers"]
symbols = {name: symbol for functions in index.values() for name, symbol in functions.items()}
declarations = "\n".join((HEADERS / header).read_text() for header in index)

# Behind these macros each prototype defines a function pointer, which tfcffi_bind fills at load.
pointers = "\n".join(f"#define {name} (*bound_{name})" for name in symbols)
table = " ".join(f'X({name}, "{symbol}")' for name, symbol in symbols.items())

shim_declarations = "\n".join(header.read_text() for header in sorted(SHIM.glob("*.h")))

ffibuilder = FFI()
ffibuilder.cdef(declarations)
ffibuilder.cdef(shim_declarations)
ffibuilder.set_source(
    "tfcffi.capi._native",
    "\n".join(
        [
            "#include <stdbool.h>",
            "#include <stdint.h>",
            pointers,
            f"#define TFCFFI_EACH_FUNCTION(X) {table}",
            declarations,
            shim_declarations.replace('extern "Python"', "static"),  # As cffi defines them.
            *(source.read_text() for source in sorted(SHIM.glob("*.c"))),
        ]
    ),
    define_macros=[("Py_LIMITED_API", "0x030A0000")],
    py_limited_api=True,
    libraries=["dl"],
    extra_compile_args=["-O3", "-g0", "-fvisibility=hidden", "-fno-plt"],
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(ffibuilder.compile(tmpdir=scratch))
        target = SHIM.parent / "_native.abi3.so"
        target.unlink(missing_ok=True)  # Writing over a loaded library would crash its users.
        target.write_bytes(built.read_bytes())
