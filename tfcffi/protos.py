"""TensorFlow's protobuf messages and enums by name, such as `protos.GraphDef`.

They are built on first use from the descriptors in the installed wheel, in a pool of their own.
"""

import ast
import functools
import importlib
import threading
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import DecodeError, Message

from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.installation import tensorflow_directory

# Searched in this order, so that common messages read few files.
_FIRST_FILES = (
    "core/framework/op_def_pb2.py",
    "core/protobuf/config_pb2.py",
    "core/protobuf/saved_model_pb2.py",
    "core/protobuf/tensorflow_server_pb2.py",
    "core/framework/*_pb2.py",
    "core/protobuf/*_pb2.py",
    "core/example/*_pb2.py",
    "core/util/*_pb2.py",
    "core/grappler/costs/*_pb2.py",
    "python/framework/*_pb2.py",
    "python/training/*_pb2.py",
    "tsl/profiler/protobuf/*_pb2.py",
    "compiler/xla/tsl/protobuf/*_pb2.py",
)

_pool = descriptor_pool.DescriptorPool()
_descriptors: dict[str, Any] = {}
_lock = threading.RLock()


@functools.cache
def _add_module(module: str) -> None:
    """Add a generated module's descriptor to the pool, after those that it imports."""
    if module.startswith("google.protobuf."):
        serialized = importlib.import_module(module).DESCRIPTOR.serialized_pb
    else:
        path = tensorflow_directory().joinpath(*module.split(".")[1:]).with_suffix(".py")
        for node in ast.parse(path.read_bytes()).body:
            match node:
                case ast.ImportFrom(module=str(package), names=[ast.alias(name=name)]):
                    if name.endswith("_pb2"):
                        _add_module(f"{package}.{name}")
                case ast.Assign(
                    targets=[ast.Name(id="DESCRIPTOR")], value=ast.Call(args=[literal])
                ):
                    serialized = ast.literal_eval(literal)
                    break
    _pool.AddSerializedFile(serialized)
    file = _pool.FindFileByName(descriptor_pb2.FileDescriptorProto.FromString(serialized).name)
    if not file.package.startswith("google."):
        for name, descriptor in {**file.message_types_by_name, **file.enum_types_by_name}.items():
            _descriptors.setdefault(name, descriptor)


def _search(name: str | None) -> None:
    root = tensorflow_directory()
    with _lock:
        for pattern in _FIRST_FILES:
            for path in sorted(root.glob(pattern)):
                if name in _descriptors:
                    return
                _add_module(".".join(["tensorflow", *path.relative_to(root).with_suffix("").parts]))


def __getattr__(name: str) -> Any:
    if name[0].isupper():
        _search(name)
    if name not in _descriptors:
        raise AttributeError(f"TensorFlow has no protobuf message or enum named {name!r}")
    descriptor = _descriptors[name]
    is_message = hasattr(descriptor, "fields")
    built = (message_factory.GetMessageClass if is_message else EnumTypeWrapper)(descriptor)
    return globals().setdefault(name, built)


def __dir__() -> list[str]:
    _search(None)
    return [*_descriptors, "parse", "serialize"]


def serialize(value: Any, name: str) -> bytes:
    """Serialise a message deterministically.

    Args:
        value: A message from this module or from TensorFlow's Python, or bytes, which pass through.
        name: The type of message to expect, such as "GraphDef".

    Returns:
        The message in wire format.

    Raises:
        DTypeError: `value` is something else.

    Example:
        >>> tfc.protos.serialize(tfc.protos.NodeDef(name="x"), "NodeDef").hex()
        '0a0178'
    """
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Message) and value.DESCRIPTOR.name == name:
        return value.SerializeToString(deterministic=True)
    raise DTypeError(f"Expected a {name} message or its bytes, got {type(value).__name__}")


def parse(value: Any, name: str) -> Any:
    """Parse bytes into a protobuf message, or copy an existing message.

    Args:
        value: Anything that `serialize` takes.
        name: The type of message, such as "GraphDef".

    Returns:
        A new message.

    Raises:
        InvalidArgumentError: The bytes are not such a message.

    Example:
        >>> tfc.protos.parse(bytes.fromhex("0a0178"), "NodeDef").name
        'x'
    """
    try:
        return (globals().get(name) or __getattr__(name)).FromString(serialize(value, name))
    except DecodeError as error:
        raise InvalidArgumentError(f"The bytes are not a valid {name}: {error}") from None
