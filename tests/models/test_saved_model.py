import gc
import pickle
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, growth_mib, run_python

import tfcffi as tfc
from tfcffi import SavedModel, errors, protos

pytestmark = pytest.mark.slow

ROW = np.array([[1, 0, 0]], np.float32)
ROW_RESULT = np.array([[1.5, 3]], np.float32)


@pytest.fixture(scope="module")
def model(exported):
    with SavedModel(exported / "affine") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def odd(exported):
    with SavedModel(exported / "odd") as loaded:
        yield loaded.signatures


def edit(folder, change):
    saved = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(saved.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


@pytest.mark.parametrize(
    "name",
    [
        *("affine", "table", "control_flow", "defaults", "keras", "keras_text"),
        *("without_outputs", "anonymous", "saved_again"),
    ],
)
def test_gives_what_tensorflow_gave(exported, recorded_calls, name, optimize):
    loaded = SavedModel(exported / name, optimize=optimize)
    for key, inputs, expected in recorded_calls[name]:
        results = loaded.signatures[key](**inputs)
        assert results.keys() == expected.keys()
        for output, value in expected.items():
            assert_same(results[output], value, atol=1e-5 * (value.dtype.kind == "f"))


def test_without_an_init_op_what_the_signatures_use_is_filled(exported, optimize):
    results = SavedModel(exported / "no_init_op", optimize=optimize)(words=["a", "b"])
    assert results["y"].tolist() == [7, 3] and not results["fed"]


def test_a_model_without_signatures_says_how_to_add_them(exported):
    with pytest.raises(ValueError, match=r"saved without signatures.*signatures="):
        SavedModel(exported / "no_signatures")(x=ROW)


def test_loading_optimises_the_default_signature_and_runs_none_of_it(tmp_path):
    run_python(f"""
        count, seen = tfc.Variable(0.0), []
        def bump(x):
            count.assign_add(1.0)
            return count + x
        path = tfc.SavedModel.export("{tmp_path}/m", tfc.function(bump, signature=[tfc.Spec(())]))
        @tfc.graph_pass
        def note(graph_def):
            seen.append(graph_def)
            return graph_def
        model = tfc.SavedModel(path)
        during_load = len(seen)
        assert model(x=0)["output_0"] == 1
        assert len(seen) == during_load > 0
    """)


def test_signatures_describe_their_inputs_and_outputs(model):
    assert list(model.signatures) == ["serving_default"] and model.tags == ("serve",)
    signature = model.signatures["serving_default"]
    assert signature.inputs == {"x": tfc.Spec((None, 3), tfc.float32, "x")}
    assert signature.outputs == {"y": tfc.Spec((None, 2), tfc.float32, "y")}


@pytest.mark.parametrize(
    "make",
    [np.ndarray.tolist, tfc.tensor, tfc.Variable, np.float64, np.int8, np.asfortranarray],
)
def test_takes_any_value_by_key_position_or_dict(model, make):
    for results in (model(x=make(ROW)), model(make(ROW)), model({"x": make(ROW)})):
        assert_same(results["y"], ROW_RESULT)


def test_results_are_independent_and_writable(model):
    for _ in range(3):
        model(x=ROW)["y"][...] = 0
    first, _second = model(x=ROW)["y"], model(x=ROW * 2)["y"]
    assert_same(first, ROW_RESULT)
    assert model(x=np.zeros((0, 3), np.float32))["y"].shape == (0, 2)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"X": ROW}, r"no input 'X'. Did you mean x\? It takes 'x' \(float32 of shape \(None, 3\)"),
        ({}, r"needs 'x' \(float32 of shape \(None, 3\)\)"),
        ({"x": ROW[0]}, r"takes 'x' \(float32 of shape \(None, 3\)\): got shape \(3,\). To pass"),
        ({"x": [1, 2]}, r"got shape \(2,\)$"),
        ({"x": [["a"] * 3]}, r"takes 'x' \(float32.*Cannot convert string"),
        ({"x": ROW * 1j}, r"takes 'x' \(float32.*would change"),
        ({"x": None}, r"takes 'x' \(float32.*NoneType"),
    ],
)
def test_a_wrong_input_says_what_was_expected(model, inputs, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        model(**inputs)


def test_a_wrong_signature_lists_the_right_ones(exported):
    loaded = SavedModel(exported / "odd")
    with pytest.raises(KeyError, match="'echo', 'flow', 'optional', 'wait'"):
        loaded.signatures["predict"]
    with pytest.raises(ValueError, match=r"no 'serving_default'.*'echo', 'flow'"):
        loaded(x=[1])


def test_watched_and_symbolic_values_are_refused(model):
    x = tfc.tensor(ROW)
    with tfc.GradientTape() as tape:
        assert_same(model(x=x)["y"], ROW_RESULT)
        tape.watch(x)
        for value in (x, x * 2, [x[0]], tfc.Variable(ROW)):
            with pytest.raises(ValueError, match="'x' is watched"):
                model(x=value)
        assert_same(model(x=tfc.stop_gradient(x))["y"], ROW_RESULT)
    with pytest.raises(TypeError, match="'x' is symbolic"):
        tfc.function(lambda x: model(x=x))(x)


def test_loading_ignores_the_enclosing_blocks(exported, context):
    with tfc.device("CPU:1"), tfc.Graph().as_default() as graph:
        loaded = SavedModel(exported / "affine")
    assert len(graph) == 0 and not any("CPU:1" in each.device for each in loaded.session.graph)
    assert_same(loaded(x=ROW)["y"], ROW_RESULT)


def test_tags_choose_among_several_graphs(exported, optimize):
    path = exported / "tagged"
    for tags, y in ("serve", 102), (["gpu", "serve"], 202), ("serve, gpu", 202):
        assert SavedModel(path, tags=tags, optimize=optimize)(x=[1])["y"] == [y]
    for tags in (None, "train"):
        with pytest.raises(errors.Error, match=r"\['serve'\] or \['gpu', 'serve'\]"):
            SavedModel(path, tags=tags)


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_text_model_finds_its_assets_wherever_it_is(exported, tmp_path, start, optimize):
    path = shutil.copytree(exported / "text", tmp_path / "text") / "saved_model.pbtxt"
    path.write_text(start + path.read_text(), encoding="utf-8", newline="\r\n")
    results = SavedModel(path.parent, optimize=optimize)(words=["two", b"one", "é"])
    assert (results["ids"].tolist(), results["text"]) == ([2, 1, -1], b"zero\none\ntwo\n")


def test_inputs_with_defaults_may_be_left_out(exported, odd):
    for signature in (odd["optional"], SavedModel(exported / "defaults").default_signature):
        assert signature.optional == {"factor"}
        assert signature([1.0])["y"] == [2] and signature(factor=5, x=[1.0])["y"] == [5]


def test_any_key_works_and_an_input_can_be_an_output(odd):
    results = odd["echo"](**{"a/b:0": [7], "self": 1})
    assert results == {"same": [7], "again": [7]}


def test_tf1_loops_and_branches(exported, optimize):
    flow = SavedModel(exported / "odd", optimize=optimize).signatures["flow"]
    assert flow(x=[1]) == {"looped": [9], "branched": [4]}
    assert flow(x=[-1]) == {"looped": [-9], "branched": [-4]}


def test_sparse_values_go_in_and_come_out(exported, optimize, tf):
    sparse = pytest.importorskip("scipy.sparse")
    signature = SavedModel(exported / "composite", optimize=optimize).signatures["sparse"]
    assert (signature.inputs["x"].layout, signature.inputs["x"].shape) == ("sparse", (None, 3))
    parts = [[0, 2], [1, 0]], [1.0, 2.0], [2, 3]
    for value in (parts, sparse.csc_array([[0, 0, 1], [2, 0, 0]]), tf.SparseTensor(*parts)):
        results = signature(x=value)
        assert results["y"].tolist() == [[100], [2]]
        assert results["doubled"].values.tolist() == [2, 4]
    assert signature(x=results["doubled"])["y"].tolist() == [[200], [4]]
    assert signature(x=([], [], [1, 3]))["y"].tolist() == [[0]]
    for value, message in [
        (np.ones((2, 3)), "expected a tuple"),
        (([[0, 3]], [1], [2, 3]), "outside the dense shape"),
        (([[0, 1]], [1], [2, 4]), r"got the dense shape \[2, 4\]"),
        (([[0, 1]], [1, 2], [2, 3]), "do not place"),
    ]:
        with pytest.raises(ValueError, match=f"takes 'x' .sparse float32.*{message}"):
            signature(x=value)


def test_ragged_values_are_tuples_of_their_parts(exported, tf):
    signature = SavedModel(exported / "composite").signatures["ragged"]
    assert signature.inputs["x"].layout == "ragged"
    for value in (([1, 2, 3], [0, 2, 3]), tf.ragged.constant([[1, 2], [3]])):
        results = signature(x=value)
        assert results["sums"].tolist() == [3, 3]
        assert [each.tolist() for each in results["next"]] == [[2, 3, 4], [0, 2, 3]]


def test_the_newest_complete_version_is_loaded(exported, tmp_path):
    for name, source in ("9", "defaults"), ("010", "affine"), ("old", "defaults"):
        shutil.copytree(exported / source, tmp_path / name)
    (tmp_path / "11" / "variables").mkdir(parents=True)
    (tmp_path / "12").touch()
    loaded = SavedModel(tmp_path)
    assert loaded.path == f"{tmp_path}/010"
    assert_same(loaded(x=ROW)["y"], ROW_RESULT)


def test_paths_as_people_give_them(affine, monkeypatch):
    folder = affine.rename(affine.with_name("my model [é]"))
    monkeypatch.chdir(folder.parent)
    paths = folder.name, f"{folder}/", folder / "saved_model.pb", f"file://{folder}", bytes(folder)
    models = [SavedModel(each, lazy=True) for each in paths]
    monkeypatch.chdir("/")
    for each in models:
        assert_same(each(x=ROW)["y"], ROW_RESULT)


def test_devices_of_the_training_cluster_are_ignored(affine):
    def place(meta_graph):
        for node in meta_graph.graph_def.node:
            node.device = "/job:ps/task:3" if node.op == "VarHandleOp" else "/device:GPU:1"

    edit(affine, place)
    assert_same(SavedModel(affine)(x=ROW)["y"], ROW_RESULT)


def test_an_unknown_op_is_named_at_load(affine):
    def rename(meta_graph):
        for function in meta_graph.graph_def.library.function:
            for node in function.node_def:
                node.op = node.op.replace("MatMul", "Mystery")

    edit(affine, rename)
    with pytest.raises(errors.NotFoundError, match=r"lacks: 'Mystery'.*load_op_library"):
        SavedModel(affine)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("m.keras", r"is a Keras model.*\.export\("),
        ("m.H5", r"is a Keras model.*\.export\("),
        ("m.weights.h5", "Keras weights"),
        ("m.tflite", r"TensorFlow Lite.*export"),
    ],
)
def test_other_formats_are_named(tmp_path, name, message):
    (tmp_path / name).touch()
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(ValueError, match=f"{name} .*{message}".replace(" .*is", " is")):
            SavedModel(path)


@pytest.mark.parametrize("damage", ["missing", "empty", "halved", "garbage"])
@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data"]
)
def test_a_damaged_file_is_named(affine, name, damage, optimize):
    (path,) = affine.glob(f"{name}*")
    whole = path.read_bytes()
    path.unlink()
    if damage != "missing":
        sizes = {"empty": 0, "halved": min(len(whole) // 2, 10 if "data" in name else 10**6)}
        path.write_bytes(whole[: sizes[damage]] if damage in sizes else b"\xee" * len(whole))
    with pytest.raises(errors.Error, match=f"{affine}.*{name}"):
        SavedModel(affine, optimize=optimize)


def test_a_missing_asset_is_named(exported, tmp_path):
    folder = shutil.copytree(exported / "table", tmp_path / "table")
    (folder / "assets" / "vocabulary.txt").unlink()
    with pytest.raises(FileNotFoundError, match=f"{folder}/assets/vocabulary.txt"):
        SavedModel(folder)


def test_flipped_bytes_in_the_model_file_raise_or_load(affine):
    result = run_python(f"""
        import pathlib, random
        path = pathlib.Path("{affine}/saved_model.pb")
        whole, chance, refused = path.read_bytes(), random.Random(0), 0
        for trial in range(150):
            damaged = bytearray(whole)
            damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
            path.write_bytes(damaged)
            try:
                tfc.SavedModel(path, optimize=trial % 2)
            except tfc.errors.Error as error:
                assert "{affine}" in str(error), error
                refused += 1
        print(refused)
    """)
    assert int(result.stdout) > 10


def test_a_call_times_out_and_the_model_goes_on(exported):
    loaded = SavedModel(exported / "odd", timeout=0.5)
    with pytest.raises(TimeoutError):
        loaded.signatures["wait"]()
    assert loaded.signatures["optional"]([1.0])["y"] == [2]
    with pytest.raises(ValueError, match="positive"):
        SavedModel(exported / "odd", timeout=0)


def test_ctrl_c_ends_a_call_that_waits(exported):
    run_python(f"""
        import os, signal, threading, pytest
        model = tfc.SavedModel("{exported}/odd")
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            model.signatures["wait"]()
        assert model.signatures["optional"]([1.0])["y"] == [2]
    """)


def test_closing_cancels_calls_and_refuses_more(exported):
    loaded = SavedModel(exported / "odd")
    loaded.signatures["optional"]([1.0])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(loaded.signatures["wait"])
        time.sleep(0.3)
        loaded.close()
        assert isinstance(waiting.exception(30), errors.CancelledError | errors.ClosedError)
    loaded.close()
    for key in ("optional", "flow"):
        with pytest.raises(errors.ClosedError):
            loaded.signatures[key](x=[1.0])


def test_threads_share_one_lazy_load(exported):
    bump = SavedModel(exported / "control_flow", lazy=True).signatures["bump"]
    start = threading.Barrier(4)

    def work(_):
        start.wait()
        return [bump(x=[1]) for _ in range(25)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert bump(x=[-1])["count"] == 100


def test_a_lazy_model_loads_in_each_forked_child(exported):
    result = run_python(f"""
        import os, sys, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        model = tfc.SavedModel("{exported}/affine", lazy=True)
        assert model.default_signature.inputs["x"].shape == (None, 3)
        def in_child():
            if not os.fork():
                try:
                    print(model(x=np.ones((500, 3)))["y"][0].tolist(), flush=True)
                except tfc.errors.FailedPreconditionError as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            os.wait()
        in_child(), in_child()
        model(x=[[1, 1, 1]])
        in_child()
        assert not {{"tensorflow", "tfcffi.autodiff", "tfcffi.tracing"}} & sys.modules.keys()
    """)
    assert result.stdout.splitlines() == ["[9.5, 13.0]", "[9.5, 13.0]", "True"]
    assert result.stderr == ""


def test_a_lazy_model_checks_its_path_and_can_be_pickled(exported, model):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        SavedModel(exported / "nowhere", lazy=True)
    copy = pickle.loads(pickle.dumps(SavedModel(exported / "tagged", tags="serve", lazy=True)))
    assert copy(x=[1])["y"] == [102]
    with pytest.raises(TypeError, match="lazy=True"):
        pickle.dumps(model)


def test_a_dropped_model_is_freed_at_once(exported):
    gc.collect()
    gc.disable()
    try:
        loaded = SavedModel(exported / "affine")
        loaded(x=ROW)
        session = weakref.ref(loaded.session)
        del loaded
        assert session() is None
    finally:
        gc.enable()


def test_calls_do_not_leak(model):
    batch = np.ones((20_000, 3), np.float32)
    assert growth_mib(lambda: model(x=batch), 500) < 20


def test_its_own_save_op_can_be_run_in_its_session(affine, tmp_path):
    saver = protos.SavedModel.FromString((affine / "saved_model.pb").read_bytes())
    saver = saver.meta_graphs[0].saver_def
    with SavedModel(affine) as model:
        model(x=ROW)
        model.session.run(saver.save_tensor_name, {saver.filename_tensor_name: f"{tmp_path}/c"})
        assert_same(model(x=ROW)["y"], ROW_RESULT)
    again, first = tfc.Checkpoint(tmp_path / "c"), tfc.Checkpoint(affine)
    assert again.specs == first.specs
    assert_same(*(each["w/.ATTRIBUTES/VARIABLE_VALUE"] for each in (again, first)))


def test_a_function_with_no_kernel_spoils_no_other_signature(affine):
    def add_call(meta_graph):
        function = meta_graph.graph_def.library.function.add()
        function.signature.name = "unplaceable"
        function.signature.input_arg.add(name="x", type=tfc.float32.number)
        function.signature.output_arg.add(name="y", type=tfc.float32.number)
        node = function.node_def.add(name="lost", op="Identity", input=["x"])
        node.attr["T"].type, node.attr["_kernel"].s = tfc.float32.number, b"absent"
        function.ret["y"] = "lost:output:0"
        fed = meta_graph.signature_def["serving_default"].inputs["x"].name
        call = meta_graph.graph_def.node.add(name="lost", op="PartitionedCall", input=[fed])
        call.attr["f"].func.name = "unplaceable"
        for attr in "Tin", "Tout":
            call.attr[attr].list.type.append(tfc.float32.number)

    edit(affine, add_call)
    assert_same(SavedModel(affine)(x=ROW)["y"], ROW_RESULT)


def test_feeding_a_calls_result_reaches_the_nodes_that_use_it(affine):
    names = []

    def add_user(meta_graph):
        names.append(meta_graph.signature_def["serving_default"].outputs["y"].name)
        node = meta_graph.graph_def.node.add(name="negated", op="Neg", input=names)
        node.attr["T"].type = tfc.float32.number

    edit(affine, add_user)
    assert SavedModel(affine).session.run("negated", {names[0]: [[1, 2]]}).tolist() == [[-1, -2]]


def test_the_first_load_of_a_process_is_silent(affine):
    result = run_python(
        f"""
        import tfcffi
        model = tfcffi.SavedModel({str(affine)!r})
        print(model(x=[[1, 0, 0]])["y"].tolist())
        """,
        prelude="",
    )
    assert (result.stdout, result.stderr) == ("[[1.5, 3.0]]\n", "")


def test_a_folder_without_a_model_does_not_start_the_runtime(tmp_path):
    run_python(f"""
        import os, pytest
        with pytest.raises(FileNotFoundError):
            tfc.SavedModel("{tmp_path}")
        if not os.fork():
            try:
                os._exit((tfc.tensor(3) + 4).item())
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    """)
