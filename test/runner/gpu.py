"""Runs the tests of device memory and the GPU benchmark from the folder that `./dev gpu` fills.

It needs nothing but that folder, Python and the CUDA driver.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import results
import suite
from results import Result
from suite import Run

# This runs in a process of its own, which finds the driver where the tests will.
NAME_THE_GPU = """
import ctypes, sys
try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    sys.exit(str(error))
name = ctypes.create_string_buffer(256)
if code := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
    sys.exit(f"CUDA error {code}")
print(name.value.decode())
"""


def environment(folder: Path, simulated: bool) -> dict[str, str]:
    # CUDA's own runtime library does not work on the simulated driver.
    first = folder / (suite.SIMULATOR if simulated else "runtime")
    libraries = [str(first), str(folder / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
    return os.environ | (suite.SIMULATOR_ENV if simulated else {}) | {
        "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
        # The bundled libibverbs looks for its list of drivers where UCX was downloaded to.
        "RDMAV_DRIVERS": ":".join(each.name.removeprefix("lib").split("-")[0]
                                  for each in sorted(folder.glob("lib/*-rdmav*.so"))),
        "FARPOINT_UCX_PERFTEST": str(folder / "bin/ucx_perftest"),
        "FARPOINT_TEST_REQUIRE": ",".join(
            filter(None, [suite.CUDA_ROWS, os.environ.get("FARPOINT_TEST_REQUIRE")])),
    }


def check_driver(env: dict[str, str], simulated: bool) -> None:
    asked = subprocess.run([sys.executable, "-c", NAME_THE_GPU], env=env, capture_output=True,
                           text=True, check=False)
    if asked.returncode != 0:
        sys.exit(f"dev: there is no usable GPU: {asked.stderr.strip()}; --simulated needs none")
    if asked.stdout.strip() == "Simulated GPU" and not simulated:
        sys.exit("dev: the CUDA driver is the simulated one; take it off LD_LIBRARY_PATH, or give "
                 "--simulated")
    print(f"GPU 0: {asked.stdout.strip()}", flush=True)


def run_one(run: Run, env: dict[str, str], output: Path) -> list[Result]:
    print(f"\n== {run.name}", flush=True)
    record = output / f"{run.name}.results"
    record.touch()
    status = subprocess.call(run.command, env=env | {"FARPOINT_TEST_RESULTS": str(record)})
    return suite.outcomes(run, record, status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it gets results/gpu.tsv")
    parser.add_argument("--simulated", action="store_true")
    options = parser.parse_args()
    folder = options.folder.resolve()
    env = environment(folder, options.simulated)
    check_driver(env, options.simulated)

    output = folder / "results"
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    runs = [Run("test_ucp", [str(folder / "test/test_ucp"), "[device]"]),
            Run("test_device", [str(folder / "test/test_device"), "~[.]"]),
            Run("benchmark", [str(folder / "bench/gpu")])]
    results.write(output / "gpu.tsv", [each for run in runs for each in run_one(run, env, output)])


if __name__ == "__main__":
    main()
