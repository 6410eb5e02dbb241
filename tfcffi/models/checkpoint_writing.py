"""Writes a checkpoint so that, at every instant, its prefix holds the old one or the new one.

The runtime moves the data file into place and then the index, so alone it would pair an old index
with new data for a while. But a data file's name includes the number of shards. So the new
checkpoint first goes in under a number that the old one does not use, and then under the usual one.
"""

import contextlib
import fcntl
import itertools
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from tfcffi import ops
from tfcffi.core import files
from tfcffi.core.drafts import draft_beside
from tfcffi.dispatch import scope
from tfcffi.eager.scope import outermost
from tfcffi.models.checkpoint_files import members

# Each extra shard needs an entry. One is seen only if the process dies halfway through a save.
FILLER = "_TFCFFI_FILLER_"


def _data(shard: int, shards: int) -> str:
    return f"data-{shard:05}-of-{shards:05}"


_ONLY_SHARD = _data(0, 1)


def write(prefix: str, tensors: Mapping[str, Any]) -> None:
    """Save tensors of the default context, which runs ops at once."""
    folder = files.parent(prefix)
    files.makedirs(folder)
    with scope.using(outermost()), _one_writer(folder):
        before = members(prefix)
        if "index" in before and _ONLY_SHARD in before:
            shards = next(n for n in itertools.count(2) if _data(0, n) not in before)
            _replace(prefix, tensors, shards)
            before += [_data(shard, shards) for shard in range(shards)]
        else:
            _save(prefix, tensors)
        for ending in set(before) - {"index", "meta", _ONLY_SHARD}:
            files.remove(f"{prefix}.{ending}")


@contextlib.contextmanager
def _one_writer(folder: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if files.local_path(folder):
            with contextlib.suppress(OSError):  # Some network filesystems have no locks.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A fork may share it.
        yield


def _save(prefix: str, tensors: Mapping[str, Any]) -> None:
    ops.SaveV2(os.fsencode(prefix), [*tensors], [""] * len(tensors), [*tensors.values()])


def _replace(prefix: str, tensors: Mapping[str, Any], shards: int) -> None:
    drafts = posixpath.join(files.parent(prefix), draft_beside(""))
    parts = [f"{drafts}/{shard}" for shard in range(shards)]
    files.makedirs(drafts)
    try:
        _save(parts[0], tensors)
        for shard, part in enumerate(parts[1:]):
            _save(part, {f"{FILLER}{shard}": 0})
        if not files.local_path(prefix):
            # Merging writes the index in place, which remote storage does in one step.
            ops.MergeV2Checkpoints(parts, prefix, delete_old_dirs=False)
            _save(prefix, tensors)
            return
        final_index = files.read(f"{parts[0]}.index")
        merged = f"{drafts}/merged"
        ops.MergeV2Checkpoints([*map(os.fsencode, parts)], os.fsencode(merged), False)
        for ending in [*(_data(shard, shards) for shard in range(shards)), "index"]:
            os.replace(f"{merged}.{ending}", f"{prefix}.{ending}")
        try:
            os.link(f"{prefix}.{_data(0, shards)}", merged)
        except OSError:  # Without hard links, the data is written a second time.
            _save(prefix, tensors)
        else:
            os.replace(merged, f"{prefix}.{_ONLY_SHARD}")
            files.write(f"{prefix}.index", final_index)
    finally:
        with contextlib.suppress(OSError):
            files.rmtree(drafts)
