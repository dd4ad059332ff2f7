"""Checks what the given files of lib/ and include/ include. Paths are relative to the root."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# A folder may include only those before it.
LAYERS = [
    "base", "device", "ucp", "topology", "rendezvous",
    "transfer/progress", "transfer/wire", "transfer/memory", "transfer/channel", "transfer/shm",
    "transfer/socket", "transfer/rail", "transfer/context", "transfer/initiator", "transfer/target",
    "transfer", "membership", "node", "global", "java", "python",
]
# These may not include those, although they come later.
SEPARATE = {
    "topology": ["ucp"],
    "rendezvous": ["ucp"],
    "transfer/wire": ["ucp", "transfer/progress"],
    "transfer/socket": ["ucp", "transfer/shm"],
    "transfer/rail": ["transfer/shm", "transfer/socket"],
    "transfer/target": ["transfer/initiator"],
}
UCX = ["ucp", "ucs", "uct", "ucm"]
PRIVATE_DEPENDENCIES = ["hwloc", "spdlog", "fmt", "nlohmann"]


def folder_of(path: str) -> str:
    """`ucp` for lib/ucp/x.cpp, farpoint/ucp/x.hpp and include/farpoint/ucp.hpp alike."""
    parts = re.sub(r"^(\.\./)*(lib/|include/)?(farpoint/)?", "", path).split("/")
    if parts[0] == "transfer" and len(parts) > 2:
        return "/".join(parts[:2])
    first = parts[0].split(".")[0]
    return "node" if first == "farpoint" else first


def objection(file: str, header: str) -> str | None:
    own, other = folder_of(file), folder_of(header)
    if own not in LAYERS:
        return f"{own} is not one of the layers"
    if other in UCX and header.endswith(".h"):
        return None if own == "ucp" else "only the thin layer includes UCX"
    if file.startswith("include/"):
        if other in PRIVATE_DEPENDENCIES or (other in LAYERS and "farpoint/" not in header):
            return "a public header includes nothing private"
        if other == "ucp" and own != "ucp":
            return "the Node API's headers are free of UCX"
    if other in SEPARATE.get(own, []):
        return f"{own} works without {other}"
    if header.startswith("farpoint/transfer/"):
        other = "transfer/progress"  # Every folder of the data plane may use its public types.
    if other in LAYERS and "/" in header and LAYERS.index(other) > LAYERS.index(own):
        return f"{other} is built on {own}"
    if own.startswith("transfer") and module_of(file) in reachable(module_of(header)):
        return None if module_of(header) == module_of(file) else "that depends on this file"
    return None


def includes(file: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
        if included := re.match(r'\s*#\s*include\s*[<"](.+?)[>"]', line):
            yield number, included[1]


def module_of(path: str) -> str:
    """A header and the source file of the same name are one module."""
    return re.sub(r"^lib/|\.[ch]pp$", "", path)


@cache
def reachable(module: str) -> frozenset[str]:
    """The modules of lib/ that this one includes, directly or not."""
    found: set[str] = set()
    waiting = [module]
    while waiting:
        current = waiting.pop()
        for file in (Path(f"lib/{current}.hpp"), Path(f"lib/{current}.cpp")):
            if file.exists():
                new = {module_of(header) for _, header in includes(file)} - found
                found |= new
                waiting += new
    return frozenset(found)


def main() -> int:
    failed = False
    for file in sys.argv[1:]:
        for number, header in includes(Path(file)):
            if why := objection(file, header):
                print(f"{file}:{number}: includes {header}, but {why}")
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
