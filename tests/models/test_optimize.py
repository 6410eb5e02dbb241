import numpy as np
import pytest
from support import run_python

from tfcffi import SavedModel
from tfcffi.models import freezing, graph_defs, meta_graphs


def variables_used(model):
    """The shapes of the variables that the model's signatures still depend on."""
    (meta_graph, *_) = meta_graphs.read_meta_graphs(meta_graphs.find_model_file(model.path))
    graph_def = model.session.graph.to_graph_def()
    needed = graph_defs.ancestors(graph_def, meta_graphs.signature_tensors(meta_graph))
    return sorted(
        [dim.size for dim in node.attr["shape"].shape.dim]
        for node in graph_def.node
        if node.name in needed and node.op in freezing.VARIABLE_OPS
    )


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("affine", []),
        ("table", []),
        ("odd", []),
        ("tagged", []),
        ("keras", []),
        # The counter is written, and the grid is gathered from by batch.
        ("control_flow", [[], [2, 2]]),
    ],
)
def test_only_variables_that_need_to_be_stay_variables(exported, name, left):
    assert variables_used(SavedModel(exported / name, tags="serve")) != left
    assert variables_used(SavedModel(exported / name, tags="serve", optimize=True)) == left


def test_the_largest_variables_stay_when_not_all_fit(exported, monkeypatch):
    monkeypatch.setattr(freezing, "MOST_FROZEN_BYTES", 10)
    model = SavedModel(exported / "affine", optimize=True)
    assert variables_used(model) == [[3, 2]]
    assert model(x=np.ones((1, 3)))["y"].tolist() == [[9.5, 13]]


def test_a_model_over_two_gigabytes_loads(tmp_path):
    run_python(
        f"""
        import shutil
        table, scale = tfc.Variable(ops.Fill([2**29 + 1024], 3.0)), tfc.Variable(2.0)
        look_up = lambda at: ops.ResourceGather(table, at, dtype=tfc.float32) * scale
        serve = tfc.function(look_up, signature=[tfc.Spec([None], tfc.int64)])
        path = tfc.SavedModel.export("{tmp_path}/large", serve)
        try:
            (result,) = tfc.SavedModel(path, optimize=True)(at=[0, 2**29]).values()
        finally:
            shutil.rmtree(path)
        assert result.tolist() == [6, 6]
        """,
        timeout=500,
    )
