"""Runs NIXL, Mooncake or Farpoint from Python between two processes, driven by the benchmark.

usage: peer.py ENGINE TRANSPORT CPU TARGET_CPU VARIANT DESCRIPTOR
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
    tuned: bool
    cpus: set[int]
    block_size: int
    extent: int
    local: list[int]
    remote: list[int]


class Blocks:
    """Heap memory, and where the blocks lie in it and in the other side's."""

    def __init__(self, setting: Setting, is_target: bool) -> None:
        self.size = setting.block_size
        self.offsets = setting.remote if is_target else setting.local
        self.remote = setting.remote
        self.extent = setting.extent
        self.memory: mmap.mmap | memoryview = mmap.mmap(-1, self.extent, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))

    def addresses(self, remote_base: int) -> tuple[list[int], list[int]]:
        return ([self.address + offset for offset in self.offsets],
                [remote_base + offset for offset in self.remote])

    def image(self, loaded: bool) -> bytearray:
        image = bytearray(self.extent)
        source = random.Random(1)
        for offset in self.offsets if loaded else []:
            image[offset:offset + self.size] = source.randbytes(self.size)
        return image

    def execute(self, command: str) -> bool:
        if command != "check":
            self.memory[:] = self.image(command == "load")
        return command != "check" or bytes(self.memory) == self.image(True)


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
            self.agent.get_xfer_descs([(start, self.blocks.size, 0) for start in side], "DRAM")
            for side in self.blocks.addresses(address))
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
        local, remote = self.blocks.addresses(address)
        sizes = [self.blocks.size] * len(local)
        # It refuses a batch that is longer than its queue.
        parts = [[each[i:i + 2048] for each in (local, remote, sizes)]
                 for i in range(0, len(local), 2048)]

        def iterate() -> None:
            for part in parts:
                if call(greeting, *part):
                    raise RuntimeError("a transfer failed")
        return iterate


class Farpoint:
    """Reposts one batch. The engine "farpoint-pages" describes the KV cache by its pages."""

    polls = False
    KV_REGIONS, KV_ROWS = 160, 16  # See KvShape in bench/serving.cpp.

    def __init__(self, setting: Setting, blocks: Blocks, name: str) -> None:
        self.fp = importlib.import_module("farpoint")
        self.blocks = blocks
        self.node = self.fp.Node(name, rendezvous="none", devices="lo",
                                 transports="tcp" if setting.transport == "tcp" else "shm")
        count = self.KV_REGIONS if setting.engine == "farpoint-pages" else 1
        size = blocks.extent // count
        self.regions = [memoryview(blocks.memory)[i * size:(i + 1) * size] for i in range(count)]
        if name == "target" and setting.transport == "heap":
            self.segment = self.node.expose("blocks", self.regions)
        elif name == "target":
            self.segment = self.node.allocate("blocks", [size] * count)
            # The regions follow each other without gaps.
            address = ctypes.addressof(ctypes.c_char.from_buffer(self.segment.regions[0]))
            whole = (ctypes.c_char * blocks.extent).from_address(address)
            blocks.memory = memoryview(whole).cast("B")

    def greeting(self) -> Any:
        return self.node.card()

    def serve(self) -> None:
        raise RuntimeError("its own thread serves")

    def transfer(self, greeting: Any, _address: int, write: bool) -> Callable[[], None]:
        ep = self.node.connect(self.node.introduce(greeting)).wait()
        segment, blocks = ep.open("blocks").wait(), self.blocks
        post = ep.put if write else ep.get
        if len(blocks.offsets) == 1:
            local = self.regions[0][blocks.offsets[0]:blocks.offsets[0] + blocks.size]
            remote = segment.at(blocks.remote[0])
            return lambda: post(local, remote).wait()
        memory, batch = self.node.register_memory(self.regions), self.fp.Batch()
        if len(self.regions) == 1:
            batch.add_blocks(memory, segment, blocks.size, blocks.offsets, blocks.remote)
        else:
            pages = (self.fp.Pages(side[:len(side) // self.KV_REGIONS:self.KV_ROWS], stride=1,
                                   pitch=side[1] - side[0])
                     for side in (blocks.offsets, blocks.remote))
            batch.add_pages(memory, segment, *pages, size=blocks.size, rows=self.KV_ROWS)
        return lambda: post(batch).wait()


def start(setting: Setting, cpu: int, name: str) -> Nixl | Mooncake | Farpoint:
    os.sched_setaffinity(0, {cpu})
    blocks = Blocks(setting, name == "target")
    if setting.engine.startswith("farpoint"):
        return Farpoint(setting, blocks, name)
    return (Nixl if setting.engine == "nixl" else Mooncake)(setting, blocks, name)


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
    engine, transport, cpu, target_cpu, variant, descriptor = sys.argv[1:]
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    channel = socket.socket(fileno=int(descriptor))
    initiator = None
    # The framing is that of tools/measure/channel.hpp.
    while head := channel.recv(5, socket.MSG_WAITALL):
        words = channel.recv(struct.unpack("<IB", head)[0], socket.MSG_WAITALL).decode().split()
        try:
            if initiator is None:
                size, extent, *offsets = map(int, words[1:])
                count = len(offsets) // 2
                setting = Setting(engine, transport, variant == "tuned",
                                  {int(cpu), int(target_cpu)}, size, extent, offsets[:count],
                                  offsets[count:])
                initiator = Initiator(setting, int(cpu), int(target_cpu))
            code, answer = 0, initiator.execute(*words).encode()
        except Exception as error:
            code, answer = IO_ERROR, f"{type(error).__name__}: {error}".encode()
        channel.sendall(struct.pack("<IB", len(answer), code) + answer)


if __name__ == "__main__":
    main()
