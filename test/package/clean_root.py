"""Uses the wheel in a root that has no UCX. /drivers has the simulated CUDA driver."""

import os
import subprocess
import sys
from pathlib import Path

import farpoint as fp

PEER = """
import farpoint as fp, sys
with fp.Node(path=sys.argv[1], transports="tcp") as node:
    ep = node.connect("owner").wait()
    kv = ep.open("kv").wait()
    ep.put(kv.path.encode(), kv.at(0)).wait()
    print(open("/proc/self/maps").read())
"""

assert not [path for top in ("/lib", "/usr") for path in Path(top).rglob("libuc[mpst].so*")]
with fp.Node("owner") as node:
    kv = node.allocate("kv", 7)
    for path in ("carried", "direct"):
        loaded = subprocess.check_output([sys.executable, "-c", PEER, path], text=True,
                                         env=os.environ | {"LD_LIBRARY_PATH": "/drivers"})
        assert bytes(kv).startswith(path.encode())
    for module in ("ib", "ib_mlx5", "ib_efa", "rdmacm", "cuda"):
        assert f"/site/farpoint/lib/ucx/libuct_{module}.so" in loaded, module
    listed = subprocess.check_output([sys.executable, "/site/bin/farpoint", "ls"], text=True)
    assert "owner" in listed and "kv" in listed
