"""SignatureRunner: prepares the session runs of one signature, and words their errors."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfcffi import protos
from tfcffi.core import dtypes, shapes, tensor_protos
from tfcffi.core.conversion import to_array
from tfcffi.core.text import suggestion
from tfcffi.errors import DTypeError, Error, InvalidArgumentError
from tfcffi.graph.operation import Output
from tfcffi.models import meta_graphs
from tfcffi.models.paths import error_context
from tfcffi.models.signature_tensors import (
    SignatureCallAdapter,
    SignatureTensor,
    describe_specs,
    read_signature_tensors,
    specs_of,
)
from tfcffi.session.call import Call, stays_on_thread

_NO_SUCH_POOL = -2


class SignatureRunner:
    """Knows the graph tensors behind a signature's keys.

    Args:
        key: The signature's key.
        meta_graph: The MetaGraphDef that holds it.
        self_filling: The placeholders that have a value when they are not fed.
    """

    def __init__(self, key: str, meta_graph: Any, self_filling: set[str]) -> None:
        self.key = key
        signature_def = meta_graph.signature_def[key]
        self._targets = meta_graphs.effects(meta_graph, key)
        self.input_tensors, self.output_tensors = (
            read_signature_tensors(signature_def.inputs),
            read_signature_tensors(signature_def.outputs),
        )
        self.inputs, self.outputs = specs_of(self.input_tensors), specs_of(self.output_tensors)
        defaults = signature_def.defaults
        self._defaults = {name: tensor_protos.to_numpy(defaults[name]) for name in defaults}
        self.optional = frozenset(
            name
            for name, entry in self.input_tensors.items()
            if name in defaults or self_filling.issuperset(entry.tensors)
        )

    def prepare(
        self, keys: tuple[str, ...], prepare_run: Callable[..., Call]
    ) -> Callable[..., list[Any]]:
        """Return a function from the values for these keys to a list of the outputs."""
        given = [self._input(key) for key in keys]
        fed = {name for entry in given for name in entry.tensors}
        # Keys may share a tensor, and then any one of them will do.
        absent = [
            key for key, entry in self.input_tensors.items() if not fed.issuperset(entry.tensors)
        ]
        if missing := [key for key in absent if key not in self.optional]:
            raise DTypeError(
                f"{self.key!r} needs {describe_specs(self.inputs[k] for k in missing)}"
            )
        filled = [key for key in absent if key in self._defaults]
        entries = given + [self.input_tensors[key] for key in filled]
        feeds = [name for entry in entries for name in entry.tensors]
        call = self._session_call(feeds, prepare_run)
        is_dense = all(
            entry.layout == "dense" for entry in (*entries, *self.output_tensors.values())
        )
        if is_dense and not filled and len(call.feeds) == len(feeds):
            return call
        defaults = [self._defaults[key] for key in filled]
        return SignatureCallAdapter(call, entries, defaults, list(self.output_tensors.values()))

    def _session_call(
        self, feeds: Iterable[str], prepare_run: Callable[..., Call], **options: Any
    ) -> Call:
        fetches = [name for entry in self.output_tensors.values() for name in entry.tensors]
        distinct = list(dict.fromkeys(feeds))
        return prepare_run(self.key, fetches, distinct, self._targets, **options)

    def warm_up(self, prepare_run: Callable[..., Call]) -> None:
        """Have the runtime optimise this signature's graph and make its kernels, and run nothing.

        The C API cannot ask for that, but a run does it before it looks for its thread pool.
        """
        if stays_on_thread.get():  # The call would choose a pool that does exist.
            return
        feeds = [name for entry in self.input_tensors.values() for name in entry.tensors]
        options = protos.RunOptions(inter_op_thread_pool=_NO_SUCH_POOL)
        with contextlib.suppress(Error, ValueError, MemoryError):  # A real call reports these.
            call = self._session_call(feeds, prepare_run, options=options, timeout=None)
            call(*map(_blank, call.feeds))

    def _input(self, key: str) -> SignatureTensor:
        if key not in self.input_tensors:
            hint = suggestion(str(key), self.input_tensors)
            known = describe_specs(self.inputs.values()) or "no inputs"
            raise DTypeError(f"{self.key!r} has no input {key!r}.{hint} It takes {known}")
        return self.input_tensors[key]

    def check_values(self, inputs: dict[str, Any]) -> None:
        """If one of a call's values does not fit, raise an error that names its key."""
        for key, value in inputs.items():
            entry = self.input_tensors[key]
            try:
                parts = entry.split(value)
                if entry.layout == "dense":
                    array = to_array(parts[0], entry.spec.dtype)[0]
                    if not shapes.compatible(array.shape, entry.spec.shape):
                        fits_as_batch = shapes.compatible((1, *array.shape), entry.spec.shape)
                        advice = ". To pass one example, wrap it in a list" * fits_as_batch
                        raise InvalidArgumentError(f"got shape {array.shape}{advice}")
            except InvalidArgumentError as error:
                expected = f"{self.key!r} takes {describe_specs([entry.spec])}"
                raise type(error)(f"{expected}: {error.message}") from None


def read_runners(meta_graph: Any, model_file: str) -> dict[str, SignatureRunner]:
    """Return a runner for each of a meta graph's signatures, by key."""
    self_filling = meta_graphs.self_filling_tensors(meta_graph)
    with error_context(f"Cannot read the signatures in {model_file}"):
        keys = meta_graphs.signature_defs(meta_graph)
        return {key: SignatureRunner(key, meta_graph, self_filling) for key in keys}


def _blank(feed: Output) -> Any:
    """Return the smallest value that fits a feed."""
    shape = [size or 0 for size in feed.shape or ()]
    if feed.dtype is dtypes.string:
        return np.full(shape, b"", object)
    return np.zeros(shape, feed.dtype.numpy)
