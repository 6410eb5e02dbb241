"""Registers fsspec filesystems as schemes."""

from typing import Any

from tfcffi.errors import DTypeError, InvalidArgumentError, NotFoundError
from tfcffi.fs import schemes, wrappers
from tfcffi.fs.archives import ArchiveStorage
from tfcffi.fs.block_cache import BlockCache
from tfcffi.fs.expiring_cache import ExpiringCache
from tfcffi.fs.gcs import GCS
from tfcffi.fs.local import LocalStorage
from tfcffi.fs.object_stores import ObjectStorage
from tfcffi.fs.storage import Storage
from tfcffi.installation import require


def _storage_for(scheme: str, filesystem: Any, *caches: Any) -> Storage:
    if isinstance(filesystem, GCS):
        if any(caches):
            raise InvalidArgumentError("Pass a GCS its caches when you make it, not to `register`")
        return filesystem._storage
    if not isinstance(filesystem, require("fsspec").AbstractFileSystem):
        raise DTypeError(
            f'Expected an fsspec filesystem, like fsspec.filesystem("memory"); got {filesystem!r}'
        )
    if getattr(filesystem, "asynchronous", False):
        raise InvalidArgumentError("The runtime cannot await a filesystem with asynchronous=True")
    if local := wrappers.local_root(filesystem):
        return LocalStorage(scheme, *local, *caches)
    if isinstance(filesystem, require("fsspec.archive").AbstractArchiveFileSystem):
        return ArchiveStorage(scheme, filesystem, *caches)
    is_object_store = {"s3", "gs", "gcs"}.intersection(wrappers.protocols_of(filesystem))
    return (ObjectStorage if is_object_store else Storage)(scheme, filesystem, *caches)


def register(
    scheme: str,
    filesystem: Any,
    *,
    block_cache: BlockCache | None = None,
    stat_cache: ExpiringCache | None = None,
) -> None:
    """Register an fsspec filesystem under a URI scheme.

    Every op, model and checkpoint can then use paths of the form `scheme://path`.

    Args:
        scheme: A letter and then one or more letters, digits or dots.
        filesystem: An fsspec filesystem, or a `GCS`.
        block_cache: Keeps the contents of files in memory.
        stat_cache: Keeps the sizes and times of files, so changes by others may be seen late.

    Raises:
        AlreadyExistsError: The scheme is registered already, or belongs to the runtime.

    Example:
        >>> import fsspec
        >>> tfc.fs.register("here", fsspec.filesystem("dir", path=".", target_protocol="file"))
        >>> tfc.fs.write("here://notes.txt", "hello")
        >>> ops.ReadFile("here://notes.txt").item()
        b'hello'
        >>> tfc.fs.unregister("here")
    """
    schemes.serve(scheme, _storage_for(scheme, filesystem, block_cache, stat_cache))


def unregister(scheme: str) -> None:
    """Stop serving a scheme, so that it can be registered again. Open files stay usable.

    Args:
        scheme: A scheme that was passed to `register` or `GCS`.

    Raises:
        NotFoundError: The scheme is not registered.

    Example:
        >>> import fsspec
        >>> tfc.fs.register("scratch", fsspec.filesystem("memory"))
        >>> tfc.fs.unregister("scratch")
        >>> tfc.fs.read("scratch://notes.txt")
        Traceback (most recent call last):
        tfcffi.errors.FailedPreconditionError: ...scratch:// has been unregistered...
    """
    if not (storage := schemes.storages.pop(scheme, None)):
        raise NotFoundError(f"No filesystem was registered as {scheme!r}")
    storage.flush_caches()
