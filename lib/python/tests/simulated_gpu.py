"""A DLPack producer for memory of the simulated CUDA driver, which the CPU cannot read."""

import ctypes
import math
from ctypes import (byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64,
                    c_void_p)
from typing import Any

driver = ctypes.CDLL("libcuda.so.1")
context = c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert driver.cuCtxPushCurrent_v2(context) == 0
ctypes.pythonapi.PyCapsule_New.restype = ctypes.py_object
ctypes.pythonapi.PyCapsule_GetPointer.restype = c_void_p
NAME = b"dltensor_versioned"


class Managed(ctypes.Structure):
    _fields_ = [("major", c_uint32), ("minor", c_uint32), ("context", c_void_p),
                ("deleter", c_void_p), ("flags", c_uint64), ("data", c_void_p),
                ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32),
                ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
                ("shape", ctypes.POINTER(c_int64)), ("strides", c_void_p), ("offset", c_uint64)]


class Tensor:
    """A tensor of bfloat16 on GPU 0. It is never freed, and must outlive its capsules."""

    def __init__(self, shape: tuple[int, ...], content: bytes) -> None:
        assert len(content) == 2 * math.prod(shape)
        data, size = c_void_p(), c_size_t(len(content))
        assert driver.cuMemAlloc_v2(byref(data), size) == 0
        copy(data, content, size)
        self.managed = Managed(major=1, data=data, device_type=2, ndim=len(shape), code=4, bits=16,
                               lanes=1, shape=(c_int64 * len(shape))(*shape))

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, **options: object) -> Any:
        return ctypes.pythonapi.PyCapsule_New(byref(self.managed), NAME, None)


class Stream:
    def __init__(self) -> None:
        self.handle = c_void_p()
        assert driver.cuStreamCreate(byref(self.handle), 1) == 0

    def __cuda_stream__(self) -> tuple[int, int | None]:
        return 0, self.handle.value


def copy(to: object, source: object, size: c_size_t) -> None:
    assert driver.cuMemcpyAsync(to, source, size, None) == driver.cuStreamSynchronize(None) == 0


def read(source: Any) -> bytes:
    """Consumes any bfloat16 tensor on the GPU, and returns its bytes."""
    capsule = source.__dlpack__(max_version=(1, 0))
    tensor = Managed.from_address(
        ctypes.pythonapi.PyCapsule_GetPointer(ctypes.py_object(capsule), NAME))
    assert (tensor.device_type, tensor.code, tensor.bits) == (2, 4, 16)
    content = ctypes.create_string_buffer(2 * math.prod(tensor.shape[:tensor.ndim]))
    copy(content, c_void_p(tensor.data), c_size_t(len(content)))
    return content.raw
