"""Turns the stages of `./dev test` into jobs, runs them, and says where the time went.

Each stage leaves STAGE.tsv, its results, and STAGE/, its logs, in the results folder.
"""

import argparse
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import results
import scheduler
import suite
from results import Result
from scheduler import Job
from suite import Build, Run

# Stages start in this order. The guests are the longest jobs, so they must not be left for the end.
# Lint has no time limit, so it is kept to fill the gaps that the last tests leave.
ORDER = ["host", "guest", "guest-1.22", "ucx-1.22", "device", "models", "asan", "fuzz", "tsan",
         "package", "pip", "lint"]
# The groups of test/runner/packages.sh that a stage needs besides `build`. The default is `tests`.
PACKAGES: dict[str, list[str]] = {
    "guest": ["tests", "guest"], "guest-1.22": ["tests", "guest"],
    "asan": ["tests", "sanitizers"], "fuzz": ["sanitizers"], "tsan": ["tests", "sanitizers"],
    "package": ["package", "consumers"], "lint": ["lint"], "device": [], "models": [],
    "pip": ["package", "peers"],
}
GUEST_SECONDS = 3600
# Emulation is slow, so the other folders meet UCX 1.22 in the guest only if they are asked for.
GUEST_FOLDERS_WITH_UCX_1_22 = ["ucp", "node"]
# The tests of each folder that the stage `device` runs with UCX 1.22, and with each older one.
DEVICE_TESTS = {"ucp": "[device]", "device": "~[.]", "tools": "[short]"}
DEVICE_TESTS_WITH_OLDER_UCX = {"ucp": "[short]", "device": "[short]", "tools": "[short]"}
# The checks of test/package/run. Those that run programs have time limits, as tests do.
PACKAGE_CHECKS_THAT_RUN = ["subproject", "maven", "pkg-config", "uninstalled", "static", "cmake",
                           "deb", "wheel"]
PACKAGE_CHECKS_THAT_READ = ["headers", "exports", "manual", "docs"]
# Those of test/package/python.sh that are too slow for CI. The first two each build the library.
PIP_CHECKS = ["pip-folder", "pip-git", "python-3.10", "python-3.14", "neighbours"]

SUPPRESSIONS = Path("test/sanitizers").resolve()
SANITIZER_ENV = {
    # Some tests ask for more memory than there is, and expect an error.
    "ASAN_OPTIONS": "allocator_may_return_null=1:detect_stack_use_after_return=1",
    "LSAN_OPTIONS": f"suppressions={SUPPRESSIONS}/leak.supp:print_suppressions=0",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS":
        f"suppressions={SUPPRESSIONS}/thread.supp:halt_on_error=1:allocator_may_return_null=1",
    # UCX patches mmap and madvise in place, but the sanitizers have replaced them.
    "UCX_MEM_EVENTS": "no",
    "FARPOINT_TEST_TIME_SCALE": os.environ.get("FARPOINT_TEST_TIME_SCALE", "4"),
}


class Pipeline:
    """The jobs of the chosen stages. Stages that use the same build share one job for it."""

    def __init__(self, stages: list[str], folders: list[str], output: Path, work: Path,
                 other_ucx: Path, older_ucx: list[Path]) -> None:
        self.stages = sorted(set(stages), key=ORDER.index)
        self.folders = folders
        self.output = output
        self.work = work
        self.other_ucx = other_ucx
        self.older_ucx = older_ucx
        self.found: dict[str, list[Result]] = {stage: [] for stage in self.stages}
        self.steps: dict[str, Job] = {}
        self.gates: list[Job] = []
        for stage in self.stages:
            shutil.rmtree(output / stage, ignore_errors=True)
            (output / stage).mkdir(parents=True)
        for stage in self.stages:
            self.add_stage(stage)

    def add_stage(self, stage: str) -> None:
        groups = {group for each in self.stages for group in PACKAGES.get(each, ["tests"])}
        install = self.step(stage, ["install", *sorted(groups)], [])
        if stage == "lint":
            self.after(stage, [install], lambda: [
                self.host_job(stage, Run("lint", ["./dev", "step", "lint"]), background=True)])
        elif stage in ("package", "pip"):
            # It comes after the host's build, to find its objects in the cache.
            needs = [install, self.build(stage, "host", []), self.download(stage, "ucx")]
            installed = self.step(stage, ["package", str(self.work)], needs)
            self.after(stage, [installed], lambda: self.package_jobs(stage))
        elif stage == "models":
            needs = [install, self.build(stage, "host", []), self.download(stage, "models")]
            self.after(stage, needs, lambda: [
                self.host_job(stage, Run("torch", ["./dev", "step", "test-models"]))])
        elif stage == "device":
            needs = [self.download(stage, "ucx"), self.download(stage, "older-ucx")]
            self.after(stage, [install, self.build(stage, "host", []), *needs], self.device_jobs)
        elif stage in ("host", "guest", "ucx-1.22", "guest-1.22"):
            needs = [install, self.build(stage, "host", [])]
            if stage.endswith("1.22"):
                needs.append(self.download(stage, "ucx"))
            self.add_tests(stage, "build", needs)
        else:
            name = "tsan" if stage == "tsan" else "asan"
            self.add_tests(stage, f"build-{name}", [self.build(stage, name, [install])])

    def download(self, stage: str, what: str) -> Job:
        # Two runs of micromamba would wait for each other's lock on its cache.
        earlier = [job for name, job in self.steps.items() if name.startswith("download")]
        return self.step(stage, [f"download-{what}"], earlier)

    def build(self, stage: str, name: str, needs: list[Job]) -> Job:
        folders = self.folders or (folders_with_tag("[threads]") if name == "tsan" else [])
        if self.stages == ["device"]:
            folders = folders or list(DEVICE_TESTS)
        elif set(self.stages) <= {"models", "package", "pip", "lint"}:
            folders = ["python"]
        targets = [f"tests-{folder}" for folder in folders]
        if name == "asan" and "fuzz" in self.stages:
            if "asan" not in self.stages:
                targets = ["fuzzers"]
            elif targets:
                targets.append("fuzzers")
        return self.step(stage, ["build", name, *targets], needs)

    def step(self, stage: str, arguments: list[str], needs: list[Job]) -> Job:
        """A job that runs `./dev step`. It counts towards the first stage that asks for it."""
        name = " ".join(arguments[:2 if arguments[0] == "build" else 1])
        if name not in self.steps:
            # Nothing can be tested before the first stage is set up, so its steps do not give way.
            first = stage == self.stages[0]
            download = name.startswith("download")
            shown = first and not download
            self.steps[name] = Job(
                stage, name, ["./dev", "step", *arguments],
                None if shown else self.file(stage, name, ".log"), self.end_step, needs,
                background=not first and not download, rank=ORDER.index(stage))
        return self.steps[name]

    def end_step(self, job: Job) -> list[Job]:
        if job.status is not None:
            self.show(job, [Result("failed", job.name)] if job.status else [])
        return []

    def after(self, stage: str, needs: list[Job], make_jobs: Callable[[], list[Job]]) -> None:
        """Adds the stage's tests once `needs` have passed. Only then can they be listed."""
        def on_end(gate: Job) -> list[Job]:
            try:
                if gate.status == 0:
                    return make_jobs()
                reason = ""
            except RuntimeError as error:
                reason = " ".join(str(error).split())
            self.found[stage].append(Result("failed", "set-up or build", reason=reason))
            return []

        self.gates.append(Job(stage, "", ["true"], None, on_end, needs, rank=-1))

    def add_tests(self, stage: str, folder: str, needs: list[Job]) -> None:
        make_jobs = self.guest_jobs if stage.startswith("guest") else self.host_jobs
        ucx = self.other_ucx if stage.endswith("1.22") else None
        self.after(stage, needs, lambda: make_jobs(stage, Build(Path(folder), ucx)))

    def host_jobs(self, stage: str, build: Build) -> list[Job]:
        env = SANITIZER_ENV if stage in ("asan", "fuzz", "tsan") else {}
        if stage == "fuzz":
            runs = [suite.plain_run(test, env) for test in build.tests("fuzz", [])]
        elif stage == "tsan":
            runs = build.host_runs(self.folders or folders_with_tag("[threads]"),
                                   "[threads]~[.]", env)
        else:
            runs = [suite.plain_run(test, env) for test in build.tests("java", self.folders)]
            runs += [suite.plain_run(test, env) for test in build.tests("python", self.folders)]
            runs += build.host_runs(self.folders, "~[.]", env)
        return [*(self.host_job(stage, run) for run in runs),
                *(self.host_job(stage, run, background=True) for run in build.header_checks())]

    def guest_jobs(self, stage: str, build: Build) -> list[Job]:
        folders = self.folders or (GUEST_FOLDERS_WITH_UCX_1_22 if stage == "guest-1.22" else [])
        # The [guest] tests change the guest's network, so they come last.
        runs = [*build.guest_runs(folders, "[matrix]"), *build.java_guest_runs(folders),
                *build.guest_runs(folders, "[guest]")]
        numa_runs = build.guest_runs(folders, "[guest-numa]")
        jobs = [self.guest_job(stage, "guest", [], runs)] if runs else []
        if numa_runs:
            jobs.append(self.guest_job(stage, "guest with NUMA", ["--numa"], numa_runs))
        return jobs

    def device_jobs(self) -> list[Job]:
        def runs(ucx: Path, selections: dict[str, str]) -> list[Run]:
            return Build(Path("build"), ucx).simulated_runs(
                {folder: selection for folder, selection in selections.items()
                 if not self.folders or folder in self.folders})

        older = [run for ucx in self.older_ucx for run in runs(ucx, DEVICE_TESTS_WITH_OLDER_UCX)]
        return [self.host_job("device", run) for run in runs(self.other_ucx, DEVICE_TESTS) + older]

    def package_jobs(self, stage: str) -> list[Job]:
        checks = (PIP_CHECKS if stage == "pip"
                  else PACKAGE_CHECKS_THAT_RUN + PACKAGE_CHECKS_THAT_READ)
        return [self.host_job(stage, Run(check, ["./dev", "step", "check-package", check,
                                                 str(self.work)]),
                              background=check in PACKAGE_CHECKS_THAT_READ) for check in checks]

    def host_job(self, stage: str, run: Run, background: bool = False) -> Job:
        def on_end(job: Job) -> list[Job]:
            self.show(job, self.collect(stage, run, job.status))
            return []

        return Job(stage, run.name, run.command, self.file(stage, run.name, ".log"), on_end,
                   env=self.environment(stage, run), background=background,
                   rank=ORDER.index(stage))

    def guest_job(self, stage: str, name: str, options: list[str], runs: list[Run]) -> Job:
        """Boots one guest, in which a script calls the programs one after the other."""
        def file(run: Run, suffix: str) -> Path:
            return self.file(stage, run.name, suffix)

        script = []
        for run in runs:
            settings = [f"{key}={value}" for key, value in self.environment(stage, run).items()]
            log, status = (shlex.quote(str(file(run, each))) for each in (".log", ".status"))
            script += [f"{shlex.join(['env', *settings, *run.command])} >{log} 2>&1",
                       f"echo $? >{status}",
                       f"echo {shlex.quote(run.name)} ended after $SECONDS s"]

        def on_end(job: Job) -> list[Job]:
            found = []
            for run in runs:
                status = file(run, ".status").read_text() if file(run, ".status").exists() else ""
                outcomes = self.collect(stage, run, int(status) if status else job.status or None)
                if failed(outcomes):
                    print_tail(file(run, ".log"))
                found += outcomes
            self.show(job, found)
            return []

        command = ["test/guest/run", "--timeout", str(GUEST_SECONDS), *options, "--",
                   "bash", "-c", "\n".join(script)]
        return Job(stage, name, command, self.file(stage, name, ".log"), on_end,
                   rank=ORDER.index(stage), threads=2)

    def file(self, stage: str, name: str, suffix: str) -> Path:
        return (self.output / stage / (re.sub(r"\W+", "-", name).strip("-") + suffix)).resolve()

    def environment(self, stage: str, run: Run) -> dict[str, str]:
        record = self.file(stage, run.name, ".results")
        record.touch()
        return run.env | {"FARPOINT_TEST_RESULTS": str(record)}

    def collect(self, stage: str, run: Run, status: int | None) -> list[Result]:
        found = suite.outcomes(run, self.file(stage, run.name, ".results"), status)
        if stage == "device":  # The same test runs there with each version of UCX.
            version = run.env["FARPOINT_TEST_UCX_VERSION"]
            found = [each._replace(test=f"{each.test} (UCX {version})") for each in found]
        self.found[stage] += found
        return found

    def show(self, job: Job, found: list[Result]) -> None:
        if failed(found) and job.log:
            print_tail(job.log)
        counts = Counter(each.outcome for each in found)
        summary = ", ".join(f"{outcome} {count}" for outcome, count in sorted(counts.items()))
        print(f"{job.stage:11}{job.name:20}{job.end_time - job.start_time:6.0f} s"
              f"{job.cpu_seconds:6.0f} s of CPU  {summary}".rstrip(), flush=True)

    def write_results(self) -> None:
        for stage, found in self.found.items():
            if not found:
                found.append(Result("failed", "the suite", reason="no test ran"))
            # Java's tests run on rc alone.
            rows = ["rc_v"] if self.folders == ["java"] else suite.guest_rows(stage != "guest")
            for row in rows if stage.startswith("guest") else []:
                if not any(each.row == row and each.outcome == "passed" for each in found):
                    found.append(Result("failed", "the guest", reason=f"nothing passed on {row}"))
            results.write(self.output / f"{stage}.tsv", found)


def folders_with_tag(tag: str) -> list[str]:
    return sorted({source.parent.name for source in Path("test").glob("*/*.cpp")
                   if tag in source.read_text()})


def failed(found: list[Result]) -> bool:
    return any(each.outcome == "failed" for each in found)


def print_tail(log: Path) -> None:
    if log.exists():
        print(log.read_text(errors="replace")[-30000:], end="")


def print_times(pipeline: Pipeline, jobs: list[Job]) -> None:
    """Stages overlap, so their wall times add up to more than the whole run's."""
    def line(title: str, own: list[Job]) -> None:
        wall = max(job.end_time for job in own) - min(job.start_time for job in own)
        total = sum(job.cpu_seconds for job in own)
        set_up = sum(job.cpu_seconds for job in own if job.name in pipeline.steps)
        print(f"  {title:11}{wall:8.0f}{set_up:20.0f}{total - set_up:14.0f}{total:13.0f}")

    print(f"\n{'Seconds':13}{'wall':>8}{'CPU, set-up, build':>20}{'CPU, checks':>14}"
          f"{'CPU, in all':>13}")
    for stage in pipeline.stages:
        if own := [job for job in jobs if job.stage == stage]:
            line(stage, own)
    line("in all", jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True, help="the number of cores to use")
    parser.add_argument("--stages", nargs="+", choices=ORDER, required=True)
    parser.add_argument("--folders", nargs="*", default=[], help="only these folders of test/")
    parser.add_argument("--other-ucx", type=Path, required=True, help="the prefix of UCX 1.22")
    parser.add_argument("--older-ucx", type=Path, nargs="+", required=True,
                        help="the prefixes of the versions before it")
    options = parser.parse_args()
    # Every process that a test starts checks the library's invariants: see lib/base/assert.hpp.
    os.environ["FARPOINT_TEST_ASSERTS"] = "1"

    with tempfile.TemporaryDirectory() as work:
        pipeline = Pipeline(options.stages, options.folders, options.results, Path(work),
                            options.other_ucx, options.older_ucx)
        jobs = list(scheduler.run([*pipeline.steps.values(), *pipeline.gates], options.jobs))
    pipeline.write_results()
    print_times(pipeline, [job for job in jobs if job.status is not None])


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
