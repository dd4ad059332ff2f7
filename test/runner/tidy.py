"""Runs clang-tidy on the given files, those of one target as one translation unit.

Most of clang-tidy's time goes into parsing the system headers, and so it reads them once a target.
That also finds the file-local names that would collide in a unity build.
"""

import argparse
import json
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def write_units(build: Path, files: list[Path]) -> list[Path]:
    """What to check, largest first, with a compilation database for it in BUILD/units."""
    database = json.loads((build / "compile_commands.json").read_text())
    entries = {(build / entry["file"]).resolve(): entry for entry in database}
    targets: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        # clang-tidy guesses the flags of a file that this build leaves out.
        together = file in entries and file.suffix == ".cpp"
        targets[Path(entries[file]["output"]).parent if together else file].append(file)

    folder = build / "units"
    folder.mkdir(exist_ok=True)
    sizes = {}
    for target, members in targets.items():
        unit = members[0]
        if len(members) > 1:
            unit = folder / ("-".join(target.parts) + ".cpp")
            unit.write_text("".join(f'#include "{member}"\n' for member in members))
            first = entries[members[0]]
            arguments = [str(unit) if word == first["file"] else word
                         for word in shlex.split(first["command"])]
            database.append({"directory": str(build), "file": str(unit), "arguments": arguments})
        sizes[unit] = sum(member.stat().st_size for member in members)
    (folder / "compile_commands.json").write_text(json.dumps(database))
    return sorted(sizes, key=lambda unit: -sizes[unit])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--build", type=Path, required=True, help="one that is not a unity build")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    build = options.build.resolve()
    # Clang finds deprecated calls inside libstdc++. GCC's build reports those in our own code.
    command = [options.program, "-p", str(build / "units"), "--quiet",
               "--extra-arg=-Wno-deprecated-declarations",
               "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-fno-caret-diagnostics"]

    def passes(unit: Path) -> bool:
        done = subprocess.run([*command, str(unit)], capture_output=True, check=False)
        print((done.stdout + done.stderr).decode(errors="replace"), end="", flush=True)
        return done.returncode == 0

    units = write_units(build, sorted({file.resolve() for file in options.files}))
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(passes, units))
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
