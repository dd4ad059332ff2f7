"""Runs jobs side by side, each once the jobs that it needs have passed, and times them.

Most tests spend their time waiting for a peer or a timeout. Background jobs, such as compilers and
linters, use the processor time that the tests leave over.
"""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(eq=False)
class Job:
    stage: str
    name: str
    command: list[str]
    # The file for the command's output. Without one it goes to the terminal.
    log: Path | None
    # Called when the job has ended or has been dropped. Returns the jobs that follow from it.
    on_end: Callable[["Job"], list["Job"]]
    needs: list["Job"] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # A background job runs only while no test wants the processor, so it must have no time limit.
    background: bool = False
    # Of the jobs that are ready, the one with the lowest rank starts first.
    rank: int = 0
    # How many threads it spins on. They wait for each other, so each needs a core of its own.
    threads: int = 1

    ended: bool = False
    # Stays None if the job is dropped, because one that it needs has failed.
    status: int | None = None
    start_time: float = 0
    end_time: float = 0
    cpu_seconds: float = 0


def start(job: Job) -> subprocess.Popen[bytes]:
    job.start_time = time.monotonic()
    command = ["chrt", "--idle", "0", *job.command] if job.background else job.command
    env = os.environ | job.env
    if job.log is None:
        return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL)
    with job.log.open("wb") as log:
        return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def may_start(job: Job, waiting: list[Job], running: list[Job], cores: int) -> bool:
    alike = sum(each.threads for each in running if each.background == job.background)
    spinning = sum(each.threads for each in running if each.threads > 1)
    if job.threads > 1 and spinning and spinning + job.threads > cores:
        return False
    if not job.background:
        return alike < cores + 1  # Tests often sleep.
    # A background job keeps its place for long, so it must not take that of a more urgent one.
    return alike < cores and not any(each.background and each.rank < job.rank for each in waiting)


def run(jobs: list[Job], cores: int) -> Iterator[Job]:
    """Yields each job when it has ended."""
    waiting = list(jobs)
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    while waiting or running:
        ready = [job for job in waiting if all(need.ended for need in job.needs)]
        if dropped := [job for job in ready if any(need.status != 0 for need in job.needs)]:
            ended = dropped[0]
            waiting.remove(ended)
        else:
            for job in sorted(ready, key=lambda job: job.rank):
                if may_start(job, waiting, [each for each, _ in running.values()], cores):
                    waiting.remove(job)
                    process = start(job)
                    running[process.pid] = job, process
            # wait4 counts the time of the job's descendants too.
            pid, status, usage = os.wait4(-1, 0)
            if pid not in running:  # A child of the shell that this program replaced.
                continue
            ended, process = running.pop(pid)
            ended.status = process.returncode = os.waitstatus_to_exitcode(status)
            ended.end_time = time.monotonic()
            ended.cpu_seconds = usage.ru_utime + usage.ru_stime
        ended.ended = True
        waiting += ended.on_end(ended)
        yield ended
