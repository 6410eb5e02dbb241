"""Nothing is lost: storage that fails, Ctrl-C, fork and exit."""

import errno
import os

import pytest
from fs_support import call, code, delete_recursively, raising, reading, writing
from support import ROOT, run_python

import tfcffi as tfc
from tfcffi import Code, errors, fs, ops


class HttpError(Exception):
    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (FileNotFoundError("f"), Code.NOT_FOUND),
        (FileExistsError("f"), Code.ALREADY_EXISTS),
        (IsADirectoryError("f"), Code.FAILED_PRECONDITION),
        (PermissionError("f"), Code.PERMISSION_DENIED),
        (OSError("Forbidden: f"), Code.PERMISSION_DENIED),
        (OSError(errno.ENOSPC, "full"), Code.RESOURCE_EXHAUSTED),
        (OSError(errno.ENOTEMPTY, "not empty"), Code.FAILED_PRECONDITION),
        (TimeoutError(), Code.DEADLINE_EXCEEDED),
        (ConnectionResetError(), Code.UNAVAILABLE),
        (HttpError(401), Code.UNAUTHENTICATED),
        (HttpError(503), Code.UNAVAILABLE),
        (NotImplementedError(), Code.UNIMPLEMENTED),
        (ValueError(), Code.INVALID_ARGUMENT),
        (KeyboardInterrupt(), Code.CANCELLED),
        (errors.DataLossError("f"), Code.DATA_LOSS),
        # None of these may pass for the end of the file.
        (EOFError(), Code.DATA_LOSS),
        (IndexError(), Code.UNKNOWN),
        (OSError(errno.EFBIG, "too large"), Code.RESOURCE_EXHAUSTED),
        (errors.OutOfRangeError("f"), Code.INTERNAL),
    ],
)
def test_exceptions_become_codes(faulty, error, expected):
    filesystem, scheme = faulty
    fs.write(f"{scheme}f", "x")
    filesystem.faults["cat_file"] = raising(error)
    with reading(f"{scheme}f") as read:
        assert read(0, 1) == (None, expected)


@pytest.mark.parametrize("read", [fs.read, ops.ReadFile])
def test_a_failure_in_mid_read_raises_the_original(faulty, monkeypatch, read):
    (filesystem, scheme), error = faulty, LookupError("lost")
    monkeypatch.setattr("tfcffi.fs.readers.CHUNK_BYTES", 300_000)
    fs.write(f"{scheme}f", bytes(900_000))
    filesystem.faults["cat_file"] = lambda real, name, start, end: (
        raising(error)() if start else real(name, start, end)
    )
    with pytest.raises(LookupError) as caught:
        read(f"{scheme}f")
    assert caught.value is error


def test_a_file_that_grows_after_its_size_was_asked_is_not_cut_short(root):
    fs.write(f"{root}/f", "old")
    assert call("get_file_size", f"{root}/f") == 3
    fs.write(f"{root}/f", "newer")
    with reading(f"{root}/f") as read:
        assert read(0, 3) == (None, Code.ABORTED)


@pytest.mark.parametrize("write", [fs.write, ops.WriteFile])
@pytest.mark.parametrize("error", [OSError("lost"), KeyboardInterrupt()])
def test_a_failure_in_mid_upload_leaves_the_old_file(faulty, write, error):
    filesystem, scheme = faulty
    write(f"{scheme}f", "old")
    filesystem.faults["put_file"] = lambda real, local, name: (
        filesystem.pipe_file(name, b"ne") or raising(error)()
    )
    with pytest.raises(type(error)):
        write(f"{scheme}f", "new")
    assert (fs.read(f"{scheme}f"), list(filesystem.store)) == (b"old", ["/f"])


def test_a_writer_that_has_failed_stores_nothing_more(faulty):
    filesystem, scheme = faulty
    with writing(f"{scheme}f") as do:
        do(b"part")
        filesystem.faults["put_file"] = raising(PermissionError("no"))
        assert code(do, "flush") == Code.PERMISSION_DENIED
        filesystem.faults.clear()
        assert code(do, b"more") == code(do, "close") == Code.FAILED_PRECONDITION
    assert not fs.exists(f"{scheme}f")


def test_a_failure_that_the_runtime_cannot_take_is_a_warning(faulty):
    filesystem, scheme = faulty
    filesystem.faults["put_file"] = raising(OSError("lost"))
    with pytest.warns(RuntimeWarning, match="not written.*lost"), writing(f"{scheme}f") as do:
        do(b"never closed")


def test_a_failed_listing_is_not_an_empty_match(faulty):
    filesystem, scheme = faulty
    fs.write(f"{scheme}d/f", "x")
    filesystem.faults["ls"] = raising(ConnectionError("lost"))
    with pytest.raises(ConnectionError, match="lost"):
        ops.MatchingFiles(f"{scheme}d/*")
    filesystem.faults["info"] = raising(PermissionError("no"))
    assert code(fs.exists, f"{scheme}d/f") == Code.PERMISSION_DENIED


def test_a_tree_that_cannot_all_go_is_reported_as_left(faulty):
    filesystem, scheme = faulty
    for name in ("t/d/kept", "t/d/other", "t/last"):
        fs.write(f"{scheme}{name}", "x")
    filesystem.faults["rm_file"] = lambda real, name: (
        raising(PermissionError(name))() if "kept" in name else real(name)
    )
    assert delete_recursively(f"{scheme}t") == (Code.PERMISSION_DENIED, 0, 1)
    assert "/t/d/kept" in filesystem.store


def test_a_full_disk_is_an_os_error(posix):
    graph = tfc.Graph()
    writers = [lambda path: fs.write(path, "x"), lambda path: ops.WriteFile(path, "x"), graph.save]
    for path in ("/dev/full", posix.partition("/")[0] + "///dev/full"):
        for write in writers:
            with pytest.raises(OSError, match="No space") as caught:
                write(path)
            assert isinstance(caught.value, errors.ResourceExhaustedError)


def test_a_full_store_leaves_the_old_checkpoint_and_no_new_model(faulty):
    filesystem, scheme = faulty
    tfc.Checkpoint.save(f"{scheme}run/weights", {"w": 1})
    filesystem.faults["put_file"] = raising(OSError(errno.ENOSPC, "No space"))
    with pytest.raises(OSError, match="No space"):
        tfc.Checkpoint.save(f"{scheme}run/weights", {"w": 2})
    with pytest.raises(OSError, match="No space"):
        tfc.SavedModel.export(f"{scheme}model", tfc.function(lambda: tfc.tensor(1)))
    assert tfc.Checkpoint(f"{scheme}run/weights")["w"].item() == 1
    assert not fs.exists(f"{scheme}model/saved_model.pb")


@pytest.mark.slow
def test_a_full_disk_leaves_the_old_file(tmp_path):
    run_python(
        f"""
        import errno, fsspec, pytest, resource
        from fs_support import writing
        def append(uri, data):
            with writing(uri, append=True) as do:
                do(data)
        tfc.fs.register("posix", fsspec.filesystem("file"))
        tfc.fs.register("mem", fsspec.filesystem("memory"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        cases = [(tfc.fs.write, "{tmp_path}/f")]
        for uri in "posix://{tmp_path}/f", "mem://f":
            cases += [(write, uri) for write in (tfc.fs.write, ops.WriteFile, append)]
        for write, uri in cases:
            tfc.fs.write(uri, "old")
            with pytest.raises(OSError, match="too large") as caught:
                write(uri, bytes(5000))
            assert caught.value.errno == errno.EFBIG
            assert tfc.fs.read(uri) == b"old"
        """,
        cwd=ROOT / "tests",
    )
    assert os.listdir(tmp_path) == ["f"]


@pytest.mark.slow
def test_ctrl_c_ends_a_wait_for_stalled_storage():
    run_python("""
        import os, signal, time, pytest
        from fsspec.implementations.memory import MemoryFileSystem
        class Stalled(MemoryFileSystem):
            def info(self, path):
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(600)
        tfc.fs.register("stalled", Stalled())
        write = lambda uri: tfc.fs.write(uri, "x")
        for wait in tfc.fs.read, write, tfc.fs.stat, ops.ReadFile, ops.MatchingFiles:
            with pytest.raises(KeyboardInterrupt):
                wait("stalled://f")
    """)


@pytest.mark.slow
def test_ctrl_c_ends_a_request_that_has_stalled_on_a_runtime_thread():
    run_python(
        """
        import os, signal, threading, time, pytest
        from fsspec.implementations.memory import MemoryFileSystem
        stalls, threads = False, set()
        class Stalled(MemoryFileSystem):
            def stall(self):
                if stalls:
                    threads.add(threading.current_thread())
                    os.kill(os.getpid(), signal.SIGINT)
                    time.sleep(600)
            def cat_file(self, *arguments, **options):
                self.stall()
                return super().cat_file(*arguments, **options)
            def put_file(self, *arguments, **options):
                self.stall()
                return super().put_file(*arguments, **options)
        tfc.fs.register("stalled", Stalled())
        tfc.fs.write("stalled://f", "old")
        graph = tfc.Graph()
        with graph.as_default():
            contents = ops.ReadFile("stalled://f")
        session = tfc.Session(graph)
        def lines():
            dataset = ops.TextLineDataset("stalled://f", "", 0)
            dataset = ops.PrefetchDataset(dataset, 1, [tfc.string], [()])
            return list(tfc.iterate(dataset))
        def queued():
            with tfc.Executor(asynchronous=True):
                return ops.ReadFile("stalled://f").item()
        write = tfc.function(lambda: ops.WriteFile("stalled://f", "new"))
        def records():
            dataset = ops.TensorSliceDataset([tfc.tensor([b"new"])], output_shapes=[[]])
            ops.DatasetToTFRecord(dataset, "stalled://f", "")
        waits = [lambda: session.run(contents), lines, queued, write, records]
        # More stalls than the runtime has threads, so each must give its thread back.
        for wait in [*waits, tfc.function(records)] * 2:
            stalls = True
            with pytest.raises(KeyboardInterrupt):
                wait()
            stalls = False
        assert threads - {threading.main_thread()}
        assert session.run(contents) == queued() == lines()[0].item() == b"old"
    """,
        timeout=60,
    )


@pytest.mark.slow
def test_ctrl_c_at_any_moment_leaves_a_whole_file(tmp_path):
    result = run_python(f"""
        import fsspec, signal
        tfc.fs.register("posix", fsspec.filesystem("file"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        uri, versions = "posix://{tmp_path}/f", [b"a" * 100_000, b"b" * 200_000]
        name, contents = tfc.tensor(uri), [tfc.tensor(each) for each in versions]
        ops.WriteFile(name, contents[0])
        for attempt in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 + attempt * 4e-6)
                ops.WriteFile(name, contents[attempt % 2])
                signal.setitimer(signal.ITIMER_REAL, 0)
                (lambda: None)()
            except (KeyboardInterrupt, tfc.errors.CancelledError):
                pass
            assert open("{tmp_path}/f", "rb").read() in versions, attempt
    """)
    assert "tfcffi_fs_serve" not in result.stderr


@pytest.mark.slow
def test_writes_that_are_queued_at_exit_finish(tmp_path):
    run_python(f"""
        import fsspec
        tfc.Context(asynchronous=True).__enter__()
        tfc.fs.register("posix", fsspec.filesystem("file"))
        contents = tfc.tensor(bytes(1 << 20))
        for name in range(20):
            ops.WriteFile(f"posix://{tmp_path}/{{name}}", contents)
    """)
    assert [each.stat().st_size for each in tmp_path.iterdir()] == [1 << 20] * 20


@pytest.mark.slow
def test_a_fork_and_an_exit_leave_open_writers_alone(tmp_path):
    run_python(
        f"""
        import os, sys, fsspec
        from fs_support import WRITER, call, checked, ffi
        tfc.fs.register("posix", fsspec.filesystem("file"))
        files = ffi.new("TF_WritableFile[2]")
        for index, name in enumerate(["closed", "unfinished"]):
            call("new_writable_file", "posix://{tmp_path}/" + name, files + index)
            checked(WRITER.append, files + index, b"once", 4)
        if not os.fork():
            sys.exit()
        os.wait()
        checked(WRITER.close, files)
        """,
        cwd=ROOT / "tests",
    )
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"closed": "once"}


@pytest.mark.slow
def test_write_file_keeps_a_local_file_when_the_disk_fills(tmp_path):
    run_python(
        """
        import os, resource, signal, sys
        sys.dont_write_bytecode = True  # The limit below would cut cached modules short.
        specs = [tfc.Spec((), "string")] * 2
        traced = tfc.function(ops.WriteFile, signature=specs)

        def exported(path, contents):
            ops.WriteFile(path, contents)
            return path

        tfc.SavedModel.export("model", tfc.function(exported, signature=specs))
        assert b"Tfcffi" not in open("model/saved_model.pb", "rb").read()
        model = tfc.SavedModel("model")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for write in ops.WriteFile, traced, lambda path, text: model(path=path, contents=text):
            write("new/deep/file", "old")
            try:
                write("new/deep/file", "x" * 5000)
            except OSError:
                assert open("new/deep/file").read() == "old"
            else:
                raise AssertionError("The write succeeded")
            assert os.listdir("new/deep") == ["file"]
        """,
        cwd=tmp_path,
    )
