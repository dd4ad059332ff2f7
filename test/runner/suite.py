"""Runs the tests of one build, two executables at a time, and appends what happened to a file."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import results
from results import Result

GUEST_ROWS = ["rc_v", "ud_v"]
GUEST_SECONDS = 1800
# Emulation is slow, so unless they are asked for the others run with the system's UCX alone.
GUEST_FOLDERS_WITH_OTHER_UCX = ["ucp", "node"]
# An emulated processor takes seconds to register UCX's default queues.
GUEST_QUEUES = {
    "UCX_IB_RX_QUEUE_LEN": "256", "UCX_IB_RX_BUFS_GROW": "128", "UCX_IB_TX_BUFS_GROW": "64",
}
# Each gets a guest of its own, since the last two change its network.
GUEST_RUNS: list[tuple[str, list[str]]] = [
    ("[matrix]~[.]", []), ("[guest]", []), ("[guest-numa]", ["--numa"]),
]


@dataclass
class Job:
    name: str
    command: list[str]
    # For a Catch2 executable, which reports each of its tests itself.
    test_count: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    directory: str | None = None
    timeout: int | None = None


def introspect(build: Path, what: str) -> list[dict[str, Any]]:
    return list(json.loads((build / "meson-info" / f"intro-{what}.json").read_text()))


def in_suite(test: dict[str, Any], suite: str) -> bool:
    return f"farpoint:{suite}" in test["suite"]


def count_tests(command: list[str]) -> int:
    listing = subprocess.run([*command, "--list-tests"], capture_output=True, check=False)
    count = re.search(rb"^(\d+) (matching )?test cases?$", listing.stdout, re.MULTILINE)
    if not count:
        sys.exit(f"{command[0]} cannot list its tests:\n{listing.stderr.decode(errors='replace')}")
    return int(count[1])


def job_for(test: dict[str, Any], selection: str | None = None) -> Job:
    job = Job(test["name"], list(test["cmd"]), env=dict(test["env"]), directory=test["workdir"])
    if in_suite(test, "catch"):
        job.command += [selection] if selection else []
        job.test_count = count_tests(job.command)
    elif test["timeout"] > 0:
        job.timeout = test["timeout"] * int(os.environ.get("FARPOINT_TEST_TIME_SCALE", "1"))
    return job


def guest_jobs(build: Path, tests: list[dict[str, Any]]) -> list[Job]:
    ucx = next(each for each in introspect(build, "dependencies") if each["name"] == "ucx")
    # What UCX needs on Soft-RoCE. A Node sees to that itself; the thin layer adds no tuning.
    old = ucx["version"].startswith("1.13.")
    thin = {"UCX_UD_VERBS_ETH_DGID_CHECK": "n"} if old else {"UCX_FENCE_MODE": "weak"}
    jobs = []
    for selection, options in GUEST_RUNS:
        for test in tests:
            job = job_for(test, selection)
            if selection.startswith("[matrix]") and not os.environ.get("FARPOINT_TEST_WHOLE_GUEST"):
                sample = job_for(test, "[verbs]")
                job = sample if sample.test_count else job
            job.env |= GUEST_QUEUES
            job.name += " " + selection.removesuffix("~[.]")
            job.command[:0] = ["test/guest/run", "--timeout", str(GUEST_SECONDS), *options, "--"]
            job.env |= thin if test["name"] == "ucp" else {}
            job.env["FARPOINT_TEST_ROWS"] = job.env["FARPOINT_TEST_REQUIRE"] = ",".join(GUEST_ROWS)
            job.env["FARPOINT_TEST_TIME_SCALE"] = "5"
            jobs.append(job)
    return jobs


def java_guest_jobs(tests: list[dict[str, Any]]) -> list[Job]:
    guest = ["test/guest/run", "--timeout", str(GUEST_SECONDS), "--"]
    env = GUEST_QUEUES | {"FARPOINT_TEST_ROWS": "rc_v", "FARPOINT_TEST_REQUIRE": "rc_v",
                          "FARPOINT_TEST_TIME_SCALE": "2"}
    return [Job("java [matrix]", [*guest, *test["cmd"], "matrix"], env=env)
            for test in tests if in_suite(test, "java")]


def unreported(job: Job, log: list[Result], status: int) -> list[Result]:
    """The failures that an executable could not write down itself."""
    if job.test_count is None:
        outcome = {0: "passed", 77: "skipped"}.get(status, "failed")
        return [Result(outcome, job.name, reason=f"exit status {status}" if status else "")]
    found = []
    if log and log[-1].outcome == "started":
        found.append(log[-1]._replace(outcome="failed", reason=f"died with status {status}"))
    begun = sum(each.outcome == "started" and not each.row for each in log)
    found += [Result("failed", job.name, reason="never reached")] * (job.test_count - begun)
    if status != 0 and not any(each.outcome == "failed" for each in log + found):
        found.append(Result("failed", job.name, reason=f"exit status {status}"))
    return found


def run(job: Job, stage_results: Path) -> list[Result]:
    stem = stage_results.with_suffix("").resolve() / re.sub(r"\W+", "-", job.name).strip("-")
    stem.parent.mkdir(exist_ok=True)
    record, output = stem.with_suffix(".results"), stem.with_suffix(".log")
    record.write_text("")
    env = os.environ | job.env | {"FARPOINT_TEST_RESULTS": str(record)}
    limit = ["timeout", "-k5", str(job.timeout)] if job.timeout else []
    start = time.monotonic()
    with output.open("wb") as out:
        status = subprocess.call(limit + job.command, env=env, cwd=job.directory,
                                 stdin=subprocess.DEVNULL, stdout=out, stderr=out)
    log = results.read(record)
    found = [each for each in log if each.outcome not in ("started", "ended")]
    found += unreported(job, log, status)

    counts = Counter(each.outcome for each in found)
    text = output.read_text(errors="replace")[-30000:] if counts["failed"] else ""
    summary = ", ".join(f"{outcome} {count}" for outcome, count in sorted(counts.items()))
    print(f"{text}{job.name:24} {time.monotonic() - start:6.1f} s  {summary}", flush=True)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--tests", help="a Catch2 test selection")
    parser.add_argument("--folders", nargs="*", help="only these executables")
    parser.add_argument("--guest", action="store_true", help="the verbs tests, in the guest")
    parser.add_argument("--fuzz", action="store_true", help="the fuzzers alone")
    options = parser.parse_args()

    tests = [test for test in introspect(options.build, "tests")
             if in_suite(test, "fuzz") == options.fuzz
             and (not options.folders or test["name"] in options.folders)]
    if options.guest:
        if options.build.name != "build" and not options.folders:
            tests = [test for test in tests if test["name"] in GUEST_FOLDERS_WITH_OTHER_UCX]
        jobs = guest_jobs(options.build, [test for test in tests if in_suite(test, "catch")])
        jobs += java_guest_jobs(tests)
    else:
        jobs = [job_for(test, options.tests) for test in tests]
    # The later folders take longest, so they start first.
    jobs = [job for job in reversed(jobs) if job.test_count != 0]

    with ThreadPoolExecutor(2) as pool:
        found = [each for done in pool.map(lambda job: run(job, options.results), jobs)
                 for each in done]
    if not found:
        found.append(Result("failed", "the suite", reason="no test ran"))
    # Java's tests run on rc alone.
    expected = ["rc_v"] if options.folders == ["java"] else GUEST_ROWS
    for row in expected if options.guest else []:
        if not any(each.row == row and each.outcome == "passed" for each in found):
            found.append(Result("failed", "the guest", reason=f"nothing passed on {row}"))
    results.append(options.results, found)
    return any(each.outcome == "failed" for each in found)


if __name__ == "__main__":
    sys.exit(main())
