"""Runs the `farpoint` command, which lies in this package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these two, and a program that it starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("farpoint"), ["farpoint", *sys.argv[1:]])


if __name__ == "__main__":
    main()
