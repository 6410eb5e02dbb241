"""Checkpoint: named tensors on disk, in TensorFlow's own format."""

import contextlib
import os
import types
from collections.abc import Iterator, Mapping
from typing import Any

from tfcffi.capi.ownership import Closeable
from tfcffi.core import host_tensors
from tfcffi.core.conversion import Array
from tfcffi.core.text import suggestion
from tfcffi.eager.tensor import from_host_tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import ClosedError, DTypeError, Error, InvalidArgumentError
from tfcffi.files.uris import AnyPath
from tfcffi.graph.spec import Spec
from tfcffi.models import (
    checkpoint_files,
    checkpoint_object_graph,
    checkpoint_retention,
    checkpoint_writing,
)
from tfcffi.models.checkpoint_object_graph import (
    GRAPH_KEY,
    SAVE_COUNTER_KEY,
    VALUE_SUFFIX,
    ObjectGraph,
)
from tfcffi.models.checkpoint_reader import CheckpointReader
from tfcffi.models.paths import add_context, as_text, error_context, listing
from tfcffi.models.state import KeyPath, flatten, key_of, on_host, require_eager


class Checkpoint(Closeable, Mapping[str, Array]):
    """A read-only mapping from a checkpoint's keys to NumPy arrays.

    Each array is read from storage when you ask for it.

    Args:
        path: The checkpoint's prefix, one of its files, or a folder. A folder opens the latest
            checkpoint in it, and a SavedModel's folder opens that model's variables.

    Raises:
        NotFoundError: There is no checkpoint at `path`.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> prefix = tfc.Checkpoint.save("run/step-1", {"dense": {"bias": [1.0, 2.0]}, "step": 1})
        >>> with tfc.Checkpoint("run") as checkpoint:
        ...     list(checkpoint), checkpoint["dense/bias"]
        (['dense/bias', 'step'], array([1., 2.], dtype=float32))
    """

    def __init__(self, path: AnyPath) -> None:
        self.prefix = checkpoint_files.find_prefix(as_text(path))
        """The path that the names of the checkpoint's files start with."""
        reader = CheckpointReader(self.prefix)
        self._reader: CheckpointReader | None = reader
        self._pointer, self._specs = reader.pointer, reader.specs

    def _open_reader(self) -> CheckpointReader:
        if (reader := self._reader) is None:
            raise ClosedError("This Checkpoint is closed")
        return reader

    @property
    def specs(self) -> Mapping[str, Spec]:
        """The dtype and shape of each value, by key. Getting them does not read the values."""
        return types.MappingProxyType(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __contains__(self, key: object) -> bool:
        return key in self._specs

    def __getitem__(self, key: str) -> Array:
        if key not in self._specs:
            hint = suggestion(str(key), self)
            raise KeyError(f"{self.prefix} has no {key!r}.{hint} Its keys: {listing(self)}")
        return host_tensors.take(self._open_reader().tensor(key))

    def close(self) -> None:
        """Close the checkpoint's files. The keys and `specs` remain available."""
        self._reader = self._pointer = None

    def restore(self, variables: Any, *, partial: bool = False) -> None:
        """Assign the saved values to variables. If anything goes wrong, no variable changes.

        Args:
            variables: The variables to restore, in the same structure that was passed to `save`.
                For a checkpoint that `tf.train.Checkpoint` wrote, nest them in dicts by attribute
                name.
            partial: Whether the checkpoint may hold keys that `variables` does not ask for.

        Raises:
            InvalidArgumentError: A key is missing or left over, or a shape differs.
            DTypeError: A dtype differs, or one of `variables` is not a Variable.

        Example:
            >>> prefix = tfc.Checkpoint.save("weights", {"w": [1.0, 2.0], "step": 7})
            >>> w = tfc.Variable([0.0, 0.0])
            >>> tfc.Checkpoint(prefix).restore({"w": w}, partial=True)
            >>> w.tolist()
            [1.0, 2.0]
        """
        require_eager("A checkpoint cannot be restored")
        reader, by_path = self._open_reader(), flatten(variables)
        with error_context(f"Cannot restore from {self.prefix}"):
            wanted = list(zip(self._find_keys(list(by_path)), by_path.values(), strict=True))
            self._check_match(wanted, partial)
        values = [
            (variable, from_host_tensor(reader.tensor(key), variable.context))
            for key, variable in wanted
        ]
        previous = [(variable, variable.read()) for variable, _ in values]
        try:
            for variable, value in values:
                variable.assign(value)
        except BaseException:  # For instance Ctrl-C, or a worker that has gone.
            for variable, value in previous:
                with contextlib.suppress(Error):
                    variable.assign(value)
            raise

    def _find_keys(self, paths: list[KeyPath]) -> list[str]:
        """Return the key for each path, following TensorFlow's object graph where there is one."""
        keys = [key_of(path) for path in paths]
        if all(key in self for key in keys):
            return keys
        graph = ObjectGraph(self[GRAPH_KEY].item() if GRAPH_KEY in self else b"")
        for position, (key, path) in enumerate(zip(keys, paths, strict=True)):
            candidates = key, graph.find_key(path), key + VALUE_SUFFIX
            keys[position] = next((name for name in candidates if name and name in self), key)
        return keys

    def _check_match(self, wanted: list[tuple[str, Variable]], partial: bool) -> None:
        for key, variable in wanted:
            if not isinstance(variable, Variable):
                raise DTypeError(f"{key!r} must be a Variable, got {type(variable).__name__}")
        used = {GRAPH_KEY, SAVE_COUNTER_KEY, *(key for key, _ in wanted)}
        unused = [key for key in self if key not in used]
        if missing := [key for key, _ in wanted if key not in self]:
            raise InvalidArgumentError(
                f"it lacks {listing(missing)}. Its other keys: {listing(unused)}"
            )
        for key, variable in wanted:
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
    def save(prefix: AnyPath, values: Any, *, keep: int | None = None) -> str:
        """Write a checkpoint in TensorFlow's format.

        A checkpoint that already has this prefix stays readable until the new one is complete.

        TensorFlow can read the values by key, or restore them by attribute name.

        Args:
            prefix: The path that the files' names start with. Missing folders are created.
            values: Variables, tensors, arrays and scalars, in nested dicts, lists, tuples and
                dataclasses. A key is the path to its value, such as "layers/0/kernel". A list
                that holds only Python numbers or strings is one value.
            keep: If given, delete older checkpoints so that this many remain, counting the new one.
                That applies to the prefixes in this folder which differ only in their last number,
                such as "step-10" and "step-20". Only those with lower numbers are deleted, and only
                after the new one is complete.

        Returns:
            The prefix, as an absolute path or a URI.

        Raises:
            InvalidArgumentError: `prefix` is a folder, there are no values, two share a key,
                or `keep` is given and the prefix's name has no number.

        Example:
            >>> prefix = tfc.Checkpoint.save("run/step-2", {"layers": [tfc.Variable(0.5)]})
            >>> dict(tfc.Checkpoint(prefix))
            {'layers/0': array(0.5, dtype=float32)}
        """
        require_eager("A checkpoint cannot be saved")
        path = as_text(prefix)
        if os.fsdecode(prefix).rpartition("/")[2] in ("", ".", ".."):
            raise InvalidArgumentError(
                f"{path}/ is a folder; add a name, as in {path}/checkpoint-1"
            )
        if keep is not None:
            checkpoint_retention.check_request(path, keep)
        by_path = flatten(values)
        if not by_path:
            raise InvalidArgumentError("A checkpoint needs at least one value")
        added, aliases = checkpoint_object_graph.additions(by_path, path)
        tensors = {}
        for key, value in [
            *added.items(),
            *zip(map(key_of, by_path), by_path.values(), strict=True),
        ]:
            try:
                tensors[key] = on_host(value)
            except Error as error:
                advice = "; save its `state` instead" if hasattr(type(value), "state") else ""
                raise add_context(error, f"Cannot save {key!r}{advice}") from None
        with error_context(f"Cannot save {path}"):
            checkpoint_writing.write(path, tensors, aliases, keep)
        return path

    __eq__ = object.__eq__  # Comparing two checkpoints as mappings would read every value.
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}Checkpoint {self.prefix!r} with {len(self)} values>"
