"""Fixtures, and the results file that `./dev test` reads."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import farpoint as fp
from support import Pair, Process

TRANSPORTS = ["shm", "tcp"]


@pytest.fixture(autouse=True)
def job(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("FARPOINT_RENDEZVOUS", f"file://{tmp_path}/store")
    monkeypatch.setenv("FARPOINT_DEVICES", "lo")


@pytest.fixture
def start() -> Iterator[Callable[..., Process]]:
    started: list[Process] = []

    def start_process(code: str = "", **environment: str) -> Process:
        started.append(process := Process(environment))
        process.run(code)
        return process

    yield start_process
    for process in started:
        process.kill()


def make_pair(start: Callable[..., Process], transports: str) -> Iterator[Pair]:
    owner = start(f"node = fp.Node('owner', transports={transports!r})")
    with fp.Node("tester", transports=transports) as node:
        yield Pair(node, node.connect("owner").wait(), owner)
        owner.kill()


@pytest.fixture(params=TRANSPORTS)
def pair(request: pytest.FixtureRequest, start: Callable[..., Process]) -> Iterator[Pair]:
    """A node here that is connected to one in another process, on each transport."""
    yield from make_pair(start, request.param)


@pytest.fixture
def local_pair(start: Callable[..., Process]) -> Iterator[Pair]:
    """The same for what does not depend on the transport."""
    yield from make_pair(start, "shm")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    results = os.environ.get("FARPOINT_TEST_RESULTS")
    if results and (report.when == "call" or not report.passed):
        name = report.nodeid.partition("::test_")[2].replace("_", " ")
        reason = str(report.longrepr[2]) if isinstance(report.longrepr, tuple) else ""
        with open(results, "a", encoding="utf-8") as file:
            print(report.outcome, f"Python: {name}", "", "", "", reason, sep="\t", file=file)
