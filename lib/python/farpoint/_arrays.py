"""What the native module asks of objects for which the buffer protocol is not enough."""

import contextlib
import sys
import weakref
from array import array
from typing import Any, NoReturn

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
        if source.nbytes and source.is_contiguous() and source.untyped_storage().nbytes() < (
                source.storage_offset() * source.itemsize + source.nbytes):
            raise InvalidArgument("the tensor is larger than its storage, as after a resize_ of "
                                  "the storage, or one of the tensor that failed")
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


def pin(source: Any) -> object:
    """Returns an object during whose life NumPy or torch does not free the memory of `source`."""
    numpy, array_at_base = sys.modules.get("numpy"), None
    while True:
        if isinstance(source, memoryview):
            source = source.obj
        elif numpy is not None and isinstance(source, numpy.ndarray):
            array_at_base, source = source, source.base
        else:
            break
    if source is None and array_at_base is not None:
        # Even with refcheck=False, NumPy does not resize an array that has a weak reference.
        return weakref.ref(array_at_base)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor):
        return StoragePin(torch, source.untyped_storage())
    return None


def refuse_to_move(*_: object) -> NoReturn:
    raise BufferError("the tensor's memory cannot be resized or moved while Farpoint holds it")


class StoragePin:
    """Shadows the methods that would free a torch storage's memory, until its last pin has gone."""

    def __init__(self, torch: Any, storage: Any) -> None:
        self.storage = storage  # torch has one Python object for each storage.
        self.pins: list[None] = vars(storage).setdefault("_farpoint_pins", [])
        self.pins.append(None)
        self.shadow()
        # A tensor grows without calling those. Only numpy() can forbid that, and for good.
        if storage.resizable() and storage.device.type == "cpu":
            with contextlib.suppress(RuntimeError):  # NumPy is not installed.
                torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()

    def shadow(self) -> None:
        self.storage.resize_ = refuse_to_move
        # share_memory_ and multiprocessing call these, which leave shared memory where it is.
        if not self.storage.is_shared():
            self.storage._share_fd_cpu_ = self.storage._share_filename_cpu_ = refuse_to_move

    def __del__(self) -> None:
        self.pins.pop()
        if self.pins:
            return
        for name in ("resize_", "_share_fd_cpu_", "_share_filename_cpu_"):
            vars(self.storage).pop(name, None)
        if self.pins:  # Another thread has pinned it meanwhile.
            self.shadow()


def index_array(indices: Any) -> "array[int]":
    """Converts a sequence of integers, or an array that does not hold 64-bit ones densely."""
    values = indices.tolist() if hasattr(indices, "tolist") else list(indices)
    if values and isinstance(values[0], bool):
        raise TypeError("indices must be integers, and not a mask")
    try:
        return array("Q", values)
    except OverflowError:
        raise OutOfBounds("an index or an offset is negative, or beyond any memory") from None
