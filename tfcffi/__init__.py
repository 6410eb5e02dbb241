"""TensorFlow's runtime without TensorFlow's Python.

Each name is imported on first use, so `import tfcffi` itself loads next to nothing. The names and
their modules are listed once, in `__init__.pyi`, where editors and type checkers see them too.
"""

import functools
import importlib
from typing import Any

from tfcffi.eager import pickling as _pickling  # noqa: F401 (must be loaded before any fork)

__version__ = "0.3.0"
__array_api_version__ = "2025.12"


@functools.cache
def _origins() -> dict[str, tuple[str, str]]:
    """Return, for each public name, the module that defines it and its name there."""
    import ast

    with open(__file__.rpartition(".")[0] + ".pyi", "rb") as stub:
        statements = ast.parse(stub.read()).body
    return {
        alias.asname: (statement.module, alias.name)
        for statement in statements
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
        if alias.asname
    }


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name not in _origins():
        from tfcffi.core.spellings import advice

        raise AttributeError(f"module 'tfcffi' has no attribute {name!r}{advice(name)}")
    module, attribute = _origins()[name]
    if module == __name__:
        return importlib.import_module(f"{module}.{attribute}")
    # As in `from module import attribute`, the attribute may be a submodule.
    return globals().setdefault(name, getattr(__import__(module, fromlist=[attribute]), attribute))


def __dir__() -> list[str]:
    return sorted(_origins())
