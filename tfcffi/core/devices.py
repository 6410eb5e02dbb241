"""The devices that a context or session lists."""

from tfcffi.capi import lib
from tfcffi.capi.ownership import Pointer, own
from tfcffi.core.status import checked
from tfcffi.core.text import from_c_string


class Device(str):
    """A device of a context or session. It is a `str` whose value is the device's full name.

    Attributes:
        name: The full name, as a plain string.
        type: The kind of device, such as "CPU".
        memory_bytes: The limit on its memory.
        incarnation: A number that changes when its process restarts.

    Example:
        >>> tfc.current_context().devices()[0].type
        'CPU'
    """

    name: str
    type: str
    memory_bytes: int
    incarnation: int


def take_device_list(pointer: Pointer) -> list[Device]:
    """Read and free a TF_DeviceList."""
    listing = own(pointer, lib.TF_DeleteDeviceList)
    devices = []
    for index in range(lib.TF_DeviceListCount(listing)):
        device = Device(from_c_string(checked(lib.TF_DeviceListName, listing, index)))
        device.name = str(device)
        device.type = from_c_string(checked(lib.TF_DeviceListType, listing, index))
        device.memory_bytes = checked(lib.TF_DeviceListMemoryBytes, listing, index)
        device.incarnation = checked(lib.TF_DeviceListIncarnation, listing, index)
        devices.append(device)
    return devices
