"""Imports Farpoint, torch and NIXL in the given order, and moves a tensor through each UCX."""

import importlib
import os
import sys
from pathlib import Path

os.environ |= {"UCX_NET_DEVICES": "lo", "NIXL_LOG_LEVEL": "ERROR"}
modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
fp, torch, nixl = modules["farpoint"], modules["torch"], modules["nixl_cu12"]
sent = torch.arange(1 << 16, dtype=torch.float32)
by_nixl, by_farpoint = torch.zeros_like(sent), torch.zeros_like(sent)

with fp.Node("owner", transports="tcp") as owner, fp.Node(path="direct", transports="tcp") as node:
    segment = owner.expose("kv", by_farpoint)
    ep = node.connect("owner").wait()
    kv = ep.open("kv").wait()

    writer, target = (nixl.nixl_agent(name) for name in ("writer", "target"))
    local, remote = writer.register_memory(sent).trim(), target.register_memory(by_nixl).trim()
    writer.add_remote_agent(target.get_agent_metadata())
    request = writer.initialize_xfer("WRITE", local, remote, "target")
    state = writer.transfer(request)
    ep.put(sent, kv.at(0)).wait()
    while state == "PROC":
        state = writer.check_xfer_state(request)
    writer.release_xfer_handle(request)

    assert (state, kv.path) == ("DONE", "direct")
    assert torch.equal(by_nixl, sent) and torch.equal(by_farpoint, sent)
    maps = Path("/proc/self/maps").read_text().split()
    assert len({word for word in maps if "/libucp" in word}) == 2

# NIXL 1.5.2 crashes in its own copy of libnl when a process exits, even one without Farpoint.
os._exit(0)
