"""Checks that the public headers name each symbol that the shared library exports.

usage: exports.py SYMBOLS INCLUDE_FOLDER
"""

import re
import sys
from pathlib import Path


def is_public(symbol: str, words: set[str]) -> bool:
    name = re.search(r"farpoint(::~?\w+)+(?=[(\[]|<unsigned \w+>\(|$|[=<]+\()", symbol)
    return name is not None and all(part.lstrip("~") in words for part in name[0].split("::"))


def main() -> int:
    headers = "".join(path.read_text() for path in Path(sys.argv[2]).rglob("*.hpp"))
    words = set(re.findall(r"\w+", re.sub(r"//.*", "", headers)))
    symbols = set(Path(sys.argv[1]).read_text().splitlines())
    strays = [symbol for symbol in sorted(symbols) if not is_public(symbol, words)]
    for symbol in strays:
        print(f"exported, but in no public header: {symbol}")
    return bool(strays)


if __name__ == "__main__":
    sys.exit(main())
