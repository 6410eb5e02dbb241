"""Options, threads, timeouts, closing, forking, the cache and privacy, with OpenVINO in use."""

import concurrent.futures
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from support import run_python

import tfcffi as tfc
from tfcffi import SavedModel, errors, ops, protos
from tfcffi.session.call import Call

pytestmark = pytest.mark.slow

X = np.random.default_rng(1).normal(size=(2, 8)).astype("f4")


@pytest.fixture
def heavy(export):
    """A model whose call is many nodes and over ten billion operations."""
    weights = np.eye(512, dtype="f4")

    def network(x):
        for _ in range(40):
            x = ops.Sigmoid(x @ weights)
        return {"y": x}

    return export(network, tfc.Spec((None, 512))), np.ones((1024, 512), "f4")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimize": True, "engine": "onnx"}, "`engine` is one of"),
        ({"optimize": True, "precision": "float16"}, "`precision` is one of"),
        ({"optimize": True, "precision": tfc.bfloat16}, "one of the strings"),
        ({"optimize": True, "cache": __file__}, "is a file"),
        ({"engine": "openvino"}, "need `optimize=True`"),
        ({"cache": "folder"}, "need `optimize=True`"),
        ({"optimize": True, "cache": "memory://folder"}, "local folder"),
        ({"optimize": True, "engine": "tensorflow", "precision": "bfloat16"}, "Only OpenVINO"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        SavedModel("unread", **options)


def test_without_openvino_the_runtime_is_used_unless_it_is_demanded(dense):
    code = f"""
        import sys
        sys.modules["openvino"] = None
        print(tfc.SavedModel({dense!r}, optimize=True).explain())
        try:
            tfc.SavedModel({dense!r}, optimize=True, engine="openvino")
        except tfc.errors.NotFoundError as error:
            print(error)
    """
    output = run_python(code).stdout
    assert "the extra `fast` is not installed" in output and "tfcffi[fast]" in output


def test_inputs_are_converted_and_checked_as_without_it(dense):
    model, expected = SavedModel(dense, optimize=True, intra_op_threads=1), SavedModel(dense)(X)
    for x in X.tolist(), X.astype(">f8"), np.asfortranarray(X), tfc.tensor(X):
        np.testing.assert_allclose(model(x)["y"], expected["y"], atol=1e-5)
    with pytest.raises(errors.InvalidArgumentError, match=r"'x'.*got shape \(2, 7\)"):
        model(X[:, :7])
    with pytest.raises(errors.DTypeError, match="'x'"):
        model([["a"] * 8])
    with pytest.raises(errors.DTypeError, match="no input 'z'"):
        model(z=X)


def test_threads_get_their_own_results(dense):
    model, plain = SavedModel(dense, optimize=True), SavedModel(dense)
    batches = [np.full((1 + number % 7, 8), number / 100, "f4") for number in range(400)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for x, result in zip(batches, pool.map(model, batches), strict=True):
            np.testing.assert_allclose(result["y"], plain(x)["y"], atol=1e-4)


def test_a_timeout_ends_a_call_and_names_its_limit(heavy):
    path, x = heavy
    model = SavedModel(path, optimize=True, timeout=0.001)
    for _ in range(2):
        with pytest.raises(errors.DeadlineExceededError, match=r"timeout of 0\.001 seconds"):
            model(x)
    assert "compiled and checked" in model.explain()


def test_a_call_within_its_timeout_returns(dense):
    result = SavedModel(dense, optimize=True, timeout=60)(X)
    np.testing.assert_allclose(result["y"], SavedModel(dense)(X)["y"], atol=1e-5)


def test_closing_ends_the_calls_in_progress_and_refuses_new_ones(heavy):
    path, x = heavy
    model, started = SavedModel(path, optimize=True), threading.Event()

    def keep_calling():
        while True:
            model(x)
            started.set()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        calls = pool.submit(keep_calling)
        assert started.wait(120)
        model.close()
        assert isinstance(calls.exception(), errors.CancelledError | errors.ClosedError)
    with pytest.raises(errors.ClosedError, match="SavedModel is closed"):
        model(x)


def test_ctrl_c_takes_effect_and_the_model_still_works(heavy):
    code = f"""
        import os, signal, threading
        model, x = tfc.SavedModel({heavy[0]!r}, optimize=True), np.ones((256, 512), "f4")
        expected = model(x)["y"]
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                model(x)
        except KeyboardInterrupt:
            assert (model(x)["y"] == expected).all()
    """
    run_python(code)


def test_exit_does_not_wait_for_or_crash_in_daemon_threads(dense):
    code = f"""
        import threading, time
        model, x = tfc.SavedModel({dense!r}, optimize=True), np.ones((64, 8), "f4")
        model(x)
        def keep_calling():
            while True:
                model(x)
        for _ in range(4):
            threading.Thread(target=keep_calling, daemon=True).start()
        time.sleep(0.1)
    """
    assert run_python(code).stderr == ""


def test_dropping_a_model_frees_its_regions_at_once(dense):
    model = SavedModel(dense, optimize=True)
    model(X)
    region = weakref.ref(model._source.load().plan.regions["region_0"])
    gc.disable()
    try:
        del model
        assert region() is None
    finally:
        gc.enable()


def test_the_session_of_a_dropped_model_still_runs_its_regions(dense):
    model = SavedModel(dense, optimize=True)
    signature, session, expected = model.default_signature, model.session, model(X)["y"]
    (feed,), (fetch,) = signature.input_tensors["x"].tensors, signature.output_tensors["y"].tensors
    del model, signature
    assert (session.run(fetch, {feed: X}) == expected).all()


def test_a_pickled_model_keeps_its_options(dense, tmp_path):
    model = SavedModel(dense, optimize=True, lazy=True, precision="bfloat16", cache=tmp_path / "c")
    copy = pickle.loads(pickle.dumps(model))
    assert copy(X)["y"].shape == (2, 3)
    assert "bfloat16" in copy.explain() and any((tmp_path / "c").iterdir())


def test_a_lazy_model_works_in_a_fork_and_a_started_one_says_why_not(dense, tmp_path):
    code = f"""
        import os
        model = tfc.SavedModel({dense!r}, optimize=True, lazy=True, cache={str(tmp_path / "c")!r})
        def in_child():
            if not os.fork():
                try:
                    print(model(np.ones((1, 8), "f4"))["y"].shape, flush=True)
                except tfc.errors.FailedPreconditionError as error:
                    print("fork" in str(error), flush=True)
                raise SystemExit
            assert os.wait()[1] == 0
        in_child()
        model(np.ones((1, 8), "f4"))
        in_child()
    """
    for _ in "empty cache", "full cache":
        assert run_python(code).stdout == "(1, 3)\nTrue\n"


def test_a_cached_model_starts_without_the_runtime_and_loads_it_when_needed(dense, tmp_path):
    cache = str(tmp_path / "cache")
    expected = SavedModel(dense, optimize=True, cache=cache)(np.ones((1, 8), "f4"))["y"].tolist()
    code = f"""
        def has_runtime():
            return "libtensorflow" in open("/proc/self/maps").read()
        model = tfc.SavedModel({dense!r}, optimize=True, cache={cache!r})
        import pickle
        unpickled = pickle.loads(pickle.dumps(np.ones((1, 8), "f4")))  # Its dtype is a new object.
        assert model(unpickled)["y"].tolist() == {expected}
        assert model.default_signature.inputs["x"].shape == (None, 8) and model.tags == ("serve",)
        assert "read from the cache" in model.explain() and not has_runtime()
        assert np.isnan(model(np.full((1, 8), np.nan, "f4"))["y"]).all() and has_runtime()
        assert model(np.ones((5, 8)))["y"].shape == (5, 3)
        model.close()
    """
    run_python(code)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:9] + b"?" + data[10:]])
def test_a_damaged_entry_is_rebuilt(dense, tmp_path, damage):
    cache = tmp_path / "cache"
    expected = SavedModel(dense, optimize=True, cache=cache)(X)["y"]
    for entry in cache.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    for status in "compiled and checked", "read from the cache":
        model = SavedModel(dense, optimize=True, cache=cache)
        assert (model(X)["y"] == expected).all() and status in model.explain()


def test_new_weights_or_options_do_not_use_old_entries(export, tmp_path):
    weights, options = tfc.Variable(np.eye(8, dtype="f4")), {"optimize": True, "cache": tmp_path}
    for scale in 1, 2:
        weights.assign(scale * np.eye(8, dtype="f4"))
        path = export(lambda x: {"y": x @ weights}, tfc.Spec((None, 8)))
        assert (SavedModel(path, **options)(X)["y"] == scale * X).all()
    other = SavedModel(path, precision="bfloat16", **options)
    other(X)
    assert "read from the cache" not in other.explain()


def test_weights_that_an_init_op_sets_are_part_of_the_key(tmp_path):
    graph, source = tfc.Graph(), tmp_path / "scale.txt"
    with graph.as_default():
        x = ops.Placeholder(tfc.float32, shape=[None, 8], name="x")
        handle = ops.VarHandleOp(tfc.float32, [8, 8], shared_name="weights")
        value = ops.StringToNumber(ops.ReadFile(str(source))) * np.eye(8, dtype="f4")
        ops.AssignVariableOp(handle, value, name="init")
        ops.MatMul(x, ops.ReadVariableOp(handle, tfc.float32), name="y")
    saved = protos.SavedModel()
    meta_graph = saved.meta_graphs.add(graph_def=graph.to_graph_def())
    meta_graph.meta_info_def.tags.append("serve")
    meta_graph.collection_def["saved_model_main_op"].node_list.value.append("init")
    signature = meta_graph.signature_def["serving_default"]
    for info, name in (signature.inputs["x"], "x:0"), (signature.outputs["y"], "y:0"):
        info.name, info.dtype, info.tensor_shape.unknown_rank = name, tfc.float32.number, True
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    for scale, status in (1, "compiled"), (2, "compiled"), (2, "read from the cache"):
        source.write_text(str(scale))
        model = SavedModel(tmp_path, optimize=True, cache=tmp_path / "cache")
        assert (model(X)["y"] == scale * X).all() and status in model.explain()


def test_a_closed_model_refuses_shapes_whose_variant_was_replaced(export):
    path = export(lambda x: x @ np.eye(8, dtype="f4"), tfc.Spec((None, None, 8)))
    model = SavedModel(path, optimize=True)
    for shape in [*((1, steps) for steps in range(1, 6)), (2, 5)]:
        model(np.ones((*shape, 8), "f4"))
    model.close()
    with pytest.raises(errors.ClosedError):
        model(np.ones((1, 5, 8), "f4"))


def test_a_model_that_is_replaced_after_a_cached_start_is_not_mixed_with_it(export, tmp_path):
    def scaling(scale):
        return export(lambda x: x @ (scale * np.eye(8, dtype="f4")), tfc.Spec((None, 8)))

    SavedModel(scaling(1), optimize=True, cache=tmp_path / "cache")(X)
    model = SavedModel(tmp_path / "model", optimize=True, cache=tmp_path / "cache")
    scaling(2)
    assert (model(X)["output_0"] == X).all()
    with pytest.raises(errors.FailedPreconditionError, match="replaced"):
        model(X[:1])


def test_a_cache_may_be_in_the_home_folder(dense, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    SavedModel(dense, optimize=True, cache="~/cache")(X)
    assert any((tmp_path / "cache").iterdir())


def test_a_cache_that_cannot_be_written_is_reported_and_not_fatal(dense, tmp_path):
    (tmp_path / "file").touch()
    model = SavedModel(dense, optimize=True, cache=tmp_path / "file" / "cache")
    assert model(X)["y"].shape == (2, 3)
    assert "not cached" in model.explain()


# Any socket that the process or its threads make then kills it.
FORBID_SOCKETS = """
        import ctypes, platform, struct
        number = {"x86_64": 41, "aarch64": 198}[platform.machine()]
        load_number, jump_if_equal, give, kill, allow = 0x20, 0x15, 0x06, 0x80000000, 0x7FFF0000
        steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, number), (give, 0, 0, kill)]
        steps += [(give, 0, 0, allow)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
        prctl, no_new_privileges, set_seccomp, by_filter = ctypes.CDLL(None).prctl, 38, 22, 2
        assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
        header = struct.pack("HP", len(steps), ctypes.addressof(program))
        assert prctl(set_seccomp, by_filter, header, 0, 0) == 0
"""


def test_nothing_is_sent_printed_or_written_and_openvinos_python_is_not_imported(dense, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    code = f"""{FORBID_SOCKETS}
        import os, socket, sys
        os.environ["HOME"] = os.environ["TMPDIR"] = os.getcwd()
        model = tfc.SavedModel({dense!r}, optimize=True, engine="openvino")
        model(np.ones((1, 8), "f4"))
        assert "compiled and checked" in model.explain()
        assert not [name for name in sys.modules if name.startswith("openvino")]
        print("survived", flush=True)
        socket.socket()  # This shows that the filter works.
    """
    result = run_python(code, cwd=home, returncode=-31)
    assert (result.stdout, result.stderr) == ("survived\n", "")
    assert not any(home.iterdir())


def test_closing_cancels_a_call_that_fell_back_to_the_runtime(heavy, monkeypatch):
    path, x = heavy
    model, started, run = SavedModel(path, optimize=True), threading.Event(), Call.__call__
    model(x)

    def announced(*arguments):
        started.set()
        return run(*arguments)

    monkeypatch.setattr(Call, "__call__", announced)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        call = pool.submit(model, x * np.nan)
        assert started.wait(120)
        model.close()
        assert isinstance(call.exception(), errors.CancelledError | errors.ClosedError)
