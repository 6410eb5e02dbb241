"""Asks the runtime whether it has a kernel, without running the op."""

from typing import Any

from tfcffi.capi import lib
from tfcffi.capi.ownership import own
from tfcffi.core import attrs, registry
from tfcffi.core.status import checked
from tfcffi.core.text import c_string
from tfcffi.errors import DTypeError, InvalidArgumentError, NotFoundError


def has_kernel(op: str, device_type: str = "CPU", /, **type_attrs: Any) -> bool:
    """Whether an op runs on a type of device with these dtypes: `has_kernel("Sin", T="int32")`."""
    schema = registry.schema(op)
    kinds = {name: each.type for name, each in schema.attr_defs.items() if "type" in each.type}
    values = {name: schema.defaults[name] for name in kinds if name in schema.defaults} | type_attrs
    if values.keys() != kinds.keys():
        raise DTypeError(f"The type attrs are {sorted(kinds)}; got {sorted(type_attrs)}", op)
    encoded = {name: attrs.encode(name, kinds[name], value) for name, value in values.items()}
    builder = own(lib.TF_NewAttrBuilder(c_string(op)), lib.TF_DeleteAttrBuilder)
    for name, value in encoded.items():
        try:
            attrs.check_constraints(schema.attr_defs[name], attrs.decode(value))
        except InvalidArgumentError:
            return False
        if kinds[name] == "type":
            lib.TF_AttrBuilderSetType(builder, name.encode(), value.type)
        else:
            numbers = list(value.list.type)
            lib.TF_AttrBuilderSetTypeList(builder, name.encode(), numbers, len(numbers))
    try:
        checked(lib.TF_AttrBuilderCheckCanRunOnDevice, builder, c_string(device_type).upper())
    except NotFoundError:
        return False
    return True
