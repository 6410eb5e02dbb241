"""What every kind of storage must do alike."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fs_support import call, code, delete_recursively, names, reading, region, writing

from tfcffi import Code, errors, fs, ops


def test_directory_cannot_be_deleted_until_its_file_is(root):
    fs.mkdir(f"{root}/d")
    fs.write(f"{root}/d/f", "Hello, world!\n")
    found = fs.stat(f"{root}/d/f")
    assert (found.size, found.is_directory) == (14, False)
    assert abs(found.mtime_ns / 1e9 - time.time()) < 60
    assert fs.listdir(f"{root}/d") == ["f"]
    assert code(fs.rmdir, f"{root}/d") == Code.FAILED_PRECONDITION
    fs.remove(f"{root}/d/f")
    assert fs.listdir(f"{root}/d") == []
    fs.rmdir(f"{root}/d")
    assert fs.listdir(root) == []


def test_ops_read_what_they_wrote_at_once(root):
    noise = random.Random(0).randbytes(300_000)
    for contents in (
        b"first",
        b"",
        b"x",
        b"\0",
        b"ends in\r",
        b"\n",
        b"\r\n--==0==\r\n\0\n",
        noise,
        b"again",
        b"AGAIN",
    ):
        ops.WriteFile(f"{root}/new/deep/f", contents)
        assert ops.ReadFile(f"{root}/new/deep/f").item() == contents
        assert fs.read(f"{root}/new/deep/f") == contents


def test_names_are_taken_literally(root):
    spelled = ["a b", "a*", "a[1]", "a1", "é#1", "50%?"]
    for name in spelled:
        fs.write(f"{root}/{name}", name)
    call("rename_file", f"{root}/a[1]", f"{root}/b[1]")
    fs.remove(f"{root}/a*")
    left = {name: fs.read(f"{root}/{name}").decode() for name in fs.listdir(root)}
    assert left == {"a b": "a b", "b[1]": "a[1]", "a1": "a1", "é#1": "é#1", "50%?": "50%?"}


def test_append_tell_and_reads_past_the_end(root):
    with writing(f"{root}/f", append=True) as do:
        assert do("tell") == 0
        do(b"asdf")
        assert do("tell") == 4
        do("sync")
        assert fs.read(f"{root}/f") == b"asdf"
        do("close")
        assert code(do, b"late") == Code.FAILED_PRECONDITION
    with reading(f"{root}/f") as read:
        assert read(0, 5) == (b"asdf", Code.OUT_OF_RANGE)
        assert read(1, 3) == (b"sdf", Code.OK)
        assert read(0, 0) == (b"", Code.OK)
        assert read(4, 1) == read(99, 1) == (b"", Code.OUT_OF_RANGE)
    with writing(f"{root}/f", append=True) as do:
        assert do("tell") == 4
        do(b"qwer")
        do("close")
    assert fs.read(f"{root}/f") == b"asdfqwer"


def test_an_appender_never_overwrites_what_another_has_appended(root):
    path = f"{root}/f"
    fs.write(path, "old")
    with writing(path, append=True) as first, writing(path, append=True) as second:
        first(b" first")
        first("close")
        second(b" second")
        outcome = code(second, "close"), fs.read(path)
    # Local disk appends in place. Other storage has to replace the file, so it refuses.
    assert outcome in [(Code.OK, b"old first second"), (Code.ABORTED, b"old first")]


def test_old_contents_stay_until_the_new_are_complete(root):
    fs.write(f"{root}/f", "old")
    with writing(f"{root}/f") as do:
        do(b"new")
        assert (fs.read(f"{root}/f"), fs.listdir(root)) == (b"old", ["f"])
    assert fs.read(f"{root}/f") == b"new"


def test_memory_regions(root):
    fs.write(f"{root}/f", "asdf")
    fs.write(f"{root}/empty", "")
    assert region(f"{root}/f") == b"asdf"
    assert code(region, f"{root}/empty") == Code.INVALID_ARGUMENT
    assert code(region, f"{root}/missing") == Code.NOT_FOUND
    assert code(region, root) == Code.FAILED_PRECONDITION
    fs.write(f"{root}/numbers", b"\1\2\3")
    assert ops.ImmutableConst("uint8", [3], f"{root}/numbers").numpy().tolist() == [1, 2, 3]


def test_missing_paths_are_not_found(root):
    missing = f"{root}/missing"
    for function in (fs.read, fs.stat, fs.listdir, fs.remove, fs.rmtree, ops.ReadFile):
        with pytest.raises(errors.NotFoundError, match="missing"):
            function(missing)
    for operation in ("path_exists", "is_directory", "get_file_size"):
        assert code(call, operation, missing) == Code.NOT_FOUND
    for operation in ("rename_file", "copy_file"):
        assert code(call, operation, missing, f"{root}/f") == Code.NOT_FOUND
    assert delete_recursively(missing) == (Code.NOT_FOUND, 0, 1)
    assert not fs.exists(missing)


def test_the_wrong_kind_is_a_failed_precondition(root):
    file = f"{root}/f"
    fs.write(file, "x")
    attempts = [
        (fs.read, root),
        (fs.remove, root),
        (fs.write, root, "x"),
        (call, "get_file_size", root),
        (call, "copy_file", root, f"{root}/g"),
        (call, "copy_file", file, root),
        (call, "rename_file", file, root),
        (fs.listdir, file),
        (fs.rmdir, file),
        (fs.makedirs, file),
        (call, "is_directory", file),
        (call, "recursively_create_dir", file),
    ]
    assert [code(*each) for each in attempts] == [Code.FAILED_PRECONDITION] * len(attempts)
    assert code(fs.mkdir, file) == code(fs.mkdir, root) == Code.ALREADY_EXISTS
    assert fs.read(file) == b"x"


def test_trees_are_created_and_deleted_whole(root):
    for _ in range(2):
        call("recursively_create_dir", f"{root}/a/b/c")
    for name in ("a/f", "a/b/g", "ab"):
        fs.write(f"{root}/{name}", name)
    assert call("is_directory", f"{root}/a/b")
    assert fs.listdir(f"{root}/a/") == ["b", "f"]
    assert delete_recursively(f"{root}/a") == (Code.OK, 0, 0)
    assert (fs.listdir(root), fs.exists(f"{root}/a/b")) == (["ab"], False)
    assert delete_recursively(f"{root}/ab") == (Code.OK, 0, 0)
    assert fs.listdir(root) == []


def test_rename_drops_the_source_and_copy_keeps_it(root):
    for name in "abc":
        fs.write(f"{root}/{name}", name)
        assert fs.read(f"{root}/{name}") == name.encode()
    call("copy_file", f"{root}/a", f"{root}/b")
    call("rename_file", f"{root}/b", f"{root}/c")
    call("rename_file", f"{root}/a", f"{root}/./a")
    call("copy_file", f"{root}/a", f"{root}/a")
    assert not fs.exists(f"{root}/b")
    assert {name: fs.read(f"{root}/{name}") for name in fs.listdir(root)} == {"a": b"a", "c": b"a"}


def test_patterns_match_one_level_at_a_time(root):
    for name in ("a_file", "another_file", "some_file", "d/a_file"):
        ops.WriteFile(f"{root}/{name}", "")
    for pattern, expected in {
        "a*": ["a_file", "another_file"],
        "some_file": ["some_file"],
        "*/a_fil?": ["d/a_file"],
        "[^a]*": ["d", "some_file"],
        "z*": [],
        "nothing": [],
        "nothing/*": [],
        "a_file/*": [],
    }.items():
        paths = [f"{root}/{name}" for name in expected]
        assert names("get_matching_paths", f"{root}/{pattern}") == paths
        assert [each.decode() for each in ops.MatchingFiles(f"{root}/{pattern}").numpy()] == paths


def test_many_threads_share_one_open_file(root):
    contents = random.Random(1).randbytes(600_000)
    fs.write(f"{root}/f", contents)
    offsets = random.Random(2).sample(range(len(contents) - 5000), 32)
    with reading(f"{root}/f") as read, ThreadPoolExecutor(8) as pool:
        pieces = list(pool.map(lambda offset: read(offset, 5000), offsets))
        wholes = list(pool.map(lambda _: ops.ReadFile(f"{root}/f").item(), range(8)))
    assert pieces == [(contents[offset : offset + 5000], Code.OK) for offset in offsets]
    assert wholes == [contents] * 8
