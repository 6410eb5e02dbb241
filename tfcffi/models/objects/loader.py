"""`load`: opens a saved model in the current context."""

from collections.abc import Iterable
from typing import Any

from tfcffi.eager.context import current_context
from tfcffi.files.uris import AnyPath
from tfcffi.models.objects.library import FunctionLibrary
from tfcffi.models.objects.object_graph import revive_objects
from tfcffi.models.objects.v1_graphs import revive_graph
from tfcffi.models.paths import reporting_malformed_graph
from tfcffi.models.reader import read_model
from tfcffi.models.state import require_eager


def load(path: AnyPath, *, tags: str | Iterable[str] | None = None) -> Any:
    """Open a saved model so that you can call its functions on tensors, and fine-tune it.

    This is the counterpart of `tf.saved_model.load`. The model's variables, tables and functions
    are created in the current context, and each load has its own. The functions work like any other
    op: under a `GradientTape`, inside `tfcffi.function`, in a dataset's `map` and in
    `SavedModel.export`. For inference on NumPy arrays, `SavedModel` is faster.

    Args:
        path: The model's folder, archive or file, in any form that `SavedModel` accepts.
        tags: The tags of the graph to load, if the model holds several.

    Returns:
        A `LoadedObject` with the attributes of the object that was saved, and with `signatures`,
        `variables` and `trainable_variables`. A TensorFlow 1 model gives a `LoadedGraph`, which has
        only those three, `assets` and the method `prune`.

    Raises:
        NotFoundError: There is no model at `path`, or it has no graph with these tags.
        DataLossError: The model is damaged.
        FailedPreconditionError: `load` was called inside a traced function or a `Graph`.

    Example:
        >>> w = tfc.Variable([1.0, 2.0])
        >>> score = tfc.function(lambda x: {"y": (x * w).sum()}, signature=[tfc.Spec((2,))])
        >>> net = tfc.load(tfc.SavedModel.export("model", score))
        >>> with tfc.GradientTape() as tape:
        ...     y = net.signatures["serving_default"](x=[3.0, 4.0])["y"]
        >>> y.item(), tape.gradient(y, net.trainable_variables)[0].tolist()
        (11.0, [3.0, 4.0])
    """
    require_eager("A model cannot be loaded")
    stored = read_model(path, tags)
    with reporting_malformed_graph(f"Cannot load {stored.files.file}"):
        library = FunctionLibrary(stored.meta_graph, current_context())
        if stored.meta_graph.object_graph_def.nodes:
            return revive_objects(stored, library)
        return revive_graph(stored, library)
