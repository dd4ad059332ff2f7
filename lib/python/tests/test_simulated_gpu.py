"""GPU memory by DLPack, on the simulated CUDA driver."""

import os
from collections.abc import Callable

import pytest

from support import Process


@pytest.mark.parametrize("transport, carrier", [("", "cuda_ipc"), ("tcp", "tcp")])
def test_bfloat16_pages_move_between_simulated_gpus(start: Callable[..., Process], transport: str,
                                                    carrier: str) -> None:
    libraries = [os.environ["FARPOINT_TEST_SIMULATOR"], os.environ.get("LD_LIBRARY_PATH")]
    environment = {"LD_LIBRARY_PATH": ":".join(filter(None, libraries)), "UCX_MEMTYPE_CACHE": "n",
                   "FARPOINT_TRANSPORTS": transport}
    owner = start("""
        import simulated_gpu as gpu
        node = fp.Node("owner")
        kv = node.allocate("kv", [(3, 4)] * 2, dtype="bfloat16", location="cuda:0")""",
                  **environment)
    writer = start("""
        import simulated_gpu as gpu
        node = fp.Node()
        layers = [gpu.Tensor((2, 4), text) for text in (b"a" * 8 + b"b" * 8, b"c" * 8 + b"d" * 8)]
        pool = node.register_memory(layers)
        ep = node.connect("owner").wait()
        kv = ep.open("kv").wait()
        ep.put_pages(pool, kv, [1], [2], after=gpu.Stream()).wait()
        loose = gpu.Tensor((4,), b"unlisted")
        ep.put(loose, kv.at(0)).wait()
        ep.get(loose, kv.at(16)).wait()""", **environment)
    assert writer.run("pool.location, kv.route('cuda:0').transport") == ("cuda:0", carrier)
    assert writer.run("gpu.read(loose)") == b"b" * 8
    assert owner.run("[gpu.read(each) for each in kv.regions]") == [
        b"unlisted" + bytes(8) + b"b" * 8, bytes(16) + b"d" * 8]
    owner.run("""
        import pytest
        with pytest.raises(BufferError, match="GPU"):
            memoryview(kv.regions[0])""")
