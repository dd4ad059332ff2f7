"""The results file that the test executables write: see test/support/results.cpp."""

from pathlib import Path
from typing import Iterable, NamedTuple


class Result(NamedTuple):
    outcome: str
    test: str
    layer: str = ""
    feature: str = ""
    row: str = ""
    reason: str = ""


def read(file: Path) -> list[Result]:
    text = file.read_bytes().decode(errors="replace")
    return [Result(*line.split("\t")) for line in text.split("\n") if line]


def write(file: Path, results: Iterable[Result]) -> None:
    with file.open("w", encoding="utf-8") as out:
        out.writelines("\t".join(result) + "\n" for result in results)
