"""Tensors of torch, and the examples that use real models."""

import os
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch

import farpoint as fp
from support import PATIENCE, Pair, eventually

EXAMPLES = Path(__file__).parents[4] / "examples/python"


def run_example(name: str, *arguments: str, **environment: str) -> str:
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True,
                                   env=os.environ | environment, timeout=5 * PATIENCE)


def test_torch_tensors_of_any_type_move_in_place(local_pair: Pair) -> None:
    node, ep, _ = local_pair
    for name in ("bfloat16", "float8_e4m3fn", "int64", "bool", "complex64"):
        dtype = getattr(torch, name)
        kv = local_pair.open(f"node.allocate('{name}', (3, 4), dtype='{name}')")
        sent = torch.arange(20).reshape(5, 4).to(dtype)[1:]
        ep.put_pages(node.register_memory(sent), kv, torch.tensor([3]), [1]).wait()
        mine = node.allocate(name, (2, 4), dtype=dtype)
        back = torch.from_dlpack(mine)
        ep.get_pages(mine, kv, [0], [1]).wait()
        assert back.dtype == dtype and back[0].tolist() == sent[3].tolist()
        assert torch.from_dlpack(node.expose(f"sent {name}", sent)).data_ptr() == sent.data_ptr()


def test_a_parameter_is_written_in_place(local_pair: Pair) -> None:
    kv = local_pair.open("node.allocate('kv', 8)")
    parameter = torch.nn.Parameter(torch.ones(2))
    local_pair.ep.get(parameter, kv.at(0)).wait()
    assert parameter.tolist() == [0, 0]


def test_a_tensor_whose_memory_is_not_its_values_is_refused(local_pair: Pair) -> None:
    kv = local_pair.open("node.allocate('kv', 4096)")
    square = torch.ones(4, 4, dtype=torch.complex64)
    cut_short = torch.ones(64)
    cut_short.untyped_storage().resize_(8)
    for wrong in (cut_short, square.T, square[:, :2], square[0].expand(4, 4), square.conj(),
                  square[0, :1].conj().imag, square.to_sparse(), torch.ones(4, device="meta")):
        with pytest.raises(fp.InvalidArgument):
            local_pair.ep.put(wrong, kv.at(0))


def test_torch_cannot_free_the_memory_of_a_tensor_that_is_exposed(local_pair: Pair) -> None:
    node, _, peer = local_pair
    tensor = torch.zeros(8, dtype=torch.bfloat16)
    address = tensor.data_ptr()
    segment, second = node.expose("mine", tensor[4:]), node.register_memory(tensor)
    del second
    for free in (tensor.share_memory_, lambda: tensor.untyped_storage().resize_(0),
                 lambda: ForkingPickler.dumps(tensor), lambda: tensor.detach().resize_(1 << 20),
                 lambda: torch.ones(1 << 20, dtype=tensor.dtype, out=tensor.detach()),
                 lambda: tensor.detach().set_(tensor.untyped_storage(), 0, (1 << 20,))):
        with pytest.raises((BufferError, RuntimeError)):
            free()
        assert tensor.data_ptr() == address
    peer.run("ep = node.connect('tester').wait(); kv = ep.open('mine').wait()")
    peer.run("ep.put(bytes([0x80, 0x3f]), kv.at(0)).wait()")
    assert tensor[4] == 1
    del segment
    assert eventually(lambda: "resize_" not in vars(tensor.untyped_storage()))
    assert tensor.share_memory_().is_shared()
    with node.expose("shared", tensor):
        ForkingPickler.dumps(tensor)


def test_bfloat16_pages_do_not_fit_float16_ones(local_pair: Pair) -> None:
    kv = local_pair.open("node.allocate('kv', (3, 4), dtype='float16')")
    memory = local_pair.node.register_memory(torch.zeros(3, 4, dtype=torch.bfloat16))
    with pytest.raises(fp.InvalidArgument, match="bfloat16"):
        local_pair.ep.put_pages(memory, kv, [0], [0])


def test_a_model_decodes_the_same_tokens_from_a_cache_that_another_process_filled() -> None:
    said = run_example("prefill_decode.py", "--tokens", "12", HF_HUB_OFFLINE="1")
    assert "the 12 tokens equal those of one process" in said


def test_workers_hold_whole_versions_of_a_trainer_that_is_killed() -> None:
    said = run_example("weight_sync.py", "--width", "512", "--versions", "3",
                       FARPOINT_TRANSPORTS="tcp")
    assert said.count(" whole\n") == 3
