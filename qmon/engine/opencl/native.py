"""The OpenCL loader's C functions, for the few calls that pyopencl does not wrap."""

import ctypes
import sys
from functools import cache

import pyopencl as cl

_DEVICE_UUID_KHR = 0x106A


@cache
def loader() -> ctypes.CDLL:
    # Looking a symbol up in pyopencl's own library finds the very loader that it was linked with.
    return ctypes.CDLL("OpenCL" if sys.platform == "win32" else cl._cl.__file__)


def device_uuid(device: cl.Device) -> bytes | None:
    if "cl_khr_device_uuid" not in device.extensions.split():
        return None
    uuid = ctypes.create_string_buffer(16)
    failed = loader().clGetDeviceInfo(
        ctypes.c_void_p(device.int_ptr), _DEVICE_UUID_KHR, ctypes.c_size_t(16), uuid, None
    )
    return None if failed else uuid.raw
