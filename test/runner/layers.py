"""Checks what the given files of lib/ and include/ include. Paths are relative to the root."""

import re
import sys
from pathlib import Path

# Each may include those before it.
LAYERS = ["base", "ucp", "topology", "rendezvous", "transfer", "membership", "node", "global", "java"]
WITHOUT_UCX = ["topology", "rendezvous"]
UCX = ["ucp", "ucs", "uct", "ucm"]
PRIVATE_DEPENDENCIES = ["hwloc", "spdlog", "fmt", "nlohmann"]


def folder_of(path: str) -> str:
    """`ucp` for lib/ucp/x.cpp, farpoint/ucp/x.hpp and include/farpoint/ucp.hpp alike."""
    first = re.sub(r"^(\.\./)*(lib/|include/)?(farpoint/)?", "", path).split("/")[0].split(".")[0]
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
            return "the upper floor's headers are free of UCX"
    if other == "ucp" and own in WITHOUT_UCX:
        return f"{own} works without UCX"
    if other in LAYERS and "/" in header and LAYERS.index(other) > LAYERS.index(own):
        return f"{other} is built on {own}"
    return None


def main() -> int:
    failed = False
    for file in sys.argv[1:]:
        for number, line in enumerate(Path(file).read_text(encoding="utf-8").splitlines(), 1):
            included = re.match(r'\s*#\s*include\s*[<"](.+?)[>"]', line)
            if included and (why := objection(file, included[1])):
                print(f"{file}:{number}: includes {included[1]}, but {why}")
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
