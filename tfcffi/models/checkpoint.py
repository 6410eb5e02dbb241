"""Checkpoint: named tensors on disk, in TensorFlow's own format."""

import contextlib
import dataclasses
import math
import os
import threading
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfcffi.capi import ffi, lib
from tfcffi.capi.interrupts import in_background
from tfcffi.capi.ownership import Closeable, Pointer, own
from tfcffi.core import dtypes, files, host_tensors
from tfcffi.core.conversion import MAX_NESTING, Array
from tfcffi.core.files import AnyPath
from tfcffi.core.status import checked
from tfcffi.core.text import c_string, suggestion
from tfcffi.dispatch.scope import current_scope
from tfcffi.eager import creation
from tfcffi.eager.context import default_context
from tfcffi.eager.tensor import Tensor, from_host_tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError, Error, FailedPreconditionError, InvalidArgumentError
from tfcffi.graph.spec import Spec
from tfcffi.models import checkpoint_files, checkpoint_writing
from tfcffi.models.paths import as_text, blaming, listing, revision_of

# What TensorFlow's object-based checkpoints append to a variable's path, and what else they hold.
_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_BOOKKEEPING = {"_CHECKPOINTABLE_OBJECT_GRAPH", f"save_counter{_VALUE_SUFFIX}"}
_FEW_ELEMENTS = 2**16
_MOST_OPENINGS = 20


class Checkpoint(Closeable, Mapping[str, Array]):
    """A read-only mapping from a checkpoint's keys to arrays, each read when it is asked for.

    Args:
        path: The checkpoint's prefix, one of its files, or a folder, which stands for the latest
            checkpoint in it or for a SavedModel's variables.
    """

    def __init__(self, path: AnyPath) -> None:
        self.prefix = checkpoint_files.find_prefix(as_text(path))
        """The name that the checkpoint's files start with."""
        self._lock = threading.Lock()  # A reader keeps one position in each file.
        literal = c_string(checkpoint_files.literal_prefix(self.prefix, self))
        index = f"{self.prefix}.index"
        is_split = files.exists(index)  # The oldest format is one file.
        self._data_files = self.prefix + ".data-*" * is_split
        # A save may replace the files while they are being opened.
        for retries_left in reversed(range(_MOST_OPENINGS)):
            revision = revision_of(index)
            try:
                with blaming(f"Cannot read {index if is_split else self.prefix}"):
                    self._pointer = self._waiting(_open, literal)
                    self._specs = _read_specs(self._pointer)
            except Error:
                if revision_of(index) == revision or not retries_left:
                    raise
                continue
            self._hold_data_open()
            if revision_of(index) == revision:
                break

    def _waiting(self, function: Any, *arguments: Any) -> Any:
        if files.local_path(self.prefix):
            return function(*arguments)
        return in_background(function, *arguments)

    def _hold_data_open(self) -> None:
        """The reader opens data on first use, by when a later save could have replaced it."""
        for key, spec in self._specs.items():
            if math.prod(spec.shape) <= _FEW_ELEMENTS:
                with contextlib.suppress(Error):  # Whoever asks for the value gets the error.
                    self._read(key)
                return

    @property
    def specs(self) -> Mapping[str, Spec]:
        """The dtype and shape of each value, known without reading it."""
        return types.MappingProxyType(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __contains__(self, key: object) -> bool:
        return key in self._specs

    def __getitem__(self, key: str) -> Array:
        if key not in self._specs:
            hint = suggestion(str(key), self._specs)
            raise KeyError(f"{self.prefix} has no {key!r}.{hint} Its keys: {listing(self)}")
        spec = self._specs[key]
        return host_tensors.to_numpy(self._read(key), spec.shape, spec.dtype)

    def _read(self, key: str) -> Pointer:
        def read(reader: Pointer) -> Pointer:
            with self._lock:
                tensor = checked(lib.TF_CheckpointReaderGetTensor, reader, c_string(key))
                return own(tensor, lib.TF_DeleteTensor)

        reader = self.pointer
        with blaming(f"Cannot read {key!r} from {self._data_files}"):
            if self._specs[key].dtype.category == "opaque":
                raise DTypeError(f"a {self._specs[key].dtype} has no NumPy value")
            return self._waiting(read, reader)

    def restore(self, variables: Any, *, partial: bool = False) -> None:
        """Assign saved values to variables: to all of them, or if anything is wrong, to none.

        Args:
            variables: Variables, nested as they were for `save`.
            partial: Allow the checkpoint to hold keys that `variables` does not ask for.
        """
        require_eager("A checkpoint cannot be restored")
        wanted = {}
        for key, variable in _flatten(variables).items():
            if not isinstance(variable, Variable):
                raise DTypeError(f"{key!r} must be a Variable, got {type(variable).__name__}")
            is_object_based = key not in self and key + _VALUE_SUFFIX in self
            wanted[key + _VALUE_SUFFIX if is_object_based else key] = variable
        with blaming(f"Cannot restore from {self.prefix}"):
            self._check_match(wanted, partial)
        values = [
            (variable, from_host_tensor(self._read(key), variable.context))
            for key, variable in wanted.items()
        ]
        previous = [(variable, variable.read()) for variable, _ in values]
        try:
            for variable, value in values:
                variable.assign(value)
        except BaseException:  # Such as Ctrl-C, or a worker that has gone.
            for variable, value in previous:
                with contextlib.suppress(Error):
                    variable.assign(value)
            raise

    def _check_match(self, wanted: dict[str, Variable], partial: bool) -> None:
        unused = [key for key in self if key not in wanted and key not in _BOOKKEEPING]
        if missing := [key for key in wanted if key not in self]:
            raise InvalidArgumentError(
                f"it lacks {listing(missing)}. Its other keys: {listing(unused)}"
            )
        for key, variable in wanted.items():
            saved = self._specs[key]
            if saved.dtype is not variable.dtype:
                raise DTypeError(f"{key!r} is {saved.dtype}, but its variable is {variable.dtype}")
            if saved.shape != variable.shape:
                raise InvalidArgumentError(
                    f"{key!r} has shape {saved.shape}, but its variable has {variable.shape}"
                )
        if unused and not partial:
            raise InvalidArgumentError(
                f"no variable was given for {listing(unused)}. Pass partial=True to leave them out"
            )

    @staticmethod
    def save(prefix: AnyPath, values: Any) -> str:
        """Write a checkpoint and return its prefix. An old one stays whole until this one is.

        Args:
            prefix: What the files' names start with. Missing folders are created.
            values: Variables, tensors, arrays and scalars, in nested dicts, lists, tuples and
                dataclasses. A key is the path to its value, such as "layers/0/kernel". A list
                that holds only Python numbers or strings is one value.
        """
        require_eager("A checkpoint cannot be saved")
        path = as_text(prefix)
        if os.fsdecode(prefix).rpartition("/")[2] in ("", ".", ".."):
            raise InvalidArgumentError(
                f"{path}/ is a folder; add a name, as in {path}/checkpoint-1"
            )
        tensors = {}
        for key, value in _flatten(values).items():
            with blaming(f"Cannot save {key!r}"):
                tensors[key] = on_host(value)
        if not tensors:
            raise InvalidArgumentError("A checkpoint needs at least one value")
        with blaming(f"Cannot save {path}"):
            checkpoint_writing.write(path, tensors)
            checkpoint_files.note_as_latest(path)
        return path

    __eq__ = object.__eq__  # Comparing as mappings would read everything.
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}Checkpoint {self.prefix!r} with {len(self)} values>"


def on_host(value: Any) -> Tensor:
    """A value as it is now, in host memory and in the default context."""
    made = creation.tensor(value, copy=None)
    if made.dtype.category == "opaque":
        raise DTypeError(f"a {made.dtype} tensor is a handle, not a value")
    return creation.move_to_context(made, default_context())


def require_eager(refusal: str) -> None:
    """Raise unless values are at hand, as they are outside a trace or Graph."""
    if not current_scope().is_eager:
        raise FailedPreconditionError(f"{refusal} inside a trace or Graph")


def _open(prefix: bytes) -> Pointer:
    return own(checked(lib.TF_NewCheckpointReader, prefix), lib.TF_DeleteCheckpointReader)


def _read_specs(reader: Pointer) -> dict[str, Any]:
    """Asks only about names that the reader lists, because any other would abort."""
    specs = {}
    for index in range(lib.TF_CheckpointReaderSize(reader)):
        name = ffi.string(lib.TF_CheckpointReaderGetVariable(reader, index))
        if name.startswith(checkpoint_writing.FILLER.encode()):
            continue
        if not lib.TF_CheckpointReaderHasTensor(reader, name):  # Its real name holds a NUL.
            continue
        dims = ffi.new("int64_t[]", lib.TF_CheckpointReaderGetVariableNumDims(reader, name))
        checked(lib.TF_CheckpointReaderGetVariableShape, reader, name, dims, len(dims))
        dtype = dtypes.from_number(lib.TF_CheckpointReaderGetVariableDataType(reader, name))
        specs[os.fsdecode(name)] = Spec(tuple(dims), dtype)
    return specs


def _is_branch(value: Any, depth: int = 0) -> bool:
    """Whether `value` holds values with keys of their own, unlike `[[1, 2], [3, 4]]`."""
    if isinstance(value, list | tuple):
        if not value or hasattr(value, "_fields") or depth > MAX_NESTING:
            return True
        return any(hasattr(each, "shape") or _is_branch(each, depth + 1) for each in value)
    return isinstance(value, Mapping) or dataclasses.is_dataclass(type(value))


def _items(branch: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(branch, Mapping):
        return branch.items()
    if isinstance(branch, list | tuple):
        return zip(getattr(branch, "_fields", range(len(branch))), branch, strict=True)
    return [(each.name, getattr(branch, each.name)) for each in dataclasses.fields(branch)]


def _flatten(structure: Any) -> dict[str, Any]:
    """The leaves of nested containers by their paths."""
    if not _is_branch(structure):
        raise DTypeError(f"Expected a dict or list of values, got {type(structure).__name__}")
    leaves: dict[str, Any] = {}

    def visit(value: Any, path: tuple[str, ...]) -> None:
        key = "/".join(path)
        if len(path) > MAX_NESTING:
            raise InvalidArgumentError(f"The values are nested more than {MAX_NESTING} deep")
        if not _is_branch(value):
            if not c_string(key) or key in leaves:
                raise InvalidArgumentError(f"The key {key!r} is {'repeated' if key else 'empty'}")
            leaves[key] = value
            return
        for name, item in _items(value):
            if not isinstance(name, str | int):
                raise DTypeError(f"A key is a str or an int, got {name!r}")
            visit(item, (*path, str(name)))

    visit(structure, ())
    return leaves
