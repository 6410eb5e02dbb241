"""Files through the fsspec bridge, against TensorFlow on the runtime's native file:// reader."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import fsspec
import tensorflow as tf
from harness import Row, compare

import tfcffi as tfc

# Each case is given a file's URI on the bridge as `ours`, and its native one as `theirs`.
CASES = [
    ("`ops.ReadFile`", "tfc.ops.ReadFile(ours)", "tf.io.read_file(theirs)"),
    ("`fs.read`", "tfc.fs.read(ours)", "tf.io.gfile.GFile(theirs, 'rb').read()"),
    ("`ops.WriteFile`", "tfc.ops.WriteFile(ours, a)", "tf.io.write_file(theirs, A)"),
]


def rows() -> Iterator[Row]:
    tfc.fs.register("posix", fsspec.filesystem("file"))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "file")
        for label, size in (("256 MB", 256 << 20), ("1 KB", 1 << 10)):
            contents, is_large = b"x" * size, size > 1 << 20
            path.write_bytes(contents)
            names = {"tf": tf, "tfc": tfc, "ours": f"posix://{path}", "theirs": f"file://{path}"}
            names |= {"a": tfc.tensor(contents), "A": tf.constant(contents)}
            for case, ours, theirs in CASES:
                target = 0.7 if is_large and "read" in theirs else 0.95
                title, rounds = f"{case} through fsspec, {label}", 3 if is_large else 15
                yield compare(title, ours, theirs, target, names, rounds)
    tfc.fs.unregister("posix")
