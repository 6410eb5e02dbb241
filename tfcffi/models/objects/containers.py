"""The objects that make up a loaded model, apart from its variables and functions."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn

from tfcffi import ops
from tfcffi.core.dtypes import DType
from tfcffi.core.text import suggestion
from tfcffi.dispatch.values import as_value
from tfcffi.eager.creation import tensor
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError
from tfcffi.models import export_origins
from tfcffi.models.objects.functions import LoadedFunction
from tfcffi.models.paths import listing


class LoadedObject:
    """A module, layer or other object of a model that was opened with `tfcffi.load`.

    It has the attributes that the original object saved, such as variables, functions and further
    objects. Calling it calls the saved `__call__` method.

    `variables` and `trainable_variables` are the lists that were saved under those names. If there
    were none, they list the variables that the object holds at any depth.
    """

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Call the object's saved `__call__` method, and return its results.

        Raises:
            DTypeError: The object was saved without a `__call__` method.
        """
        function = vars(self).get("__call__")
        if function is None:
            names = [name for name, item in vars(self).items() if type(item) is LoadedFunction]
            raise DTypeError(
                f"This object was saved without `__call__`. Its functions: {listing(names)}. "
                f"Its signatures: {listing(vars(self).get('signatures', ()))}"
            )
        return function(*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        if name == "variables":
            return _variables_in(self)
        if name == "trainable_variables":
            return [variable for variable in _variables_in(self) if variable.trainable]
        hint = suggestion(name, vars(self))
        raise AttributeError(f"The saved object has no attribute {name!r}.{hint} It is {self!r}")

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise DTypeError(
            "A loaded object is not a tensor. Pass its `variables`, or the result of calling it"
        )

    def __repr__(self) -> str:
        names = [name for name in vars(self) if name == "__call__" or not name.startswith("_")]
        return f"<{type(self).__name__} with {listing(names)}>"


def _variables_in(root: LoadedObject) -> list[Variable]:
    """Return the variables that an object holds, depth first and once each."""
    found: list[Variable] = []
    pending: list[Any] = [root]
    seen: set[int] = set()
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Variable):
            found.append(item)
        elif isinstance(item, LoadedFunction):
            pending += reversed(item.held_variables())
        elif isinstance(item, list):
            pending += reversed(item)
        elif isinstance(item, LoadedObject | Mapping):
            pending += reversed([*(item if isinstance(item, Mapping) else vars(item)).values()])
    return found


def table_dtypes(handle: Tensor) -> tuple[DType, DType]:
    """Return the dtypes of a table's keys and values."""
    op, inputs = handle.origin
    # A dense table takes its key dtype from its inputs, the markers for empty and deleted keys.
    return inputs[0].dtype if inputs else op.attrs["key_dtype"], op.attrs["value_dtype"]


class Table(LoadedObject):
    """A lookup table of a loaded model, such as a vocabulary.

    To use it with the raw `LookupTable` ops, pass them its `resource_handle` attribute.
    """

    resource_handle: Tensor

    def lookup(self, keys: Any, default: Any = None) -> Any:
        """Look up keys.

        Args:
            keys: A tensor of keys, or anything that converts to one.
            default: The value for a key that is absent. By default it is the saved one.

        Returns:
            The value of each key.

        Raises:
            DTypeError: `default` is needed, because the table was saved without one.
        """
        default = vars(self).get("_default_value") if default is None else default
        if default is None:
            raise DTypeError("This table was saved without its default value, so pass `default`")
        key_dtype, value_dtype = table_dtypes(self.resource_handle)
        return ops.LookupTableFindV2(
            self.resource_handle, as_value(keys, key_dtype), as_value(default, value_dtype)
        )

    def size(self) -> Any:
        """Return the number of entries, as a tensor."""
        return ops.LookupTableSizeV2(self.resource_handle)


class Asset:
    """A file that belongs to a loaded model, such as a vocabulary file.

    If you export a function that uses the file, it is copied into the new model.

    Attributes:
        path: The file's path.
        asset_path: That path as a string tensor, which the model's functions capture.
    """

    def __init__(self, path: str, owner: object) -> None:
        self.path = path
        # The file may be in an unpacked archive, which lasts only as long as its owner.
        self.asset_path: Tensor = tensor(os.fsencode(path)).depend_on([owner])
        export_origins.mark_asset(self.asset_path)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"Asset({self.path!r})"
