"""Who frees a C pointer, and when.

The pointer object is the owner: the C object is deleted when the last reference to it goes. So a
call in progress keeps its arguments valid even if another thread closes their wrapper. Pointers
are invisible to the cycle collector, so they outlive every finaliser that could still use them.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tfcffi.capi.library import ffi, native
from tfcffi.errors import ClosedError

Pointer = Any
_Item = TypeVar("_Item")
_Self = TypeVar("_Self", bound="Closeable")

_owned: dict[int, tuple[weakref.ref[Pointer], Pointer, Callable[[Pointer], object], object]] = {}


def own(pointer: Pointer, delete: Callable[[Pointer], object], *needs: object) -> Pointer:
    """Return `pointer`, now set to be deleted when dropped, and keep `needs` alive until then.

    Neither `delete` nor `needs` may refer back to `pointer`, or it is never freed.
    """
    if pointer:
        reference = weakref.ref(pointer, _release)
        _owned[id(reference)] = reference, ffi.cast(ffi.typeof(pointer), pointer), delete, needs
    return pointer


def _release(reference: object, owned: dict[int, Any] = _owned, native: Any = native) -> None:
    # The defaults stay bound while the interpreter tears modules down.
    if not native.tfcffi_freeing_stopped and id(reference) in owned:  # Ctrl-C can cut `own` short.
        _, pointer, delete, _needs = owned.pop(id(reference))
        delete(pointer)


def address(pointer: Pointer) -> int:
    """A pointer as an integer."""
    return int(ffi.cast("intptr_t", pointer))


class LiveSet(weakref.WeakSet[_Item]):
    """A weak set that one thread can go through while another adds to it."""

    def __iter__(self) -> Iterator[_Item]:
        references = self.data.copy()  # type: ignore[attr-defined]
        return (item for reference in references if (item := reference()) is not None)


class Closeable:
    """A wrapper of one owned pointer, which `close()` or the end of a `with` block lets go."""

    _pointer: Pointer = None

    @property
    def pointer(self) -> Pointer:
        """The C object, for `tfcffi.capi.lib`. It stays valid while you hold this value."""
        pointer = self._pointer
        if pointer is None:
            raise ClosedError(f"This {type(self).__name__} is closed")
        return pointer

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._pointer is None

    def close(self) -> None:
        """Release the C object once nothing else needs it. Closing twice is harmless."""
        self._pointer = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"A {type(self).__name__} cannot be pickled or copied")
