"""The raw C API: `ffi`, and `lib` with every declared function. Importing this loads TensorFlow."""

from tfcffi.capi.library import ffi, lib, tf_version

__all__ = ["ffi", "lib", "tf_version"]
