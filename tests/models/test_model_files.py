"""Finding a model in subfolders, versions and archives, and naming what is not one."""

import io
import os
import pickle
import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest

import tfcffi as tfc
from tfcffi import SavedModel, errors, ops, protos
from tfcffi.cli.main import main
from tfcffi.models import archives

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 5933260\n"
MEMBERS = ["saved_model.pb", "variables/variables.index", "variables/variables.data-*"]


def export(path, factor):
    weights = tfc.Variable(np.full(50, factor, np.float32))
    SavedModel.export(path, tfc.function(lambda x: {"y": x * weights}, signature=[tfc.Spec(())]))
    return path


def factor_of(path):
    return SavedModel(path)(1)["y"][0]


def edit(folder, change):
    saved = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(saved.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """The folder under which archives are unpacked."""
    (tmp_path / "unpacked").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "unpacked"))
    return tmp_path / "unpacked"


@pytest.mark.parametrize("inner", ["saved_model", "export/best/17", "3/model.savedmodel"])
def test_a_model_is_found_in_a_subfolder(tmp_path, inner):
    export(tmp_path / inner, 2)
    export(tmp_path / ".cache", 9)
    (tmp_path / "frozen_inference_graph.pb").touch()
    (tmp_path / "loop").symlink_to("nowhere")
    assert factor_of(tmp_path) == 2


def test_several_models_are_listed(tmp_path):
    export(tmp_path / "encoder", 1), export(tmp_path / "decoder" / "1", 2)
    with pytest.raises(ValueError, match="several models; open one of 'decoder/1', 'encoder'"):
        SavedModel(tmp_path)


def test_a_search_through_circular_links_ends(tmp_path):
    for name in range(30):
        (tmp_path / f"link{name}").symlink_to(".")
    with pytest.raises(FileNotFoundError, match=r"no saved_model\.pb"):
        SavedModel(tmp_path)


@pytest.mark.parametrize("member", MEMBERS)
def test_a_version_that_is_being_copied_is_passed_over(tmp_path, member):
    export(tmp_path / "1", 1)
    (path,) = export(tmp_path / "2", 2).glob(member)
    whole = path.read_bytes()
    path.unlink()
    assert factor_of(tmp_path) == 1
    for size in (0, 1, 2, 3, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert SavedModel(tmp_path, lazy=True).path == f"{tmp_path}/1"
    path.write_bytes(whole)
    assert factor_of(tmp_path) == 2


def test_a_version_waits_for_its_assets(tmp_path):
    export(tmp_path / "1", 1)
    edit(export(tmp_path / "2", 2), lambda graph: graph.asset_file_def.add(filename="words"))
    assert factor_of(tmp_path) == 1
    (tmp_path / "2" / "assets").mkdir(exist_ok=True)
    (tmp_path / "2" / "assets" / "words").touch()
    assert factor_of(tmp_path) == 2


@pytest.mark.parametrize("filler", [b"\xee", b"\0"])
@pytest.mark.parametrize("member", MEMBERS)
def test_a_complete_but_damaged_version_raises(tmp_path, member, filler):
    export(tmp_path / "1", 1)
    (path,) = export(tmp_path / "2", 2).glob(member)
    path.write_bytes(filler * path.stat().st_size)
    with pytest.raises(errors.Error, match=f"{tmp_path}/2/"):
        SavedModel(tmp_path)


@pytest.mark.parametrize("member", [*MEMBERS, "assets/words.txt"])
def test_a_git_lfs_pointer_is_named(tmp_path, member, capsys):
    export(tmp_path / "1", 1)
    (export(tmp_path / "2", 2) / "assets").mkdir(exist_ok=True)
    (tmp_path / "2" / "assets" / "words.txt").touch()
    (path,) = (tmp_path / "2").glob(member)
    path.write_text(POINTER)
    for given in tmp_path, tmp_path / "2":
        with pytest.raises(errors.DataLossError, match=f"{path} is a Git LFS pointer"):
            SavedModel(given)
    if member.startswith("variables"):
        with pytest.raises(errors.DataLossError, match="Git LFS pointer"):
            dict(tfc.Checkpoint(tmp_path / "2"))
    assert main(["show", str(tmp_path)]) and "git lfs pull" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["graph.pb", "model.meta", "model.tar.gz", "model.zip"])
def test_a_pointer_in_place_of_a_one_file_model_is_named(tmp_path, name):
    (tmp_path / name).write_text(POINTER)
    with pytest.raises(errors.DataLossError, match="Git LFS pointer"):
        SavedModel(tmp_path / name)


def test_a_chunked_model_is_refused_by_name(tmp_path):
    (tmp_path / "saved_model.cpb").touch()
    for path in tmp_path, tmp_path / "saved_model.cpb":
        with pytest.raises(errors.UnimplementedError, match=r"saved_model\.cpb is a chunked"):
            SavedModel(path)


@pytest.mark.parametrize("inner", [".", "wrapper/model"])
@pytest.mark.parametrize("form", ["zip", "gztar", "tar"])
def test_an_archive_is_unpacked_for_as_long_as_it_is_used(tmp_path, unpacked, capsys, form, inner):
    export((tmp_path / "source" / inner).resolve(), 3)
    path = shutil.make_archive(tmp_path / "model", form, tmp_path / "source")
    model = SavedModel(path, lazy=True)
    copy, call = pickle.loads(pickle.dumps(model)), model.default_signature
    assert model.path == path
    del model
    assert call(1)["y"][0] == copy(1)["y"][0] == 3
    del call, copy
    assert not main(["run", path, "2"]) and not main(["show", path])
    assert "[6., 6.," in capsys.readouterr().out and not list(unpacked.iterdir())


@pytest.mark.parametrize("form", ["zip", "gztar", "tar"])
def test_an_archive_without_a_suffix_is_recognised(tmp_path, form):
    path = shutil.make_archive(tmp_path / "model", form, export(tmp_path / "source", 3))
    os.rename(path, tmp_path / "download")
    assert factor_of(tmp_path / "download") == 3 and not main(["show", f"{tmp_path}/download"])


@pytest.mark.parametrize(
    ("name", "hint"), [("model.tar.xz", "Unpack it"), ("graph.pbtxt", "text graph in it")]
)
def test_a_folder_with_a_file_that_needs_another_step_says_which(tmp_path, name, hint):
    (tmp_path / name).touch()
    with pytest.raises(errors.Error, match=hint):
        SavedModel(tmp_path)


def write_archive(path, members):
    """Members are (name, contents) pairs, where a str stands for a link to that path."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, contents in members:
                info = zipfile.ZipInfo(name)
                info.external_attr = (0o120777 if isinstance(contents, str) else 0o100644) << 16
                archive.writestr(info, contents, zipfile.ZIP_DEFLATED)
        return
    with tarfile.open(path, "w:gz") as archive:
        for name, contents in members:
            info = tarfile.TarInfo(name)
            if isinstance(contents, str):
                info.type, info.linkname, contents = tarfile.SYMTYPE, contents, b""
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_an_archive_writes_nothing_outside_its_folder(tmp_path, unpacked, suffix):
    path = tmp_path / f"model{suffix}"
    for members, message in [
        ([("../escaped", b"x")], "points outside"),
        ([("a\\..\\..\\escaped", b"x")], "points outside"),
        ([(f"{unpacked}/escaped", b"x")], "points outside"),
        ([("link", str(unpacked)), ("link/escaped", b"x")], "is a link"),
    ]:
        write_archive(path, members)
        with pytest.raises(errors.InvalidArgumentError, match=f"{path}: .*{message}"):
            SavedModel(path)
        assert not list(unpacked.iterdir())


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_an_archive_past_the_limits_is_refused(tmp_path, unpacked, monkeypatch, suffix):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 10**5)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 5)
    path = tmp_path / f"model{suffix}"
    for members in [("zeros", bytes(10**6))], [(str(name), b"") for name in range(6)]:
        write_archive(path, members)
        with pytest.raises(errors.ResourceExhaustedError, match="unpack it yourself"):
            SavedModel(path)
        assert not list(unpacked.iterdir())


@pytest.mark.parametrize(("count", "size"), [(1, 2**21), (50, 2**16)])
def test_tar_headers_cannot_ask_for_unbounded_memory(tmp_path, monkeypatch, count, size):
    monkeypatch.setattr(archives, "_MAX_HEADER_BYTES", 2**21)
    with tarfile.open(tmp_path / "model.tgz", "w:gz", compresslevel=1) as archive:
        for index in range(count):
            info = tarfile.TarInfo(str(index))
            info.pax_headers = {"comment": "a" * size}
            archive.addfile(info)
    with pytest.raises(errors.DataLossError, match="headers take over"):
        SavedModel(tmp_path / "model.tgz")


def test_a_zip_method_that_expands_without_bound_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("saved_model.pb", bytes(100))
    with pytest.raises(errors.InvalidArgumentError, match="another method than Deflate"):
        SavedModel(tmp_path / "model.zip")


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
@pytest.mark.parametrize("names", [["a", "a/b"], ["a/b", "a"], ["a" * 300], ["a/" * 900 + "b"]])
def test_names_that_cannot_be_unpacked_are_refused(tmp_path, unpacked, suffix, names):
    write_archive(tmp_path / f"model{suffix}", [(name, b"x") for name in names])
    with pytest.raises(errors.Error, match=r"Cannot unpack .*(damaged|nested)"):
        SavedModel(tmp_path / f"model{suffix}")
    assert not list(unpacked.iterdir())


def test_a_tar_file_does_not_lose_the_members_after_a_bad_header(tmp_path):
    path = tmp_path / "model.tar"
    with tarfile.open(path, "w") as archive:
        archive.add(export(tmp_path / "1", 1), "1")
        start = archive.offset
        archive.add(export(tmp_path / "2", 2), "2")
    whole = path.read_bytes()
    assert factor_of(path) == 2
    for contents in whole[:start], whole[: start + 9], whole[:start] + b"?" + whole[start + 1 :]:
        path.write_bytes(contents)
        with pytest.raises(errors.DataLossError, match="damaged"):
            SavedModel(path)


def test_a_meta_file_does_not_hide_the_model_that_was_named(tmp_path):
    archive = shutil.make_archive(tmp_path / "model", "zip", export(tmp_path / "model", 2))
    for path in archive, tmp_path / "model" / "saved_model.pb":
        tfc.files.write(f"{path}.meta", b"fileFormatVersion: 2")  # Unity writes these.
        assert factor_of(path) == 2


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_a_damaged_archive_is_named(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    write_archive(path, [("saved_model.pb", os.urandom(20_000))])
    whole = path.read_bytes()
    flipped = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    for contents in b"", b"<html>", whole[:9000], whole[:-5], flipped:
        path.write_bytes(contents)
        with pytest.raises(errors.DataLossError, match=f"unpack {path}: it is damaged"):
            SavedModel(path)


@pytest.mark.parametrize(
    ("op", "hint"),
    [
        ("SentencepieceOp", "tensorflow-text.*--op-library tensorflow_text"),
        ("SimpleMLInferenceOpWithHandle", "tensorflow-decision-forests"),
    ],
)
def test_the_package_of_a_missing_op_is_named(tmp_path, op, hint):
    edit(export(tmp_path / "model", 1), lambda graph: graph.graph_def.node.add(name="n", op=op))
    (tmp_path / "graph.pbtxt").write_text(f'node {{ name: "n" op: "{op}" }}')
    for name in "model", "graph.pbtxt":
        with pytest.raises(errors.NotFoundError, match=f"{op}.*{hint}"):
            SavedModel(tmp_path / name)


def test_a_loose_end_in_a_v1_branch_is_not_an_output(tmp_path):
    with tfc.Graph().as_default() as graph:
        x = ops.Placeholder(tfc.float32, (), name="x")
        if_false, if_true = ops.Switch(x, x > 0)
        ops.Identity(if_true, name="switch_t")
        ops.Identity(ops.Merge([-if_false, if_true * 2])[0], name="y")
    graph.save(tmp_path / "graph.pb")
    assert tfc.SavedModel(tmp_path / "graph.pb")(x=-3.0) == {"y": 3}
