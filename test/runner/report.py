"""Prints the table of feature by transport, what was skipped or failed, and the totals."""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path

import results
from results import Result

# A guest's rows belong in the table of the build that it ran.
TABLE_OF_STAGE = {"host": "the system's UCX", "guest": "the system's UCX",
                  "ucx-1.22": "UCX 1.22", "guest-1.22": "UCX 1.22", "gpu": "UCX 1.22",
                  "device": "each UCX from 1.14 and the simulated CUDA driver"}
FIRST_ROWS = ["self", "shm", "tcp", "rc_v", "ud_v"]
WORDS = {"passed": "ok", "failed": "FAILED", "skipped": "skipped", "cannot": "n/a"}


def without_stale_skips(found: list[Result]) -> list[Result]:
    """A row that the host skipped and the guest ran was not skipped."""
    ran = {(each.test, each.row) for each in found if each.outcome != "skipped"}
    return [each for each in found
            if each.outcome != "skipped" or not each.row or (each.test, each.row) not in ran]


def print_table(title: str, found: list[Result]) -> None:
    cells: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for each in found:
        if each.row:
            cells[f"{each.layer} {each.feature}", each.row][each.outcome] += 1
    if not cells:
        return
    ran = {each.row for each in found if each.row and each.outcome != "skipped"}
    rows = [row for row in FIRST_ROWS if row in ran] + sorted(ran.difference(FIRST_ROWS))

    def text(counts: Counter[str]) -> str:
        return ", ".join(f"{counts[key]} {word}" for key, word in WORDS.items() if counts[key])

    lines = [["", *rows]]
    for feature in sorted({feature for feature, _ in cells}):
        texts = [text(cells.get((feature, row), Counter())) or "-" for row in rows]
        lines.append([feature, *texts])
    widths = [max(map(len, column)) for column in zip(*lines)]
    print(f"\nFeature by transport, with {title}")
    for line in lines:
        print("  " + "   ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())

    notes = Counter((each.outcome, each.row, each.reason) for each in found
                    if each.row and each.outcome in ("skipped", "cannot"))
    for (outcome, row, reason), count in sorted(notes.items()):
        print(f"  {row}: {count} {WORDS[outcome]}: {reason}")
    if any(outcome == "cannot" for outcome, _, _ in notes):
        print("  n/a: UCX cannot do it, and the test passed by showing the error.")


def print_each(outcome: str, stages: dict[str, list[Result]]) -> None:
    for stage, found in stages.items():
        for each, count in Counter(found).items():
            if each.outcome == outcome and (outcome == "failed" or not each.row):
                where = f" on {each.row}" if each.row else ""
                why = f": {each.reason}" if each.reason else ""
                times = f" ({count} tests)" if count > 1 else ""
                print(f"{WORDS[outcome]} in {stage}: {each.test}{where}{why}{times}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="STAGE.tsv")
    options = parser.parse_args()

    stages = {file.stem: results.read(file) for file in options.files}
    tables: dict[str, list[Result]] = defaultdict(list)
    for stage, found in stages.items():
        tables[TABLE_OF_STAGE.get(stage, stage)] += found
    tables = {title: without_stale_skips(found) for title, found in tables.items()}

    main_tables = [title for title in tables if title in TABLE_OF_STAGE.values()]
    for title in main_tables or tables:
        print_table(title, tables[title])
    print()
    print_each("skipped", stages)
    print_each("failed", stages)
    total = Counter(each.outcome for found in tables.values() for each in found)
    passed = total["passed"] + total["cannot"]
    print(f"{passed} passed, {total['failed']} failed, {total['skipped']} skipped")
    return total["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
