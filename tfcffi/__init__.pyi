# The public names. __init__.py reads this file to import each on first use.

from tfcffi import capi as capi
from tfcffi import errors as errors
from tfcffi import ops as ops
from tfcffi import protos as protos
from tfcffi.capi import tf_version as tf_version
from tfcffi.core.devices import Device as Device
from tfcffi.core.dtypes import DType as DType
from tfcffi.core.dtypes import bfloat16 as bfloat16
from tfcffi.core.dtypes import bool_ as bool  # noqa: F401
from tfcffi.core.dtypes import complex64 as complex64
from tfcffi.core.dtypes import complex128 as complex128
from tfcffi.core.dtypes import float4_e2m1fn as float4_e2m1fn
from tfcffi.core.dtypes import float8_e4m3b11fnuz as float8_e4m3b11fnuz
from tfcffi.core.dtypes import float8_e4m3fn as float8_e4m3fn
from tfcffi.core.dtypes import float8_e4m3fnuz as float8_e4m3fnuz
from tfcffi.core.dtypes import float8_e5m2 as float8_e5m2
from tfcffi.core.dtypes import float8_e5m2fnuz as float8_e5m2fnuz
from tfcffi.core.dtypes import float16 as float16
from tfcffi.core.dtypes import float32 as float32
from tfcffi.core.dtypes import float64 as float64
from tfcffi.core.dtypes import int2 as int2
from tfcffi.core.dtypes import int4 as int4
from tfcffi.core.dtypes import int8 as int8
from tfcffi.core.dtypes import int16 as int16
from tfcffi.core.dtypes import int32 as int32
from tfcffi.core.dtypes import int64 as int64
from tfcffi.core.dtypes import qint8 as qint8
from tfcffi.core.dtypes import qint16 as qint16
from tfcffi.core.dtypes import qint32 as qint32
from tfcffi.core.dtypes import quint8 as quint8
from tfcffi.core.dtypes import quint16 as quint16
from tfcffi.core.dtypes import resource as resource
from tfcffi.core.dtypes import string as string
from tfcffi.core.dtypes import uint2 as uint2
from tfcffi.core.dtypes import uint4 as uint4
from tfcffi.core.dtypes import uint8 as uint8
from tfcffi.core.dtypes import uint16 as uint16
from tfcffi.core.dtypes import uint32 as uint32
from tfcffi.core.dtypes import uint64 as uint64
from tfcffi.core.dtypes import variant as variant
from tfcffi.core.status import Status as Status
from tfcffi.dispatch.op import Op as Op
from tfcffi.dispatch.placement import device as device
from tfcffi.dispatch.seeds import set_seed as set_seed
from tfcffi.eager.cancellation import CancellationManager as CancellationManager
from tfcffi.eager.context import Context as Context
from tfcffi.eager.context import PlacementPolicy as PlacementPolicy
from tfcffi.eager.context import current_context as current_context
from tfcffi.eager.creation import from_dlpack as from_dlpack
from tfcffi.eager.creation import tensor as tensor
from tfcffi.eager.executor import Executor as Executor
from tfcffi.eager.tensor import Tensor as Tensor
from tfcffi.eager.variable import Variable as Variable
from tfcffi.errors import Code as Code

__version__: str
