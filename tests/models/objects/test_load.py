"""`tfc.load`, against models that TensorFlow's Python wrote and the answers that it gave."""

import gc
import pickle
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, growth_mib

import tfcffi as tfc
from tfcffi import errors, ops
from tfcffi.models import export_origins

pytestmark = pytest.mark.slow
X = np.array([[1.0, 1.0]], "f4")
DIFFERENTIATED = [
    *(f"control_flow.{name}" for name in ("loop", "scan", "map", "case", "compiled")),
    *("control_flow.nested_loops", "control_flow.custom", "control_flow.nested_custom"),
    *("cnn.serve", "lstm.serve", "transformer.serve"),
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    script = Path(__file__).with_name("load_fixtures.py")
    done = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return folder


@pytest.fixture(scope="module")
def expected(models):
    return pickle.loads((models / "expected.pickle").read_bytes())


@pytest.fixture
def net(models):
    return tfc.load(models / "tree")


def test_the_tree_is_revived(net):
    assert net.dense.kernel is net.tied and net.dense.owner is net
    assert (net.tied.tolist(), net.tied.name) == ([[1, 2], [3, 4]], "kernel")
    assert (net.step.item(), net.step.dtype, net.step.trainable) == (7, tfc.int64, False)
    assert net.layers[1] is None and net.layers[2]["bias"].tolist() == [0.5, 1.5]
    assert [slot.shape for slot in net.optimizer.m_slots] == [(2, 2)]
    held = {id(variable) for variable in net.trainable_variables}
    assert held == {id(net.tied), id(net.layers[0]), id(net.layers[2]["bias"])}
    assert len(net.trainable_variables) == 3 < len(net.variables)
    with pytest.raises(AttributeError, match="Did you mean dense"):
        _ = net.dens
    with pytest.raises(TypeError, match="without `__call__`"):
        net.dense(X)


def test_arguments_choose_the_trace(net):
    assert net(X).tolist() == net(x=tfc.tensor(X), training=False, scale=1.0).tolist() == [[5, 8]]
    assert net([[1, 1]], True).tolist() == net(X, training=True).tolist() == [[105, 108]]
    assert net(X, scale=tfc.tensor(2.0)).tolist() == net(X, scale=2.0).tolist() == [[10, 16]]
    assert net(tfc.Variable(X)).tolist() == [[5, 8]]
    assert net.twice(np.float32(2)).dtype is tfc.float32
    assert net.twice(tfc.tensor([2])).dtype is tfc.int32
    assert (net.twice(1.5).item(), net.twice("ab").item()) == (3.0, b"abab")
    serve = net.signatures["serving_default"]
    assert serve(X)["y"].tolist() == serve(**{"my-x": X})["y"].tolist() == [[5, 8]]


def test_a_signature_keeps_its_defaults(net):
    scale = net.signatures["scale"]
    assert [scale(3.0)["y"].item(), scale(x=3.0, by=5.0)["y"].item()] == [6, 15]


def test_a_tf1_signature_with_an_optional_input_is_exported(models, tmp_path):
    serve = tfc.load(models / "version_1").signatures["serving_default"]
    model = tfc.SavedModel(tfc.SavedModel.export(tmp_path / "model", serve))
    assert model(x=X, scale=2.0)["y"].tolist() == [[7.0]]


def test_a_default_of_nan_matches_itself(net):
    assert np.isnan([net.fill(1.0).item(), net.fill(1.0, np.nan).item()]).all()


def test_a_function_describes_its_inputs_and_outputs(net):
    serve = net.signatures["serving_default"]
    assert {key: spec.shape for key, spec in serve.inputs.items()} == {"my-x": (None, 2)}
    assert serve.outputs.pop("y").shape == (None, 2) and list(serve(X)) == ["y"]
    with pytest.raises(errors.InvalidArgumentError, match="no trace"):
        _ = net.untraced.inputs


def test_mistakes_with_a_loaded_object_name_the_remedy(net, tmp_path):
    with pytest.raises(KeyError, match=r"The signatures: .*'serving_default'"):
        net.signatures["x"]
    with pytest.raises(AttributeError, match="'twice'"):
        _ = net.serve
    with pytest.raises(errors.DTypeError, match="pass its `signatures`"):
        tfc.SavedModel.export(tmp_path / "model", net)
    with pytest.raises(errors.DTypeError, match="Pass its `variables`"):
        tfc.Checkpoint.save(tmp_path / "state", {"net": net})
    tfc.SavedModel.export(tmp_path / "model", net.signatures)
    assert tfc.SavedModel(tmp_path / "model")(X)["y"].tolist() == [[5, 8]]


@pytest.mark.parametrize(
    "arguments, named",
    [
        ([np.ones((1, 3), "f4")], {}),
        ([X], {"training": "yes"}),
        ([X], {"x": X}),
        ([X], {"other": 1}),
        ([X, False, 1.0], {}),
        ([], {}),
        ([None], {}),
        (["text"], {}),
    ],
)
def test_a_call_that_fits_no_trace_lists_them(net, arguments, named):
    listed = r"(?s)No saved trace of '__call__'.*x=<float32 of shape \(None, 2\)>, training=True"
    with pytest.raises(errors.InvalidArgumentError, match=listed):
        net(*arguments, **named)


def test_nested_and_composite_values(net):
    result = net.nested((1.0, 4.0), 2, k={"v": "text"})
    assert result["z"][0].item() == 3.0 and result["z"][1] is None
    assert (result["a"].low.item(), result["a"].high.item()) == (2, b"text")
    values, splits = net.words(["a b", "c"])
    assert (values.tolist(), splits.tolist()) == ([b"a", b"b", b"c"], [0, 2, 3])
    assert net.row_sums(([1.0, 2.0, 4.0], [0, 2, 3])).tolist() == [3, 4]
    assert net.densify(([[0, 1]], [3.0], [1, 2])).tolist() == [[0, 3]]
    counter = tfc.Variable(1.0)
    assert net.bump(counter).item() == counter.item() == 2.0
    with pytest.raises(errors.InvalidArgumentError, match="no trace"):
        net.untraced(X)


def test_a_variable_may_change_shape(net):
    size = tfc.function(lambda: ops.Size(net.growing))
    assert size().item() == 1
    net.grow()
    assert (net.growing.shape, size().item()) == ((2,), 2)


def test_traces_check_shapes_that_they_cannot_know(net):
    call = tfc.function(lambda x: net(x), signature=[tfc.Spec(None)])
    assert call(X).tolist() == [[5, 8]] and call.concrete().outputs[0].shape == (None, 2)
    with pytest.raises(errors.InvalidArgumentError):
        call(np.ones((1, 1, 2), "f4"))
    assert net.__call__.concrete(tfc.Spec((None, 2)), True)(X).tolist() == [[105, 108]]
    with pytest.raises(errors.InvalidArgumentError, match="choose a trace"):
        net.twice.concrete()
    with pytest.raises(errors.FailedPreconditionError):
        tfc.function(lambda: tfc.load("anything"))()


@pytest.mark.parametrize("name", ["tables", "tables_again"])
def test_tables_and_assets_belong_to_their_load(models, name):
    first, second = tfc.load(models / name), tfc.load(models / name)
    first.count(["red", "pink"])
    result = first.encode(["red", "blue", "pink"])
    assert result["ids"].tolist() == [0, 2, -1] and result["weights"].tolist() == [0, 0.5, 0]
    assert result["counts"].tolist() == [6, 0, 1]
    assert result["file"].item() == Path(first.file).read_bytes() == b"red\ngreen\nblue\n"
    assert first.vocabulary.lookup(["green", "pink"], -7).tolist() == [1, -7]
    assert first.dense.lookup([2], 0).tolist() == [0.5]
    assert (first.counts.size().item(), second.counts.size().item()) == (2, 1)
    del first
    gc.collect()
    assert second.encode(["red"])["counts"].tolist() == [5]


def test_tables_are_restored_from_the_layouts_of_older_releases(models, tmp_path):
    file = shutil.copytree(models / "tables", tmp_path / "tables") / "saved_model.pb"
    saved = tfc.protos.SavedModel.FromString(file.read_bytes())
    nodes = saved.meta_graphs[0].object_graph_def.nodes
    for node in nodes:
        node.ClearField("saveable_objects")
    ids = {child.local_name: child.node_id for child in nodes[0].children}
    functions = nodes[ids["counts"]].saveable_objects["table"]
    functions.save_function, functions.restore_function = ids["old_save"], ids["old_restore"]
    file.write_bytes(saved.SerializeToString())
    result = tfc.load(file.parent).encode(["red", "blue"])
    assert (result["counts"].tolist(), result["weights"].tolist()) == ([105, 0], [0, 0.5])


def test_alternatives_and_cpu_pins_are_kept(net):
    assert net.alternatives(1.0).item() == 2.0
    functions = net.alternatives.concrete().reachable_functions()
    assert {each.attrs.get("api_preferred_device") for each in functions} == {None, b"CPU", b"GPU"}
    assert "/device:CPU:0" in {device for each in functions for device in each.uses.devices}


def test_two_loads_share_no_variables(models, net):
    other = tfc.load(models / "tree")
    other.tied.assign(np.zeros((2, 2), "f4"))
    assert tfc.function(lambda x: net(x) - other(x))(X).tolist() == [[4, 6]]


def test_dropping_a_model_frees_it_without_the_collector(models):
    gc.disable()
    try:
        net = tfc.load(models / "cnn")
        net.serve(np.zeros((1, 8, 8, 3), "f4"))
        handle = weakref.ref(net.variables[0].handle)
        del net
        assert handle() is None
    finally:
        gc.enable()


def test_dropping_a_model_frees_a_resource_that_the_runtime_keeps_by_name(tmp_path):
    create = tfc.function(lambda: ops.FIFOQueueV2([tfc.float32], shared_name="held")).concrete()
    queue = create()
    export_origins.mark_resource(queue, create, None)

    @tfc.function(signature=[tfc.Spec(None)])
    def hold(x):
        ops.QueueEnqueueV2(queue, [x + 1])
        return {"size": ops.QueueSizeV2(queue)}

    path, four_mib = tfc.SavedModel.export(tmp_path / "model", hold), tfc.ones(2**20)

    def load_and_fill():
        signature = tfc.load(path).signatures["serving_default"]
        assert [signature(four_mib)["size"].item() for _ in range(2)] == [1, 2]

    assert growth_mib(load_and_fill, 20) < 60


def test_it_loads_into_the_current_context(models):
    with tfc.Context() as context:
        net = tfc.load(models / "tree")
        assert net.tied.context is context and net(X).tolist() == [[5, 8]]


def differentiate(function, variables, x):
    sources = [x] * x.dtype.is_floating + list(variables)
    with tfc.GradientTape() as tape:
        tape.watch(sources)
        y = function(x)
        loss = (y * ops.Cos(y)).sum()
    return y, tape.gradient(loss, sources, unconnected_gradients="zero")


@pytest.mark.parametrize("mode", ["eager", "traced", "tape outside"])
@pytest.mark.parametrize("case", DIFFERENTIATED)
def test_values_and_gradients_match_tensorflow(models, expected, case, mode):
    name, attribute = case.split(".")
    net = tfc.load(models / name)
    function, (x, y, gradients) = getattr(net, attribute), expected[case]
    if mode == "tape outside":
        function = tfc.function(function)

    def run(x):
        return differentiate(function, net.trainable_variables, x)

    got, got_gradients = (tfc.function(run) if mode == "traced" else run)(tfc.tensor(x))
    for actual, wanted in zip([got, *got_gradients], [y, *gradients], strict=True):
        assert_same(actual, wanted, rtol=1e-3, atol=2e-5)


def test_an_overridden_gradient_is_refused_rather_than_ignored(models):
    net = tfc.load(models / "control_flow")
    x = tfc.tensor([[-1.0, 0.0, 1.0]])
    assert net.overridden(x).tolist() == [[0, 0, 1]]
    with pytest.raises(errors.InvalidArgumentError, match="overr"):
        differentiate(net.overridden, [], x)


def test_keras_saved_as_a_module(models, expected):
    x, y = expected["keras_saved"]
    [got] = tfc.load(models / "keras_saved").signatures["serving_default"](x).values()
    assert_same(got, y, rtol=1e-5)


def test_it_runs_in_a_dataset(models):
    net = tfc.load(models / "tables")
    data = tfc.Dataset.from_slices(np.array([["blue"], ["red"]])).map(
        lambda x: net.encode(x)["ids"]
    )
    assert [row.tolist() for row in data] == [[2], [0]]


def test_it_is_exported_with_its_tables_and_assets(models, tmp_path):
    net = tfc.load(shutil.copytree(models / "tables", tmp_path / "source"))
    net.count(["blue"])
    tfc.SavedModel.export(tmp_path / "copy", net.signatures["serving_default"])
    shutil.rmtree(tmp_path / "source")
    served = tfc.SavedModel(tmp_path / "copy")(text=["blue"])
    loaded = tfc.load(tmp_path / "copy").signatures["serving_default"](text=["blue"])
    for result in served, loaded:
        assert (result["ids"].tolist(), result["counts"].tolist()) == ([2], [1])
        assert result["file"].item() == b"red\ngreen\nblue\n"


def test_a_tf1_model_has_signatures_and_variables(models):
    net, other = tfc.load(models / "version_1"), tfc.load(models / "version_1")
    serve = net.signatures["serving_default"]
    assert [variable.name for variable in net.trainable_variables] == ["w", "b"]
    assert serve(X)["y"].tolist() == [[3.5]] and serve(x=X, scale=2.0)["y"].tolist() == [[7.0]]
    with tfc.GradientTape() as tape:
        y = serve(x=X * 3)["y"]
    assert [g.tolist() for g in tape.gradient(y, net.trainable_variables)] == [[[3], [3]], [1]]
    net.trainable_variables[0].assign([[0.0], [0.0]])
    assert serve(X)["y"].tolist() == [[0.5]]
    assert net.signatures["ids"](["green", "pink"])["ids"].tolist() == [1, -1]
    assert [net.signatures["count"](2.0)["calls"].item() for _ in range(2)] == [2, 4]
    assert [net.signatures["scatter"](2.0)["rows"].tolist()[1] for _ in range(2)] == [2, 4]
    assert other.signatures["count"]()["calls"].item() == 1
    assert other.signatures["scatter"]()["rows"].tolist() == [0, 1]


def test_any_part_of_a_tf1_graph_becomes_a_function(models):
    net = tfc.load(models / "version_1")
    product = net.prune("Placeholder:0", {"product": "matmul:0", "weights": ["w:0"]})
    with tfc.GradientTape() as tape:
        result = product(X)
    assert (result["product"].tolist(), result["weights"][0].tolist()) == ([[3]], [[1], [2]])
    assert tape.gradient(result["product"], net.variables[0]).tolist() == [[1], [1]]
    assert net.prune(["matmul"], "add")([[2.0]]).tolist() == [[2.5]]
    for name in "matmull:0", "matmul:1":
        with pytest.raises(errors.NotFoundError, match="matmul"):
            net.prune([], name)


def test_gradients_reach_what_follows_tf1_control_flow(models):
    net = tfc.load(models / "version_1")
    looped, w = net.signatures["looped"], net.trainable_variables[0]
    assert tfc.function(lambda x: looped(x))(X)["y"].tolist() == [[6]]
    x = tfc.tensor(X)
    with tfc.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = looped(x)["y"]
    assert tape.gradient(y, w).tolist() == [[2], [2]]
    with pytest.raises(errors.InvalidArgumentError, match="TF1 control flow"):
        tape.gradient(y, x)


@pytest.mark.parametrize("name", ["tree", "version_1"])
def test_missing_variables_are_named(models, tmp_path, name):
    folder = shutil.copytree(models / name, tmp_path / name)
    (folder / "variables/variables.index").unlink()
    with pytest.raises(errors.NotFoundError, match=r"variables\.index"):
        tfc.load(folder)


def test_a_loop_whose_body_is_missing_is_damage(tmp_path):
    def loop(x):
        return tfc.while_loop(lambda y: y < 9, lambda y: (y * 2,), (x,))

    tfc.SavedModel.export(tmp_path, tfc.function(loop, signature=[tfc.Spec(())]))
    file = tmp_path / "saved_model.pb"
    saved = tfc.protos.SavedModel.FromString(file.read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if "body" in node.attr:
                node.attr["body"].func.name = "absent"
    file.write_bytes(saved.SerializeToString())
    with pytest.raises(tfc.errors.DataLossError, match="'absent', which it lacks"):
        tfc.load(tmp_path).signatures["serving_default"](x=1.0)


def test_an_id_that_refers_to_nothing_is_damage(models, tmp_path):
    file = shutil.copytree(models / "tree", tmp_path / "tree") / "saved_model.pb"
    saved = tfc.protos.SavedModel.FromString(file.read_bytes())
    saved.meta_graphs[0].object_graph_def.nodes[0].children[0].node_id = 10**6
    file.write_bytes(saved.SerializeToString())
    with pytest.raises(errors.DataLossError, match="malformed"):
        tfc.load(file.parent)


def test_a_saved_model_points_to_load(models):
    model, x = tfc.SavedModel(models / "tree"), tfc.Variable(X)
    with tfc.GradientTape(), pytest.raises(ValueError, match=r"tfcffi\.load"):
        model(x)
