"""SavedModel: an exported model, which is called by its signatures.

A model that starts from the cache does not load the runtime, so whatever would load it is imported
only where it is needed.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfcffi.errors import InvalidArgumentError
from tfcffi.models.load_options import LoadOptions, local_folder
from tfcffi.models.signature import NOTHING, Signature
from tfcffi.models.signature_keys import DEFAULT_SIGNATURE, DEFAULT_SIGNATURES
from tfcffi.models.signature_map import Signatures

if TYPE_CHECKING:
    from tfcffi.files.uris import AnyPath
    from tfcffi.models.engine.cached_source import CachedSource
    from tfcffi.models.source import ModelSource
    from tfcffi.session.session import Session


def _model_source(path: AnyPath, options: LoadOptions) -> ModelSource:
    from tfcffi.models.source import ModelSource

    return ModelSource(path, options)


def _open(path: AnyPath, options: LoadOptions) -> ModelSource | CachedSource:
    if options.cache is not None and not options.why_not_openvino:
        from tfcffi.models.engine.cached_source import open_cached

        if cached := open_cached(path, options, functools.partial(_model_source, options=options)):
            return cached
    return _model_source(path, options)


class SavedModel:
    """A model that is loaded for inference. It takes and returns NumPy arrays.

    It opens SavedModels from TensorFlow 1, TensorFlow 2 and Keras. Call it with its inputs by name,
    as in `model(x=batch)`, to get a dict of outputs. Several threads may call it at once. To
    differentiate or train a model, open it with `tfcffi.load` instead.

    A model is a program, so load only models that you trust.

    Args:
        path: The model's folder, a folder that contains it, or a `.zip` or `.tar.gz` archive of
            either. In a folder of numbered versions, the newest complete one is loaded. The path
            may also be a frozen graph, or a TensorFlow 1 `.meta` file beside its checkpoint.
        tags: The tags of the graph to load. They are needed only if the model has several graphs.
        optimize: Whether to optimise the model for speed. Variables that no signature writes become
            constants, which are then folded and fused into the ops that use them. With the `fast`
            extra, the dense float32 parts also run on OpenVINO. Loading takes longer, and so does
            the first call with each new shape.
        engine: The engine for `optimize`. "openvino" requires OpenVINO, and "tensorflow" never uses
            it. By default OpenVINO is used if it is installed.
        precision: "float32", or "bfloat16" to let OpenVINO trade accuracy for speed on a processor
            that has bfloat16 instructions.
        cache: A local folder in which to keep what OpenVINO compiles, so that later processes start
            sooner.
        lazy: Whether to put off loading until the first call in each process. Use this in a server
            that forks its workers.
        timeout: The longest that a call may take, in seconds, before it raises
            `DeadlineExceededError`. By default there is no limit.
        intra_op_threads: The number of threads that one kernel may use.
        config: A `ConfigProto` for the model's session.

    Raises:
        NotFoundError: There is no model at `path`, or an option needs OpenVINO and it is missing.
        InvalidArgumentError: The options conflict, or the model has several graphs and `tags` is
            not given.
        DataLossError: The model's files are damaged.

    Example:
        >>> double = tfc.function(lambda x: {"y": x * 2}, signature=[tfc.Spec((None,))])
        >>> with tfc.SavedModel(tfc.SavedModel.export("model", double)) as model:
        ...     model(x=[1.0, 2.0])
        {'y': array([2., 4.], dtype=float32)}
    """

    def __init__(
        self,
        path: AnyPath,
        *,
        tags: str | Iterable[str] | None = None,
        optimize: bool = False,
        engine: str | None = None,
        precision: str = "float32",
        cache: str | os.PathLike[str] | None = None,
        lazy: bool = False,
        timeout: float | None = None,
        intra_op_threads: int | None = None,
        config: Any = None,
    ) -> None:
        if tags is not None and not isinstance(tags, str):
            tags = tuple(tags)
        if config is not None:
            from tfcffi import protos

            config = protos.serialize(config, "ConfigProto")
        folder = None if cache is None else local_folder(cache)
        self._options = LoadOptions(
            tags, optimize, engine, precision, folder, timeout, intra_op_threads, config
        )
        self._source, self._lazy = _open(path, self._options), lazy
        self._signatures: Signatures[Signature] | None = None
        self._default: Signature | None = None
        # A remote store's connections would not survive a fork, so a lazy model waits.
        if not lazy or self._source.is_local:
            self._read_signatures()
        if not lazy:
            self._source.load()
            if default := self._find_default():
                default.warm_up()

    def _read_signatures(self) -> Signatures[Signature]:
        if self._signatures is None:
            self._signatures = Signatures(self._source.signatures())
        return self._signatures

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """The model's entry points, as a mapping from names to `Signature` objects."""
        return self._signatures or self._read_signatures()

    @property
    def default_signature(self) -> Signature:
        """The signature that runs when you call the model.

        It is the one named `serving_default`, `default` or `__call__`, or else the only one.
        """
        signatures = self.signatures
        if not signatures:
            raise InvalidArgumentError(
                f"{self.path} was saved without signatures, or functions to stand in for them. "
                "Load it in TensorFlow, and save it "
                "again with `tf.saved_model.save(model, folder, signatures=function)`"
            )
        self._default = self._find_default()
        if self._default is None:
            from tfcffi.models.paths import listing

            raise InvalidArgumentError(
                f"{self.path} has no {DEFAULT_SIGNATURE!r}. "
                f"Choose one of its signatures: {listing(signatures)}"
            )
        return self._default

    def _find_default(self) -> Signature | None:
        signatures = self.signatures
        keys = signatures if len(signatures) == 1 else DEFAULT_SIGNATURES
        return next((signatures[key] for key in keys if key in signatures), None)

    @property
    def path(self) -> str:
        """The folder that the model was loaded from, including any version number."""
        return self._source.model_path

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags of the graph that was loaded, sorted."""
        self._read_signatures()
        return self._source.tags or ()

    @property
    def session(self) -> Session:
        """The model's `Session`, through which you can fetch tensors that no signature returns.

        With `optimize=True`, most such tensors are removed from the graph.
        """
        self._read_signatures()
        return self._source.whole_session()

    def __call__(self, unnamed: Any = NOTHING, /, **inputs: Any) -> dict[str, Any]:
        """Run the model's default signature.

        Args:
            unnamed: A dict of inputs by name. If only one input is required, this may be its value.
            **inputs: The inputs by name, as arrays, lists, scalars or tensors.

        Returns:
            A dict with a NumPy array for each output.
        """
        signature = self._default or self.default_signature
        return signature.run(
            inputs if unnamed is NOTHING else signature.inputs_by_key(unnamed, inputs)
        )

    def explain(self) -> str:
        """Report which ops run on OpenVINO, and why the others stay on TensorFlow's runtime.

        Returns:
            Text to print. It has a section for each signature, and a line for each set of input
            shapes that has been compiled.

        Example:
            >>> double = tfc.function(lambda x: {"y": x * 2}, signature=[tfc.Spec((None,))])
            >>> print(tfc.SavedModel(tfc.SavedModel.export("model", double)).explain())
            Everything runs on TensorFlow's runtime, because optimize=True was not given.
        """
        return self._source.explain()

    def score(
        self,
        table: Any,
        *,
        batch_size: int | None = None,
        keep: str | Iterable[str] = (),
        columns: Mapping[str, str | Iterable[str]] | None = None,
        missing: float | None = None,
        pixel_range: tuple[float, float] = (0, 255),
        fetch: str | Iterable[str] = (),
        signature: str | None = None,
    ) -> Any:
        """Run the model on every row of a table. This needs the `tables` extra.

        Args:
            table: A pandas DataFrame or an Arrow table. Each column feeds the input of the same
                name.
            batch_size: The number of rows in each call. The default depends on the size of the
                inputs.
            keep: The columns to copy into the result, ahead of the outputs.
            columns: A dict from input names to column names, for inputs whose column has another
                name. A list of columns is gathered into one vector for each row.
            missing: The number to use for an empty numeric cell. By default such a cell is an
                error.
            pixel_range: The values that the model expects for black and white. It applies to a
                column that holds the bytes of image files.
            fetch: The names of the outputs to return. By default all are returned.
            signature: The name of the signature to call, if it is not the default one.

        Returns:
            A table of the same kind, with one row for each row and a column for each output.

        Raises:
            InvalidArgumentError: A column is missing, or a cell does not suit its input.

        Example:
            >>> import pyarrow
            >>> double = tfc.function(lambda x: {"y": x * 2}, signature=[tfc.Spec((None,))])
            >>> model = tfc.SavedModel(tfc.SavedModel.export("doubler", double))
            >>> model.score(pyarrow.table({"id": ["a", "b"], "x": [1, 2]}), keep="id").to_pydict()
            {'id': ['a', 'b'], 'y': [2.0, 4.0]}
        """
        # Scoring is in a layer above this one and needs pyarrow, so it is loaded by name.
        frames = importlib.import_module("tfcffi.data.scoring.frames")
        return frames.score(
            self,
            signature,
            table,
            batch_size=batch_size,
            keep=keep,
            columns=columns,
            missing=missing,
            pixel_range=pixel_range,
            fetch=fetch,
        )

    @staticmethod
    def export(path: AnyPath, signatures: Any) -> str:
        """Save traced functions as a SavedModel, with their variables, tables and assets.

        The write is atomic: a reader sees either the old model or the complete new one.

        Args:
            path: The folder to write. A model that is already there is replaced.
            signatures: A dict from signature names to functions, or one function, which is saved as
                `serving_default`. Each is a `tfcffi.function` with a `signature`, a concrete
                `Function`, or a signature of a model from `tfcffi.load`.

        Returns:
            The folder, as an absolute path if it is local.

        Raises:
            InvalidArgumentError: A function cannot be saved as a signature.

        Example:
            >>> double = tfc.function(lambda x: {"y": x * 2}, signature=[tfc.Spec((None,))])
            >>> list(tfc.SavedModel(tfc.SavedModel.export("model", double)).signatures)
            ['serving_default']
        """
        from tfcffi.models.export import export
        from tfcffi.models.paths import as_text

        named = signatures if isinstance(signatures, Mapping) else {DEFAULT_SIGNATURE: signatures}
        return export(as_text(path), named)

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._source.closed

    def close(self) -> None:
        """Cancel the calls in progress, refuse new ones, and free the variables."""
        self._source.close()

    def __enter__(self) -> SavedModel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._lazy:
            raise TypeError("Only a SavedModel made with lazy=True can be pickled or copied")
        again = functools.partial(SavedModel, lazy=True, **dataclasses.asdict(self._options))
        return again, (self.path,)

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}SavedModel {self._source.path!r}>"
