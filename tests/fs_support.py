"""The filesystem plugin's C tables, called as the runtime calls them, and storage that fails."""

import contextlib
import itertools

from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import tfcffi as tfc
from tfcffi import fs, ops
from tfcffi.capi import ffi, lib
from tfcffi.core.status import checked

OPS, READER, WRITER = lib.tfcffi_fs_ops, lib.tfcffi_fs_reader_ops, lib.tfcffi_fs_writer_ops
BUCKET = "bucket"
_serials = itertools.count()


def unique(prefix):
    return f"{prefix}{next(_serials)}"


@contextlib.contextmanager
def registered(filesystem, **caches):
    scheme = unique("test")
    fs.register(scheme, filesystem, **caches)
    try:
        yield f"{scheme}://"
    finally:
        fs.unregister(scheme)


def call(operation, uri, *arguments):
    arguments = [each.encode() if isinstance(each, str) else each for each in arguments]
    return checked(getattr(OPS, operation), ffi.NULL, uri.encode(), *arguments)


def code(function, *arguments):
    """The status code with which a call ends."""
    try:
        function(*arguments)
    except tfc.errors.Error as error:
        return error.code
    return tfc.Code.OK


def names(operation, uri):
    array = ffi.new("char ***")
    count = call(operation, uri, array)
    return sorted(ffi.string(array[0][index]).decode() for index in range(count))


def delete_recursively(uri):
    """The code, and how many files and directories are left."""
    files, directories = ffi.new("uint64_t *"), ffi.new("uint64_t *")
    return code(call, "delete_recursively", uri, files, directories), files[0], directories[0]


def region(uri):
    opened, table = ffi.new("TF_ReadOnlyMemoryRegion *"), lib.tfcffi_fs_region_ops
    call("new_read_only_memory_region_from_file", uri, opened)
    contents = bytes(ffi.buffer(ffi.cast("char *", table.data(opened)), table.length(opened)))
    table.cleanup(opened)
    return contents


@contextlib.contextmanager
def reading(uri):
    """A function from an offset and a size to the bytes and the code."""
    file = ffi.new("TF_RandomAccessFile *")
    call("new_random_access_file", uri, file)

    def read(offset, size):
        memory, status = ffi.new("char[]", size), tfc.Status()
        count = READER.read(file, offset, size, memory, status.pointer)
        return bytes(ffi.buffer(memory))[:count] if count >= 0 else None, status.code

    try:
        yield read
    finally:
        READER.cleanup(file)


@contextlib.contextmanager
def writing(uri, append=False):
    """A function that appends bytes, or calls the operation with the given name."""
    file = ffi.new("TF_WritableFile *")
    call("new_appendable_file" if append else "new_writable_file", uri, file)

    def do(what):
        if isinstance(what, bytes):
            return checked(WRITER.append, file, what, len(what))
        return checked(getattr(WRITER, what), file)

    try:
        yield do
    finally:
        WRITER.cleanup(file)


def dataset_of(records):
    return ops.TensorSliceDataset([tfc.tensor(records)], output_shapes=[[]])


def read_records(uri, compression="", buffer_size=0):
    dataset = ops.TFRecordDataset(uri, compression, buffer_size)
    return [record.item() for record in tfc.iterate(dataset, [tfc.Spec((), tfc.string)])]


class Clock:
    now = 1.0

    def __call__(self):
        return self.now


class OwnDisk(LocalFileSystem):
    """Local disk that is reached only through fsspec, as any subclass is."""


class Faulty(MemoryFileSystem):
    """Memory that runs `faults[name]` in place of a method, passing it the real one."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs, self.faults = {}, [""], {}

    def __getattribute__(self, name):
        real = super().__getattribute__(name)
        fault = super().__getattribute__("__dict__").get("faults", {}).get(name)
        return (lambda *a, **k: fault(real, *a, **k)) if fault else real


def raising(error):
    def fault(*arguments, **options):
        raise error

    return fault
