"""What the native module asks of objects that do not simply offer the buffer protocol."""

import sys
from array import array
from typing import Any

from ._errors import InvalidArgument, OutOfBounds

# DLPack's device types.
CPU, CUDA, ROCM, CUDA_MANAGED = 1, 2, 10, 13
NO_SYNCHRONISATION = -1


def adapt(source: Any) -> tuple[object, bool]:
    """Returns a DLPack capsule or a buffer for the same memory, and whether it may be writable."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch is not None and isinstance(source, torch.Tensor):
        if source.is_conj() or source.is_neg() or source.is_meta or source.layout != torch.strided:
            raise InvalidArgument("the tensor's memory does not hold its values: it is sparse, on "
                                  "the meta device, or needs resolve_conj() or resolve_neg()")
        # Unlike __dlpack__, this takes a parameter, and a tensor on any GPU.
        return torch.utils.dlpack.to_dlpack(source.detach()), True
    if numpy is not None and isinstance(source, numpy.ndarray):
        # The buffer protocol has no format for some of NumPy's types, such as bfloat16.
        if source.dtype.hasobject:
            raise InvalidArgument("an array of Python objects cannot be moved")
        return source.view(f"V{source.itemsize}"), True
    if not hasattr(source, "__dlpack__"):
        try:
            return memoryview(source), True
        except TypeError:
            raise TypeError(f"a {type(source).__name__} is no buffer: it has neither the buffer "
                            "protocol nor DLPack") from None
    on_gpu = source.__dlpack_device__()[0] in (CUDA, ROCM, CUDA_MANAGED)
    stream = NO_SYNCHRONISATION if on_gpu else None
    try:
        capsule = source.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:
        capsule = source.__dlpack__(stream=stream)
    # Before version 1, DLPack cannot say that memory is read-only. NumPy assumes that it is too.
    return capsule, "dltensor_versioned" in repr(capsule)


def index_array(indices: Any) -> "array[int]":
    """Converts a sequence of integers, or an array that does not hold 64-bit ones densely."""
    values = indices.tolist() if hasattr(indices, "tolist") else list(indices)
    if values and isinstance(values[0], bool):
        raise TypeError("indices must be integers, and not a mask")
    try:
        return array("Q", values)
    except OverflowError:
        raise OutOfBounds("an index or an offset is negative, or beyond any memory") from None
