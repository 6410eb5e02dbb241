"""DatasetToTFRecord never closes its file, yet a failure must raise and leave the old one."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from fs_support import dataset_of, raising, read_records
from support import run_python

import tfcffi as tfc
from tfcffi import errors, fs, ops
from tfcffi.fs import unclosed_files
from tfcffi.fs.piped_files import PipedFile


def copy(sources, target):
    return ops.DatasetToTFRecord(ops.TFRecordDataset(sources, "", 0), target, "")


def queued(sources, target):
    with tfc.Context(asynchronous=True) as context:
        copy(sources, target)
        context.sync()


def traced(sources, target):
    tfc.function(lambda: copy(sources, target))()


def traced_with_any_name(sources, target):
    tfc.function(copy)(tfc.tensor(sources), tfc.tensor(target))


def in_a_session(sources, target):
    with tfc.Graph().as_default() as graph:
        dataset = ops.TFRecordDataset(sources, "", 0)
    ops.DatasetToTFRecord(dataset, target, "", name="save")
    with tfc.Session(graph) as session:
        session.run([], targets=["save"])


every_way = pytest.mark.parametrize(
    "run", [copy, queued, traced, traced_with_any_name, in_a_session]
)


@pytest.fixture
def source(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("source") / "records")
    ops.DatasetToTFRecord(dataset_of([b"one", b"two"]), path, "")
    return path


@every_way
def test_records_are_stored_under_their_own_name(run, source, posix, tmp_path):
    run([source], f"{posix}/bridged")
    run([source], f"{tmp_path}/plain")
    assert {each.name: read_records(str(each)) for each in tmp_path.iterdir()} == {
        "bridged": [b"one", b"two"],
        "plain": [b"one", b"two"],
    }


@every_way
def test_a_dataset_that_fails_midway_leaves_the_old_file(run, source, posix):
    fs.write(f"{posix}/f", "old")
    with pytest.raises(errors.NotFoundError, match="missing"):
        run([source, f"{source}.missing"], f"{posix}/f")
    assert (fs.read(f"{posix}/f"), fs.listdir(posix)) == (b"old", ["f"])


@every_way
def test_a_dataset_that_fails_midway_leaves_an_old_local_file(run, source, tmp_path):
    fs.write(tmp_path / "f", "old")
    with pytest.raises(errors.NotFoundError, match="missing"):
        run([source, f"{source}.missing"], f"{tmp_path}/f")
    assert (fs.read(tmp_path / "f"), fs.listdir(tmp_path)) == (b"old", ["f"])


@pytest.mark.slow
def test_a_full_disk_raises_and_leaves_an_old_local_file(tmp_path):
    run_python(
        """
        import os, pytest, resource, sys

        sys.dont_write_bytecode = True  # The limit below would cut cached modules short.

        def write(data, name, compression):
            ops.DatasetToTFRecord(data.variant, name, compression)

        def traced(data, name, compression):
            tfc.function(lambda: write(data, name, compression))()

        def method(data, name, compression):
            data.write_tfrecords(name, compression=compression)

        tfc.fs.write("f", "old")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for size in 2000, 500_000:  # The first fits in the runtime's buffer.
            data = tfc.Dataset.from_slices([np.random.default_rng(0).bytes(size)])
            for run in write, traced, method:
                for compression in "", "GZIP":
                    with pytest.raises(tfc.errors.ResourceExhaustedError, match="too large"):
                        run(data, "f", compression)
                    assert (tfc.fs.read("f"), os.listdir()) == (b"old", ["f"])
        """,
        cwd=tmp_path,
    )


def test_a_queued_write_is_stored_when_it_has_run(tmp_path):
    with tfc.Context(asynchronous=True):
        tfc.Dataset.from_slices(["a", "b"]).write_tfrecords(tmp_path / "f")
    assert (os.listdir(tmp_path), read_records(f"{tmp_path}/f")) == (["f"], [b"a", b"b"])


def test_a_pipe_that_no_kernel_opens_is_freed(tmp_path):
    file = PipedFile("f", f"{tmp_path}/f")
    file.abandon()
    assert not os.listdir(tmp_path) and not os.path.exists(file.pipe_name)


def test_a_model_that_was_built_without_the_scheme_reports_a_failed_upload(
    source, faulty, tmp_path, monkeypatch
):
    def save(target):
        copy([source], target)
        return target

    filesystem, scheme = faulty
    with monkeypatch.context() as patch:
        patch.setattr("tfcffi.files.backends.registered", {})
        signature = [tfc.Spec((), tfc.string)]
        tfc.SavedModel.export(tmp_path / "model", tfc.function(save, signature=signature))
    filesystem.faults["put_file"] = raising(ConnectionError("lost"))
    with tfc.SavedModel(tmp_path / "model") as model, pytest.raises(ConnectionError, match="lost"):
        model(target=f"{scheme}f")


@every_way
def test_a_failed_upload_raises_and_leaves_the_old_file(run, source, faulty):
    filesystem, scheme = faulty
    fs.write(f"{scheme}f", "old")
    filesystem.faults["put_file"] = raising(ConnectionError("lost"))
    with pytest.raises(ConnectionError, match="lost"):
        run([source], f"{scheme}f")
    assert fs.read(f"{scheme}f") == b"old"


def test_concurrent_calls_of_a_trace_do_not_share_a_temporary_file(source, posix):
    step = tfc.function(lambda names: copy(names, f"{posix}/f"))
    step(tfc.tensor([source] * 3))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, [tfc.tensor([source] * 3)] * 16))
    assert fs.read(f"{posix}/f") == fs.read(source) * 3


def test_a_trace_that_writes_a_plain_path_can_be_exported(source, posix, tmp_path):
    def save():
        copy([source], f"{tmp_path}/f")
        return tfc.tensor(0)

    tfc.SavedModel.export(tmp_path / "model", tfc.function(save))
    with tfc.SavedModel(tmp_path / "model") as model:
        model()
    assert fs.read(tmp_path / "f") == fs.read(source)


def test_temporary_files_of_failed_writes_do_not_pile_up(source, posix, tmp_path, monkeypatch):
    def fail(run):
        with pytest.raises(errors.NotFoundError):
            run([source, f"{source}.missing"], f"{posix}/f")
        return len(os.listdir(tmp_path))

    monkeypatch.setattr(unclosed_files, "_MAX_UNCOMMITTED", 2)
    assert [fail(run) for run in (copy, traced, traced, traced)] == [0, 1, 2, 2]
    monkeypatch.setattr(unclosed_files, "_MAX_WAIT_SECONDS", 0)
    assert fail(copy) == 0


def test_errors_name_the_file_that_was_asked_for(source, posix):
    with pytest.raises(errors.NotFoundError, match="absent/f;"):
        copy([source], f"{posix}/absent/f")
