"""Runs NIXL or Mooncake's Transfer Engine between two processes, driven by the benchmark.

usage: peer.py ENGINE TRANSPORT BLOCKS BLOCK_SIZE CPU TARGET_CPU VARIANT DESCRIPTOR
"""

import ctypes
import importlib
import mmap
import multiprocessing
import os
import random
import socket
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

IO_ERROR = 20  # errc::io_error


@dataclass
class Setting:
    engine: str
    transport: str
    blocks: int
    block_size: int
    tuned: bool
    cpus: set[int]


class Blocks:
    """Heap memory with a gap behind each block."""

    def __init__(self, setting: Setting) -> None:
        self.size = setting.block_size
        self.offsets = [2 * i * self.size for i in range(setting.blocks)]
        self.extent = self.offsets[-1] + self.size
        self.memory = mmap.mmap(-1, self.extent, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))

    def image(self, loaded: bool) -> bytearray:
        image = bytearray(self.extent)
        source = random.Random(1)
        for offset in self.offsets if loaded else []:
            image[offset:offset + self.size] = source.randbytes(self.size)
        return image

    def execute(self, command: str) -> bool:
        if command != "check":
            self.memory[:] = self.image(command == "load")
        return command != "check" or self.memory[:] == self.image(True)


class Nixl:
    """Reposts one prepared request. When tuned, the target polls."""

    def __init__(self, setting: Setting, blocks: Blocks, name: str) -> None:
        os.environ |= {"UCX_NET_DEVICES": "lo", "NIXL_LOG_LEVEL": "ERROR"}
        if setting.transport == "tcp":
            os.environ["UCX_TLS"] = "tcp"
        if setting.tuned:
            os.environ |= {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
        nixl = importlib.import_module("nixl_cu12")
        self.polls = setting.tuned
        self.blocks = blocks
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(not self.polls))
        self.agent.register_memory([(blocks.address, blocks.extent, 0, "")], "DRAM")

    def greeting(self) -> Any:
        return self.agent.get_agent_metadata()

    def serve(self) -> None:
        for _ in range(1000):
            self.agent.agent.getNotifs({}, [])

    def transfer(self, greeting: Any, address: int, write: bool) -> Callable[[], None]:
        target = self.agent.add_remote_agent(greeting)
        local, remote = (
            self.agent.get_xfer_descs(
                [(base + offset, self.blocks.size, 0) for offset in self.blocks.offsets], "DRAM")
            for base in (self.blocks.address, address))
        request = self.agent.initialize_xfer("WRITE" if write else "READ", local, remote, target)

        def iterate() -> None:
            state = self.agent.transfer(request)
            while state == "PROC":
                state = self.agent.check_xfer_state(request)
            if state != "DONE":
                raise RuntimeError("a transfer failed")
        return iterate


class Mooncake:
    """Uses pooled tcp connections. When tuned, it has more, with long slices and both CPUs."""

    polls = False

    def __init__(self, setting: Setting, blocks: Blocks, _name: str) -> None:
        os.environ |= {"MC_FORCE_TCP": "1", "MC_TCP_ENABLE_CONNECTION_POOL": "1",
                       "MC_TCP_BIND_ADDRESS": "127.0.0.1", "MC_LOG_LEVEL": "ERROR",
                       "GLOG_minloglevel": "3", "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "4096"}
        if setting.tuned:
            os.environ |= {"MC_TCP_SLICE_SIZE": str(1 << 20), "MC_TCP_LANES_PER_PEER": "16"}
            # Its caller spins beside the thread that does the work.
            os.sched_setaffinity(0, setting.cpus)
        self.blocks = blocks
        self.engine = importlib.import_module("mooncake.engine").TransferEngine()
        if (self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
                or self.engine.register_memory(blocks.address, blocks.extent)):
            raise RuntimeError("the engine did not start")

    def greeting(self) -> Any:
        return f"127.0.0.1:{self.engine.get_rpc_port()}"

    def serve(self) -> None:
        raise RuntimeError("its own threads serve")

    def transfer(self, greeting: Any, address: int, write: bool) -> Callable[[], None]:
        call = (self.engine.batch_transfer_sync_write if write
                else self.engine.batch_transfer_sync_read)
        local, remote = ([base + offset for offset in self.blocks.offsets]
                         for base in (self.blocks.address, address))
        sizes = [self.blocks.size] * len(local)

        def iterate() -> None:
            if call(greeting, local, remote, sizes):
                raise RuntimeError("a transfer failed")
        return iterate


def start(setting: Setting, cpu: int, name: str) -> Nixl | Mooncake:
    os.sched_setaffinity(0, {cpu})
    if setting.engine == "nixl":
        return Nixl(setting, Blocks(setting), name)
    return Mooncake(setting, Blocks(setting), name)


def be_target(setting: Setting, cpu: int, parent: Connection) -> None:
    engine = start(setting, cpu, "target")
    parent.send((engine.greeting(), engine.blocks.address))
    while True:
        while engine.polls and not parent.poll():
            engine.serve()
        parent.send(engine.blocks.execute(parent.recv()))


def mean_seconds(iterate: Callable[[], None], duration: float) -> float:
    count, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < duration or count == 0:
        iterate()
        count += 1
    return spent / count


class Initiator:
    def __init__(self, setting: Setting, cpu: int, target_cpu: int) -> None:
        self.target, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(
            target=be_target, args=(setting, target_cpu, theirs), daemon=True).start()
        theirs.close()
        self.engine = start(setting, cpu, "initiator")
        self.greeting, self.address = self.target.recv()
        self.iterate: Callable[[], None] = lambda: None

    def both(self, local: str, remote: str) -> bool:
        self.target.send(remote)
        return bool(self.target.recv()) and self.engine.blocks.execute(local)

    def execute(self, command: str, *numbers: str) -> str:
        if command == "turn":
            warm_up, duration = map(float, numbers)
            mean_seconds(self.iterate, warm_up)
            return str(mean_seconds(self.iterate, duration))
        if command == "verify" and not self.both("check", "check"):
            raise RuntimeError("wrong data")
        if command in ("put", "get"):
            self.both(*(("load", "clear") if command == "put" else ("clear", "load")))
            self.iterate = self.engine.transfer(self.greeting, self.address, command == "put")
        return ""


def main() -> None:
    engine, transport, blocks, size, cpu, target_cpu, variant, descriptor = sys.argv[1:]
    setting = Setting(engine, transport, int(blocks), int(size), variant == "tuned",
                      {int(cpu), int(target_cpu)})
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    channel = socket.socket(fileno=int(descriptor))
    initiator = None
    # The framing is that of tools/measure/channel.hpp.
    while head := channel.recv(5, socket.MSG_WAITALL):
        words = channel.recv(struct.unpack("<IB", head)[0], socket.MSG_WAITALL).decode().split()
        try:
            initiator = initiator or Initiator(setting, int(cpu), int(target_cpu))
            code, answer = 0, initiator.execute(*words).encode()
        except Exception as error:
            code, answer = IO_ERROR, f"{type(error).__name__}: {error}".encode()
        channel.sendall(struct.pack("<IB", len(answer), code) + answer)


if __name__ == "__main__":
    main()
