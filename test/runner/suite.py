"""Lists the tests of a build as commands, and reads back what each command recorded."""

import json
import math
import os
import re
import shlex
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import results
from results import Result

TESTS_PER_SHARD = 12
WHOLE_GUEST = bool(os.environ.get("FARPOINT_TEST_WHOLE_GUEST"))
# An emulated processor takes seconds to register UCX's default queues.
GUEST_QUEUES = {
    "UCX_IB_RX_QUEUE_LEN": "256", "UCX_IB_RX_BUFS_GROW": "128", "UCX_IB_TX_BUFS_GROW": "64",
}
CUDA_ROWS = "cuda_copy,cuda_ipc"
SIMULATOR = "test/device/simulator"
# UCX fills its cache of memory types from hooks in CUDA's real runtime library.
SIMULATOR_ENV = {"UCX_MEMTYPE_CACHE": "n"}

MesonTest = dict[str, Any]


@dataclass
class Run:
    """One call of a test program."""

    name: str
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    # The tests that a Catch2 executable has to report. Other programs count as one test more than
    # they report, whose outcome is their exit status.
    tests: list[str] | None = None


class Build:
    """A build folder. With `ucx`, its programs load the UCX in that prefix, not their own."""

    def __init__(self, folder: Path, ucx: Path | None) -> None:
        self.folder = folder
        self.ucx = ucx
        self.versions = {each["name"]: each["version"] for each in self.introspect("dependencies")}
        self.env: dict[str, str] = {}
        if ucx:
            self.versions["ucx"] = pkg_config("--modversion", str(ucx / "lib/pkgconfig/ucx.pc"))
            self.env = {
                "LD_LIBRARY_PATH": str(ucx / "lib"),
                "FARPOINT_UCX_PERFTEST": str(ucx / "bin/ucx_perftest"),
                "FARPOINT_TEST_UCX_VERSION": self.versions["ucx"],
                "FARPOINT_TEST_OTHER_UCX": pkg_config("--variable=libdir", "ucx"),
            }

    def introspect(self, what: str) -> list[dict[str, Any]]:
        return list(json.loads((self.folder / "meson-info" / f"intro-{what}.json").read_text()))

    def tests(self, suite: str, folders: list[str]) -> list[MesonTest]:
        """`suite` is `catch`, `java`, `python` or `fuzz`. No folders means all of them."""
        return [test | {"env": test["env"] | self.env} for test in self.introspect("tests")
                if f"farpoint:{suite}" in test["suite"]
                and (not folders or test["name"] in folders)]

    def header_checks(self) -> list[Run]:
        """Compiles each unit that includes UCX's headers against those of the other UCX."""
        if not self.ucx:
            return []
        listing = subprocess.check_output(["ninja", "-C", self.folder, "-t", "deps"], text=True)
        objects = {unit.partition(":")[0] for unit in listing.split("\n\n")
                   if re.search(r"/uc[mpst]/.*\.h$", unit, re.MULTILINE)}
        runs = []
        for entry in json.loads((self.folder / "compile_commands.json").read_text()):
            if entry["output"] in objects:
                # Leave out the options that name the object and its dependency file.
                flags = shlex.split(entry["command"].partition(" -MD ")[0])
                runs.append(Run(f"compile {Path(entry['file']).stem}", [
                    "env", "--chdir", entry["directory"], *flags, "-fsyntax-only",
                    f"-isystem{self.ucx}/include", entry["file"]]))
        if not runs:
            raise RuntimeError("ninja lists no unit that includes UCX's headers")
        return runs

    def catch_run(self, test: MesonTest, selection: str, env: dict[str, str]) -> Run:
        command = [*test["cmd"], selection]
        env = test["env"] | env
        options = (["--list-test-names-only"] if self.versions["catch2"].startswith("2.")
                   else ["--list-tests", "--verbosity", "quiet"])
        # The exit status tells nothing: Catch2 2 returns the number of tests.
        listing = subprocess.run([*command, *options], env=os.environ | env, capture_output=True,
                                 text=True, check=False)
        if listing.stderr or listing.returncode < 0:
            raise RuntimeError(f"{command[0]} cannot list its tests:\n{listing.stderr}")
        return Run(test["name"], command, env, listing.stdout.splitlines())

    def host_runs(self, folders: list[str], selection: str, env: dict[str, str]) -> list[Run]:
        """The folders that take longest are declared last, and should start first."""
        return [shard for test in reversed(self.tests("catch", folders))
                for shard in shards(self.catch_run(test, selection, env))]

    def simulated_runs(self, selections: dict[str, str]) -> list[Run]:
        """The selected tests of each folder, with the simulated CUDA driver where UCX finds it."""
        libraries = f"{(self.folder / SIMULATOR).resolve()}:{self.env['LD_LIBRARY_PATH']}"
        env = SIMULATOR_ENV | {"LD_LIBRARY_PATH": libraries, "FARPOINT_TEST_REQUIRE": CUDA_ROWS,
                               "FARPOINT_TEST_ROWS": "self,shm,tcp"}
        runs = []
        for test in self.tests("catch", list(selections)) if selections else []:
            run = self.catch_run(test, selections[test["name"]], env)
            if not run.tests:
                raise RuntimeError(f"no test of {run.name} matches {run.command[-1]}")
            runs.append(replace(run, name=f"{run.name} {self.versions['ucx']}"))
        return runs

    def guest_runs(self, folders: list[str], tag: str) -> list[Run]:
        """The tests that have `tag`, on the rows that Soft-RoCE offers."""
        rows = ",".join(guest_rows(other_ucx=self.ucx is not None))
        env = GUEST_QUEUES | {"FARPOINT_TEST_ROWS": rows, "FARPOINT_TEST_REQUIRE": rows,
                              "FARPOINT_TEST_TIME_SCALE": "5"}
        # UCX needs these on Soft-RoCE. A Node sets them itself, but the thin layer adds no tuning.
        thin_env = ({"UCX_UD_VERBS_ETH_DGID_CHECK": "n"} if self.versions["ucx"].startswith("1.13.")
                    else {"UCX_FENCE_MODE": "weak"})
        selections = [tag]
        if tag == "[matrix]":
            # A folder that tags some tests [verbs] runs only those, and most on only one path.
            selections = ["[matrix]~[.]"]
            if not WHOLE_GUEST:
                selections.insert(0, "[verbs]")
                env["FARPOINT_TEST_ONE_PATH"] = "1"
        runs = []
        for test in self.tests("catch", folders):
            test_env = env | thin_env if test["name"] == "ucp" else env
            for selection in selections:
                run = self.catch_run(test, selection, test_env)
                if run.tests:
                    runs.append(replace(run, name=f"{run.name} {tag}"))
                    break
        return runs

    def java_guest_runs(self, folders: list[str]) -> list[Run]:
        env = GUEST_QUEUES | {"FARPOINT_TEST_ROWS": "rc_v", "FARPOINT_TEST_REQUIRE": "rc_v",
                              "FARPOINT_TEST_TIME_SCALE": "2"}
        return [Run("java [matrix]", [*test["cmd"], "matrix"], test["env"] | env)
                for test in self.tests("java", folders)]


def guest_rows(other_ucx: bool) -> list[str]:
    """Emulation is slow, so a second UCX meets only the transport that a node prefers."""
    return ["rc_v"] if other_ucx and not WHOLE_GUEST else ["rc_v", "ud_v"]


def pkg_config(*arguments: str) -> str:
    return subprocess.check_output(["pkg-config", *arguments], text=True).strip()


def plain_run(test: MesonTest, env: dict[str, str]) -> Run:
    """A program that has no watchdog of its own, under the time limit that Meson gives it."""
    env = test["env"] | env
    limit = test["timeout"] * int((os.environ | env).get("FARPOINT_TEST_TIME_SCALE", "1"))
    command = ["timeout", "--kill-after=5", str(limit), *test["cmd"]]
    if test["workdir"]:
        command[:0] = ["env", "--chdir", test["workdir"]]
    return Run(test["name"], command, env)


def shards(run: Run) -> list[Run]:
    """Deals the tests out in turn, because slow tests tend to be neighbours."""
    tests = run.tests or []
    count = math.ceil(len(tests) / TESTS_PER_SHARD)
    parts = []
    for index in range(count):
        names = tests[index::count]
        selection = ",".join(re.sub(r'([\\,\[\]"~])', r"\\\1", name) for name in names)
        name = f"{run.name} {index + 1}/{count}" if count > 1 else run.name
        parts.append(Run(name, [*run.command[:-1], selection], run.env, names))
    return parts


def outcomes(run: Run, record: Path, status: int | None) -> list[Result]:
    """What the program recorded, and the failures that it could not record itself."""
    log = results.read(record)
    found = [each for each in log if each.outcome not in ("started", "ended")]
    reason = "never started" if status is None else f"exit status {status}"
    if run.tests is None:
        return [*found, Result("passed", run.name) if status == 0
                else Result("failed", run.name, reason=reason)]
    if log and log[-1].outcome == "started":
        found.append(log[-1]._replace(outcome="failed", reason=f"died with {reason}"))
    begun = {each.test for each in log}
    found += [Result("failed", test, reason="never reached")
              for test in run.tests if test not in begun]
    if status != 0 and not any(each.outcome == "failed" for each in found):
        found.append(Result("failed", run.name, reason=reason))
    return found
